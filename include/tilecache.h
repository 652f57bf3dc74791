/* libtilecache: reads patches of whole-slide images and 3D scans through a shared-memory cache.
 * This file is generated from the ffi crate. Do not edit it.
 *
 * A typical program calls tilecache_cache_connect(), tilecache_image_open(), and then
 * tilecache_region_read() for single patches or tilecache_batches_start() for many.
 *
 * These rules apply to every function, unless its comment says otherwise.
 *
 * Errors     A function returns TILECACHE_OK (zero) or an error status, whose message
 *            tilecache_error_get() returns. Outputs are written only on success, except that a
 *            failed read may have overwritten its pixel buffer. Passing NULL for a required
 *            pointer is an error, not a crash.
 * Arguments  Strings are zero-terminated, and a path may be a URL. Each array must be as long as
 *            the count or size that is passed with it. A `buffer_size` is in bytes.
 * Ownership  The library uses your pointers only during the call. You own what a call creates:
 *            release an object with its close function, and every tilecache_bytes with
 *            tilecache_bytes_free(). These functions accept NULL.
 * Threads    Any threads may call any functions at once, even on the same objects. Do not close
 *            an object while another call is using it.
 * Fork       Objects keep working in a forked child, which reconnects on first use.
 *
 * Terms      level   one resolution of a slide; level 0 is the largest
 *            mpp     micrometres per pixel
 *            patch   a rectangle of a slide, or a box of a volume, that you ask for
 *            tile    the unit that the cache stores
 *            (a, b)  an array's dimensions are listed with the last one contiguous in memory
 */

#ifndef TILECACHE_H
#define TILECACHE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/* ==== Version ====================================================================================
 *
 * The macros give the version of this header, and tilecache_version_get() gives that of the
 * library. A program keeps working with every later library that has the same soname.
 */

#define TILECACHE_VERSION_MAJOR 0
#define TILECACHE_VERSION_MINOR 1
#define TILECACHE_VERSION_PATCH 0
#define TILECACHE_VERSION "0.1.0"

/** Returns the library's version as a static string, in the form "MAJOR.MINOR.PATCH". */
const char *tilecache_version_get(void);

/* ==== Errors and interruption ====================================================================
 *
 * Error details are kept per thread. Copy a message if you need it after the thread's next call.
 */

/** The result of a call. Zero is success. */
typedef enum tilecache_status {
  /** The call succeeded. */
  TILECACHE_OK = 0,
  /** A level, size or option is invalid, a pointer is NULL, or a buffer is too small. */
  TILECACHE_ERROR_INVALID_ARGUMENT = 1,
  /** The file, property or associated image does not exist. */
  TILECACHE_ERROR_NOT_FOUND = 2,
  /** The file is not in a format that tilecache reads, or exceeds one of its limits. */
  TILECACHE_ERROR_UNSUPPORTED = 3,
  /** The file is truncated or corrupt. */
  TILECACHE_ERROR_DAMAGED = 4,
  /** The file changed after it was opened. */
  TILECACHE_ERROR_CHANGED = 5,
  /**
   * The operating system or a remote server refused a request, or the storage is down.
   * tilecache_error_is_outage() tells the two cases apart.
   */
  TILECACHE_ERROR_IO = 6,
  /** The call made no progress for the whole timeout. */
  TILECACHE_ERROR_TIMEOUT = 7,
  /** The callback given to tilecache_interrupt_set() cancelled the call. */
  TILECACHE_ERROR_INTERRUPTED = 8,
  /** The daemon is unreachable, refused this client or crashed repeatedly. */
  TILECACHE_ERROR_DAEMON = 9,
  /** A bug in tilecache. */
  TILECACHE_ERROR_INTERNAL = 10,
} tilecache_status;

/** Returns the UTF-8 message of this thread's last failed call. The library owns the string. */
const char *tilecache_error_get(void);

/**
 * Returns the message for patch or file number `index` of this thread's last call that filled in
 * `statuses`, or "" if that patch or file succeeded. The library owns the string.
 */
const char *tilecache_error_get_patch(size_t index);

/**
 * Returns whether this thread's last failed call failed because of an outage: a remote server or a
 * file system is down, or the credentials or settings for it do not work. The file itself may be
 * fine, so retry later instead of skipping it.
 */
bool tilecache_error_is_outage(void);

/** Like tilecache_error_is_outage(), for the error that tilecache_error_get_patch() describes. */
bool tilecache_error_is_patch_outage(size_t index);

/**
 * Sets a callback that can cancel this thread's blocking calls, for example on Ctrl-C. A call that
 * is waiting runs `check(context)` about every 50 ms, and fails with TILECACHE_ERROR_INTERRUPTED
 * if the result is true. Pass NULL to remove the callback. `check` and `context` must stay valid
 * until they are replaced. A forked child inherits them.
 */
void tilecache_interrupt_set(bool (*check)(void *context), void *context);

/* ==== Results of variable size ================================================================ */

/**
 * Memory that the library allocated for a result. Release it with tilecache_bytes_free(), even if
 * `size` is zero. A zero byte follows the data, so text can be used as a C string.
 */
typedef struct tilecache_bytes {
  /** The first byte. Alignment is not guaranteed, so use memcpy() to read wider values. */
  uint8_t *data;
  /** The number of bytes, not counting the terminating zero. */
  size_t size;
} tilecache_bytes;

/** Frees the data and resets the struct, so a second call does nothing. */
void tilecache_bytes_free(struct tilecache_bytes *bytes);

/* ==== Named options ==============================================================================
 *
 * Functions whose names end in `_with`, and some others, take an array of name-value pairs and its
 * length. Pass NULL and 0 for no options.
 */

/** A named option, such as {"resample", "fast"}. An unknown name is an error. */
typedef struct tilecache_option {
  /** The option's name. */
  const char *name;
  /** The option's value as text, such as "true" or "0.05". */
  const char *value;
} tilecache_option;

/* ==== Connecting ============================================================================== */

/** A connection to a daemon, which is either a separate process or runs inside this one. */
typedef struct tilecache_cache tilecache_cache;

/** Flag for tilecache_cache_connect(): fail if no daemon is running, instead of starting one. */
#define TILECACHE_NO_AUTOSTART 1

/** Flag for tilecache_cache_connect(): do not print tilecache_cache_get_warning() to stderr. */
#define TILECACHE_QUIET 2

/**
 * Connects to a daemon, and starts one if none is running. Release the result with
 * tilecache_cache_close().
 *
 * - `socket`: the daemon's address. NULL means $TILECACHE_SOCKET, or else the default address.
 * - `timeout`: the seconds that a call may wait without progress. Zero means $TILECACHE_TIMEOUT,
 *   or else 60.
 * - `flags`: zero, or a bitwise OR of TILECACHE_NO_AUTOSTART and TILECACHE_QUIET.
 */
enum tilecache_status tilecache_cache_connect(const char *socket,
                                              double timeout,
                                              uint32_t flags,
                                              struct tilecache_cache **out);

/**
 * Starts a daemon on threads of this process, and connects to it. `memory` is the budget in bytes
 * for cached tiles, and `threads` is the number of decodes that may run at once. Zero selects the
 * default for either. Forked children can use the cache, and other processes can connect to its
 * socket, until this process calls tilecache_cache_close().
 */
enum tilecache_status tilecache_cache_start(uint64_t memory,
                                            uint32_t threads,
                                            struct tilecache_cache **out);

/** Gets the daemon's address, in the form that tilecache_cache_connect() takes. */
enum tilecache_status tilecache_cache_get_socket(const struct tilecache_cache *cache,
                                                 struct tilecache_bytes *out);

/**
 * Gets a warning if the daemon was already running with other settings than $TILECACHE_MEMORY,
 * $TILECACHE_FILE_MEMORY or $TILECACHE_THREADS ask for. Otherwise the text is empty.
 */
enum tilecache_status tilecache_cache_get_warning(const struct tilecache_cache *cache,
                                                  struct tilecache_bytes *out);

/**
 * Disconnects. If this process made the cache with tilecache_cache_start(), the daemon stops too;
 * closing it in a forked child leaves it running. Images and views stay valid.
 */
void tilecache_cache_close(struct tilecache_cache *cache);

/** Converts a size such as "4GiB", "4G" or "512 mb" to bytes. Every unit is a power of 1024. */
enum tilecache_status tilecache_size_parse(const char *size, uint64_t *out);

/* ==== Finding slides =============================================================================
 *
 * A `path` is a file, a folder, a glob or a URL. A prefix in an object store counts as a folder.
 */

/**
 * Lists the slides in a folder and its subfolders, or those that match a glob. `out` receives the
 * sorted paths back to back, each followed by a zero byte. A DICOM series, an MRXS slide or a Zarr
 * store is listed once. Unfinished downloads are listed, and the masks of other slides are not.
 */
enum tilecache_status tilecache_slides_find(const char *path, struct tilecache_bytes *out);

/** Like tilecache_slides_find(), but lists files of every kind. */
enum tilecache_status tilecache_files_find(const char *path, struct tilecache_bytes *out);

/**
 * Sets `out` to true if `path` is a folder or a glob, and to false if it names one file or Zarr.
 */
enum tilecache_status tilecache_is_listing(const char *path, bool *out);

/**
 * Gives the canonical form of a path or URL: `file://` URLs become paths, and paths are unchanged.
 * Fails for a URL that tilecache cannot read. `is_url`, if not NULL, is set if the file is remote.
 */
enum tilecache_status tilecache_path_normalise(const char *path,
                                               bool *is_url,
                                               struct tilecache_bytes *out);

/**
 * Gives a path or URL in a form that is safe to show: without a URL's user information and query,
 * which may hold credentials. Any text is accepted, even a malformed URL.
 */
enum tilecache_status tilecache_path_redact(const char *path, struct tilecache_bytes *out);

/** Reads a whole file into memory, such as a table of labels that may be in an object store. */
enum tilecache_status tilecache_file_read(const char *path, struct tilecache_bytes *out);

/* ==== Opening images ========================================================================== */

/**
 * An open slide, volume or label mask. An image holds no file descriptor and works with any cache.
 * Release it with tilecache_image_close().
 */
typedef struct tilecache_image tilecache_image;

/** Opens a slide or a volume by its path or URL. Of a file's images, the first is opened. */
enum tilecache_status tilecache_image_open(const struct tilecache_cache *cache,
                                           const char *path,
                                           struct tilecache_image **out);

/**
 * Like tilecache_image_open(), with `count` named options:
 *
 * - "image": which image to open in a file that holds several, counted from 0.
 * - "as_openslide": "true" gives the image the levels that OpenSlide would. A file that OpenSlide
 *   would not take for a slide, such as a TIFF in strips, then fails with
 *   TILECACHE_ERROR_NOT_FOUND.
 * - "srgb": "true" converts a slide's pixels to sRGB, if the slide has an ICC profile.
 */
enum tilecache_status tilecache_image_open_with(const struct tilecache_cache *cache,
                                                const char *path,
                                                const struct tilecache_option *options,
                                                size_t count,
                                                struct tilecache_image **out);

/**
 * Opens `count` files concurrently, which on slow storage is many times faster than one by one.
 * The options are those of tilecache_image_open_with().
 *
 * `out` and `statuses` must each have room for `count` entries. For a file that cannot be opened,
 * the image is NULL, the status is the error and tilecache_error_get_patch() has the message. The
 * call itself fails only if an argument is invalid or the daemon does not reply.
 */
enum tilecache_status tilecache_image_open_many(const struct tilecache_cache *cache,
                                                const char *const *paths,
                                                size_t count,
                                                const struct tilecache_option *options,
                                                size_t option_count,
                                                struct tilecache_image **out,
                                                enum tilecache_status *statuses);

/** Creates a separate image, like `image` but with `mpp` micrometres per level-0 pixel. */
enum tilecache_status tilecache_image_override_mpp(const struct tilecache_image *image,
                                                   double mpp,
                                                   struct tilecache_image **out);

/** Closes an image. Views, batch iterators and masks that were made from it stay valid. */
void tilecache_image_close(struct tilecache_image *image);

/* ==== Describing images ======================================================================= */

/** The data type of one channel of one pixel. Samples are in the machine's byte order. */
typedef enum tilecache_sample_type {
  TILECACHE_UINT8 = 0,
  TILECACHE_INT8 = 1,
  TILECACHE_UINT16 = 2,
  TILECACHE_INT16 = 3,
  TILECACHE_UINT32 = 4,
  TILECACHE_INT32 = 5,
  TILECACHE_UINT64 = 6,
  TILECACHE_INT64 = 7,
  TILECACHE_FLOAT32 = 8,
  TILECACHE_FLOAT64 = 9,
} tilecache_sample_type;

/** The size, pixel type and resolution of an image. */
typedef struct tilecache_image_info {
  /** A slide's (width, height, 1) in level-0 pixels, or a volume's voxels along (i, j, k). */
  uint32_t size[3];
  /** The number of channels. */
  uint32_t channels;
  /** The number of resolution levels. Level 0 is the largest. */
  uint32_t levels;
  /** The number of a slide's Z and T planes. A volume has 1. */
  uint32_t planes;
  /** The type of each sample. */
  enum tilecache_sample_type sample_type;
  /** True for a volume, and false for a slide or a mask. */
  bool is_volume;
  /** Whether the file's other images are further scanned regions, as in a DICOM series. */
  bool has_other_regions;
  /** Whether the first three channels are red, green and blue, and not grey channels. */
  bool is_colour;
  /** Whether the image came from tilecache_image_select_channels(). */
  bool has_selected_channels;
  /** Micrometres per level-0 pixel in x and y, or zeros if they are unknown. */
  double mpp[2];
  /** A volume's row-major matrix from (i, j, k, 1) to world coordinates. Zeros for a slide. */
  double affine[4][4];
  /** The format's name, such as "aperio", as a C string. */
  char format[32];
} tilecache_image_info;

/** Gets an image's size, pixel type and resolution. */
enum tilecache_status tilecache_image_get_info(const struct tilecache_image *image,
                                               struct tilecache_image_info *out);

/** The geometry of one resolution level of a slide. */
typedef struct tilecache_level_info {
  /** The level's width in its own pixels. */
  uint32_t width;
  /** The level's height in its own pixels. */
  uint32_t height;
  /** The width in pixels of the tiles that tilecache_view_open() gives. */
  uint32_t tile_width;
  /** The height in pixels of the tiles that tilecache_view_open() gives. */
  uint32_t tile_height;
  /** Level-0 pixels per pixel of this level. */
  double downsample;
} tilecache_level_info;

/** Gets the geometry of a slide's level. A mask has its slide's levels, but its own tile size. */
enum tilecache_status tilecache_image_get_level(const struct tilecache_image *image,
                                                uint32_t level,
                                                struct tilecache_level_info *out);

/** An image's position among the images in its file. Numbers start at 0. */
typedef struct tilecache_image_numbers {
  /** The number of this image. */
  uint32_t own;
  /** The number of images in the file. */
  uint32_t count;
  /** The number of the image with the most pixels, or of the first such image in a tie. */
  uint32_t largest;
} tilecache_image_numbers;

/** Gets an image's number, and how many images its file holds. */
enum tilecache_status tilecache_image_get_numbers(const struct tilecache_image *image,
                                                  struct tilecache_image_numbers *out);

/**
 * Gets the problems that did not stop a file from opening, one per line (empty if none), for the
 * user: damage that may have cost a level or the mpp, or annotations that may be misplaced.
 */
enum tilecache_status tilecache_image_get_warnings(const struct tilecache_image *image,
                                                   struct tilecache_bytes *out);

/* ==== Choosing channels ======================================================================= */

/** One channel of a slide, such as {"DAPI", 0} or {NULL, 3}. */
typedef struct tilecache_channel {
  /** The channel's name, or NULL to choose it by its number. */
  const char *name;
  /** The channel's number, from 0. Ignored if there is a name. */
  uint32_t number;
} tilecache_channel;

/**
 * Creates a separate image that has only these `count` of a slide's channels, in this order. Where
 * the file stores channels apart, the others are neither fetched, decoded nor cached.
 */
enum tilecache_status tilecache_image_select_channels(const struct tilecache_image *image,
                                                      const struct tilecache_channel *channels,
                                                      size_t count,
                                                      struct tilecache_image **out);

/**
 * Describes a slide's channel. `number` receives its number in the file, and `name` its name in
 * UTF-8, which is empty if the file gives none. Either may be NULL.
 */
enum tilecache_status tilecache_image_get_channel(const struct tilecache_image *image,
                                                  uint32_t channel,
                                                  uint32_t *number,
                                                  struct tilecache_bytes *name);

/* ==== Metadata and associated images =============================================================
 *
 * Images do not store their metadata, so each of these calls queries the daemon.
 */

/** Gets a property, such as "openslide.vendor", or fails with TILECACHE_ERROR_NOT_FOUND. */
enum tilecache_status tilecache_property_get(const struct tilecache_cache *cache,
                                             const struct tilecache_image *image,
                                             const char *name,
                                             struct tilecache_bytes *out);

/**
 * Gets an image's metadata as a JSON object. "properties" maps each property's name to its text,
 * and "associated" lists the names of the associated images.
 */
enum tilecache_status tilecache_metadata_get_json(const struct tilecache_cache *cache,
                                                  const struct tilecache_image *image,
                                                  struct tilecache_bytes *out);

/** Reads an image's ICC colour profile. The result is empty if the image has none. */
enum tilecache_status tilecache_icc_profile_read(const struct tilecache_cache *cache,
                                                 const struct tilecache_image *image,
                                                 struct tilecache_bytes *out);

/** A decoded associated image: a slide's label, macro photograph or thumbnail. */
typedef struct tilecache_associated {
  /** The samples, as (height, width, channels). Release them with tilecache_bytes_free(). */
  struct tilecache_bytes pixels;
  /** The width in pixels. */
  uint32_t width;
  /** The height in pixels. */
  uint32_t height;
  /** Samples per pixel. */
  uint32_t channels;
  /** The type of each sample. */
  enum tilecache_sample_type sample_type;
} tilecache_associated;

/** Decodes the associated image called `name`, such as "label", "macro" or "thumbnail". */
enum tilecache_status tilecache_associated_read(const struct tilecache_cache *cache,
                                                const struct tilecache_image *image,
                                                const char *name,
                                                struct tilecache_associated *out);

/** Reads a whole slide, downscaled to fit in `width` x `height` pixels. It is never enlarged. */
enum tilecache_status tilecache_thumbnail_read(const struct tilecache_cache *cache,
                                               const struct tilecache_image *image,
                                               uint32_t width,
                                               uint32_t height,
                                               struct tilecache_associated *out);

/* ==== Reading one region =========================================================================
 *
 * To read at an mpp, from another plane or with another fill value, use tilecache_batch_read().
 */

/** Gets the size in bytes of a region with all its channels. Pass a `depth` of 1 for a slide. */
enum tilecache_status tilecache_image_get_patch_size(const struct tilecache_image *image,
                                                     uint32_t width,
                                                     uint32_t height,
                                                     uint32_t depth,
                                                     size_t *out);

/**
 * Reads a region of a slide into `buffer`, as (height, width, channels). (`x`, `y`) is the top
 * left corner in level-0 pixels, and `width` and `height` are in pixels of `level`. Pixels outside
 * the slide are white in 8-bit RGB slides, and zero in other images.
 */
enum tilecache_status tilecache_region_read(const struct tilecache_cache *cache,
                                            const struct tilecache_image *image,
                                            int64_t x,
                                            int64_t y,
                                            uint32_t level,
                                            uint32_t width,
                                            uint32_t height,
                                            void *buffer,
                                            size_t buffer_size);

/**
 * Like tilecache_region_read(), but gives OpenSlide's pixels, as R, G, B and A bytes that are not
 * premultiplied. Pixels are transparent where there is no image, and interpolated if the corner
 * falls between the level's pixels. `buffer` needs 4 x `width` x `height` bytes.
 */
enum tilecache_status tilecache_region_read_rgba(const struct tilecache_cache *cache,
                                                 const struct tilecache_image *image,
                                                 int64_t x,
                                                 int64_t y,
                                                 uint32_t level,
                                                 uint32_t width,
                                                 uint32_t height,
                                                 void *buffer,
                                                 size_t buffer_size);

/**
 * Reads a box of a volume into `buffer`, as (channels, i, j, k). (`i`, `j`, `k`) is the box's
 * first voxel. Voxels outside the volume are zero.
 */
enum tilecache_status tilecache_volume_read(const struct tilecache_cache *cache,
                                            const struct tilecache_image *image,
                                            int64_t i,
                                            int64_t j,
                                            int64_t k,
                                            uint32_t size_i,
                                            uint32_t size_j,
                                            uint32_t size_k,
                                            void *buffer,
                                            size_t buffer_size);

/* ==== Reading a batch of patches =================================================================
 *
 * The patches of a batch have one size. They may come from different images, which must agree in
 * kind (slide or volume), channels and sample type. A slide's patch is written as (height, width,
 * channels), and a volume's as (channels, i, j, k).
 */

/** The image, location and resolution of one patch. Set the fields that you do not need to zero. */
typedef struct tilecache_patch {
  /** The slide, volume or mask to read. */
  const struct tilecache_image *image;
  /** The patch's first corner: (x, y, 0) in a slide's level-0 pixels, or a volume's (i, j, k). */
  int64_t location[3];
  /** The slide level to read. */
  uint32_t level;
  /** A slide's Z or T plane. With the option "one_channel", a volume's channel. */
  uint32_t plane;
  /** The micrometres per pixel to resize the patch to. If not zero, `level` is ignored. */
  double mpp;
} tilecache_patch;

/** The settings that all patches of a batch share. Set the fields that you do not need to zero. */
typedef struct tilecache_read_options {
  /** The size of each patch: (width, height, 0 or 1) for slides, or (i, j, k) for volumes. */
  uint32_t size[3];
  /** Whether to write a slide's patches as (channels, height, width). */
  bool channels_first;
  /**
   * Whether a patch that fails because of its file, such as a damaged one, gets the fill value
   * instead of failing the call. The read then needs a `statuses` array. Outages, refused
   * access, timeouts and invalid arguments still fail the call.
   */
  bool fill_errors;
  /**
   * The value of pixels outside the image: one number, or one for each channel. If `fill_count`
   * is zero, such pixels are white in 8-bit RGB slides, and zero in other images.
   */
  const double *fill;
  /** The number of values in `fill`. */
  size_t fill_count;
} tilecache_read_options;

/**
 * Reads `count` patches into `buffer`, back to back. Tiles that are not cached are decoded in
 * parallel. `statuses` is NULL, or receives a status for each patch, whose message
 * tilecache_error_get_patch() returns.
 */
enum tilecache_status tilecache_batch_read(const struct tilecache_cache *cache,
                                           const struct tilecache_patch *patches,
                                           size_t count,
                                           const struct tilecache_read_options *options,
                                           void *buffer,
                                           size_t buffer_size,
                                           enum tilecache_status *statuses);

/**
 * Like tilecache_batch_read(), with `more_count` named options:
 *
 * - "mpp_tolerance": a fraction, such as "0.05". If a level's mpp is within this fraction of a
 *   patch's, the level is read without resizing.
 * - "resample": "bilinear" (the default), or "fast", which decodes JPEG and JPEG 2000 at half
 *   resolution where that is enough. The pixels then differ by a few grey levels.
 * - "in_blocks": "true" if the patches are in an order from tilecache_blocks_shuffle() that was
 *   reported as dense. The option affects caching, but not the pixels.
 * - "one_channel": "true" reads only the channel of a volume that the patch's `plane` selects.
 */
enum tilecache_status tilecache_batch_read_with(const struct tilecache_cache *cache,
                                                const struct tilecache_patch *patches,
                                                size_t count,
                                                const struct tilecache_read_options *options,
                                                const struct tilecache_option *more,
                                                size_t more_count,
                                                void *buffer,
                                                size_t buffer_size,
                                                enum tilecache_status *statuses);

/**
 * Gets the size in bytes of one patch of `image`, as tilecache_batch_read_with() writes it with
 * the same options. A batch needs this size times its number of patches.
 */
enum tilecache_status tilecache_image_get_patch_size_with(const struct tilecache_image *image,
                                                          const struct tilecache_read_options *options,
                                                          const struct tilecache_option *more,
                                                          size_t more_count,
                                                          size_t *out);

/**
 * Asks the daemon to decode patches at low priority, and returns at once. Patches are accepted in
 * order until their tiles would fill half the cache. `taken`, if not NULL, receives how many were.
 */
enum tilecache_status tilecache_batch_prefetch(const struct tilecache_cache *cache,
                                               const struct tilecache_patch *patches,
                                               size_t count,
                                               const struct tilecache_read_options *options,
                                               size_t *taken);

/** Like tilecache_batch_prefetch(), with the named options of tilecache_batch_read_with(). */
enum tilecache_status tilecache_batch_prefetch_with(const struct tilecache_cache *cache,
                                                    const struct tilecache_patch *patches,
                                                    size_t count,
                                                    const struct tilecache_read_options *options,
                                                    const struct tilecache_option *more,
                                                    size_t more_count,
                                                    size_t *taken);

/* ==== Which level a read by mpp uses ========================================================== */

/** The stored level that a patch at some mpp is read from. */
typedef struct tilecache_stored {
  /** Level-0 pixels per pixel of the level. */
  double downsample;
  /** The level's number. */
  uint32_t level;
  /** Whether the level is decoded at half resolution, as "resample" = "fast" allows. */
  bool is_halved;
  /** Whether the level is within "mpp_tolerance", so that its pixels are not resized. */
  bool is_tolerated;
} tilecache_stored;

/**
 * Gets the level that a patch of `width` x `height` pixels at `mpp` would be read from. `more`
 * holds named options of tilecache_batch_read_with().
 */
enum tilecache_status tilecache_image_get_stored(const struct tilecache_image *image,
                                                 double mpp,
                                                 uint32_t width,
                                                 uint32_t height,
                                                 const struct tilecache_option *more,
                                                 size_t more_count,
                                                 struct tilecache_stored *out);

/**
 * Gets a hint to show to the user if an "mpp_tolerance" of 0.05 would avoid most of the decoding
 * for patches of `width` x `height` pixels at `mpp`. Otherwise the text is empty.
 */
enum tilecache_status tilecache_image_get_advice(const struct tilecache_image *image,
                                                 double mpp,
                                                 uint32_t width,
                                                 uint32_t height,
                                                 struct tilecache_bytes *out);

/* ==== Iterating over batches =====================================================================
 *
 * An iterator reads a list of patches batch by batch, while background threads prepare the next
 * batches. Get the batches in one of two ways, which cannot be mixed:
 *
 * - tilecache_batches_next() copies each batch into your buffer.
 * - To avoid that copy, call tilecache_batches_lend() until tilecache_batches_get_wanted() gives
 *   zero, then call tilecache_batches_take_back(), and repeat.
 */

/**
 * An iterator over batches, for one thread at a time. Release it with tilecache_batches_close().
 */
typedef struct tilecache_batches tilecache_batches;

/**
 * Creates an iterator over `count` patches in batches of `batch_size`. The last batch may be
 * smaller. The patches and options are copied, so you can free them and close their images. A
 * cache from tilecache_cache_start() must stay open while the iterator is used.
 */
enum tilecache_status tilecache_batches_start(const struct tilecache_cache *cache,
                                              const struct tilecache_patch *patches,
                                              size_t count,
                                              const struct tilecache_read_options *options,
                                              size_t batch_size,
                                              struct tilecache_batches **out);

/** Like tilecache_batches_start(), with the named options of tilecache_batch_read_with(). */
enum tilecache_status tilecache_batches_start_with(const struct tilecache_cache *cache,
                                                   const struct tilecache_patch *patches,
                                                   size_t count,
                                                   const struct tilecache_read_options *options,
                                                   const struct tilecache_option *more,
                                                   size_t more_count,
                                                   size_t batch_size,
                                                   struct tilecache_batches **out);

/**
 * Like tilecache_batches_start_with(), for batches of different sizes. `sizes` holds the number of
 * patches in each of the `batch_count` batches, and must add up to `count`.
 */
enum tilecache_status tilecache_batches_start_sized(const struct tilecache_cache *cache,
                                                    const struct tilecache_patch *patches,
                                                    size_t count,
                                                    const struct tilecache_read_options *options,
                                                    const struct tilecache_option *more,
                                                    size_t more_count,
                                                    const size_t *sizes,
                                                    size_t batch_count,
                                                    struct tilecache_batches **out);

/**
 * Waits for the next batch and copies it into `buffer`. `count` receives the number of patches in
 * the batch, or zero at the end. `statuses` is NULL, or receives a status for each patch of the
 * batch. After a failure, the next call tries the same batch again.
 */
enum tilecache_status tilecache_batches_next(struct tilecache_batches *batches,
                                             void *buffer,
                                             size_t buffer_size,
                                             enum tilecache_status *statuses,
                                             size_t *count);

/**
 * Gets the number of patches that the next lent buffer must hold. The number is zero if the
 * iterator has enough buffers for now, or if every remaining batch has one.
 */
enum tilecache_status tilecache_batches_get_wanted(const struct tilecache_batches *batches,
                                                   size_t *count);

/**
 * Lends the iterator a buffer for the first batch that has none, and returns without waiting.
 * Background threads write to the buffer, so do not use or free it until
 * tilecache_batches_take_back() has succeeded for its batch or the iterator is closed. A forked
 * child can continue the iteration only if the lent buffers are private memory, not shared.
 */
enum tilecache_status tilecache_batches_lend(struct tilecache_batches *batches,
                                             void *buffer,
                                             size_t buffer_size);

/**
 * Waits until the oldest lent buffer holds its batch, and ends the loan of that buffer. `statuses`
 * and `count` are as in tilecache_batches_next(). After a failure, the buffer stays lent.
 */
enum tilecache_status tilecache_batches_take_back(struct tilecache_batches *batches,
                                                  enum tilecache_status *statuses,
                                                  size_t *count);

/**
 * Closes an iterator. Cancels its prefetching, and waits until no thread writes to a lent buffer.
 */
void tilecache_batches_close(struct tilecache_batches *batches);

/* ==== Transforms =================================================================================
 *
 * A transform augments and normalises an image. Its steps have the names, arguments and
 * probabilities of torchvision's transforms v2, and are given as a JSON list:
 *
 *     [{"name": "RandomResizedCrop", "size": 224, "scale": [0.32, 1]},
 *      {"name": "RandomApply", "p": 0.8, "transforms": [{"name": "ColorJitter", "hue": 0.1}]},
 *      {"name": "ToDtype", "dtype": "float32", "scale": true}]
 *
 * A transform makes one view of its input, unless its last step is {"name": "Views", "views":
 * [[...], [...]]}, which has a list of steps for each view. All random parameters follow from a
 * 64-bit key: give each sample its own. With the same key, a mask gets its image's geometry.
 */

/**
 * A transform, which any number of threads may use. Release it with tilecache_transform_close().
 */
typedef struct tilecache_transform tilecache_transform;

/** What an image's samples mean, which decides the steps that apply to it. */
typedef enum tilecache_content {
  /** Red, green and blue, in three channels. Every step applies. */
  TILECACHE_RGB = 0,
  /** Intensities in any number of channels. Colour steps are an error. */
  TILECACHE_INTENSITIES = 1,
  /** Labels, which follow the geometry by nearest neighbour. Other steps leave them alone. */
  TILECACHE_LABELS = 2,
} tilecache_content;

/** The shape and type of an image whose samples are contiguous. */
typedef struct tilecache_layout {
  /** The width in pixels. */
  uint32_t width;
  /** The height in pixels. */
  uint32_t height;
  /** The number of samples in a pixel. */
  uint32_t channels;
  /** A tilecache_sample_type. */
  uint32_t sample_type;
  /** A tilecache_content. */
  uint32_t content;
  /** Whether the order is (channels, height, width), rather than (height, width, channels). */
  bool channels_first;
  /** The size of the whole image in bytes. The library sets it in results, and never reads it. */
  size_t size;
} tilecache_layout;

/** Memory for one view of one image, or of a whole batch. */
typedef struct tilecache_buffer {
  /** The first byte. */
  void *data;
  /** The number of bytes. */
  size_t size;
} tilecache_buffer;

/** Parses a transform from JSON. An unknown step or argument is an error. */
enum tilecache_status tilecache_transform_parse(const char *json, struct tilecache_transform **out);

/** Gets the number of views that a transform makes of each input. */
enum tilecache_status tilecache_transform_get_view_count(const struct tilecache_transform *transform,
                                                         size_t *out);

/**
 * Gets the layout of each view that tilecache_transform_apply() writes with the same arguments.
 * `view_count` must be the transform's number of views. If `key` is NULL, the layouts are those of
 * every key: the call fails if they differ by key, or if some key would fail.
 */
enum tilecache_status tilecache_transform_get_layouts(const struct tilecache_transform *transform,
                                                      const uint64_t *key,
                                                      const struct tilecache_layout *input,
                                                      bool channels_first,
                                                      struct tilecache_layout *layouts,
                                                      size_t view_count);

/**
 * For each of `count` keys, gets the point of the input that lies at the centre of each view. The
 * point is an (x, y) in the input's pixels, measured from the input's own centre, so it is zero
 * unless a crop is off centre. `offsets` needs room for 2 x `count` x the number of views.
 */
enum tilecache_status tilecache_transform_get_centres(const struct tilecache_transform *transform,
                                                      const uint64_t *keys,
                                                      size_t count,
                                                      const struct tilecache_layout *input,
                                                      double *offsets);

/**
 * Transforms an image in memory, on the calling thread. `channels_first` is the order of the
 * views. `views` has a buffer for each, and none may overlap another or `pixels`.
 */
enum tilecache_status tilecache_transform_apply(const struct tilecache_transform *transform,
                                                uint64_t key,
                                                const struct tilecache_layout *input,
                                                bool channels_first,
                                                const void *pixels,
                                                size_t pixels_size,
                                                const struct tilecache_buffer *views,
                                                size_t view_count);

/** Releases a transform. A pipeline that was started with it keeps its own reference. */
void tilecache_transform_close(struct tilecache_transform *transform);

/* ==== Reading with a transform ===================================================================
 *
 * An output says how patches are read, and what is made of them. The transform's crops are drawn
 * first, so only the pixels that some view needs are decoded. The result is the same as reading
 * each whole patch and calling tilecache_transform_apply() with its key.
 */

/** How one output of each sample is made, such as its patch or its mask. */
typedef struct tilecache_output {
  /**
   * The size and layout of the patches. A third side of 0 counts as 1. With a transform,
   * `channels_first` is the order of its views.
   */
  struct tilecache_read_options options;
  /** The named options of tilecache_batch_read_with(). */
  const struct tilecache_option *more;
  /** The number of options in `more`. */
  size_t more_count;
  /** Makes views of a slide's or a mask's patch. If NULL, the patch is the only view. */
  const struct tilecache_transform *transform;
} tilecache_output;

/**
 * Gets the layout of each view of one patch of a slide or a mask. Fails if the transform could
 * fail on such a patch, or if a view's size or type depends on the key.
 */
enum tilecache_status tilecache_output_get_layouts(const struct tilecache_output *output,
                                                   const struct tilecache_image *image,
                                                   struct tilecache_layout *layouts,
                                                   size_t view_count);

/**
 * Like tilecache_batch_read(), with the output's transform, which runs on the calling thread.
 * `keys` has a key for each patch, and may be NULL if there is no transform. `views` has a buffer
 * for each view, which receives that view of all the patches. The buffers must not overlap.
 */
enum tilecache_status tilecache_output_read(const struct tilecache_cache *cache,
                                            const struct tilecache_output *output,
                                            const struct tilecache_patch *patches,
                                            const uint64_t *keys,
                                            size_t count,
                                            const struct tilecache_buffer *views,
                                            size_t view_count,
                                            enum tilecache_status *statuses);

/* ==== The sample pipeline ========================================================================
 *
 * A pipeline is like an iterator over batches, for a stream of any length and for samples with
 * several outputs, such as a patch and its mask. Its threads also run the outputs' transforms.
 * Repeat these steps:
 *
 * 1. While tilecache_pipeline_has_room() gives true, call tilecache_pipeline_push(). After the
 *    last batch, call tilecache_pipeline_finish().
 * 2. Call tilecache_pipeline_lend() until tilecache_pipeline_get_wanted() gives zero.
 * 3. Call tilecache_pipeline_take_back().
 */

/** A pipeline, for one thread at a time. Release it with tilecache_pipeline_close(). */
typedef struct tilecache_pipeline tilecache_pipeline;

/**
 * Creates an empty pipeline whose samples have `output_count` outputs. It uses a thread for each
 * CPU, from 2 to 16. If `max_threads` is not zero, it lowers that number. A cache from
 * tilecache_cache_start() must stay open while the pipeline is used.
 */
enum tilecache_status tilecache_pipeline_start(const struct tilecache_cache *cache,
                                               const struct tilecache_output *outputs,
                                               size_t output_count,
                                               size_t max_threads,
                                               struct tilecache_pipeline **out);

/** Sets `out` to whether another batch would let the pipeline read further ahead. */
enum tilecache_status tilecache_pipeline_has_room(const struct tilecache_pipeline *pipeline,
                                                  bool *out);

/**
 * Queues a batch of `count` samples, and returns without waiting. `patches` holds a patch for each
 * output of the first sample, then those of the second, and so on. `keys` has a key for each
 * sample, which all its outputs use, and may be NULL if none has a transform. Both are copied.
 * `in_blocks` sets the option "in_blocks" for this batch.
 */
enum tilecache_status tilecache_pipeline_push(struct tilecache_pipeline *pipeline,
                                              const struct tilecache_patch *patches,
                                              const uint64_t *keys,
                                              size_t count,
                                              bool in_blocks);

/** Ends the stream. The pipeline's threads exit when they have written the queued batches. */
enum tilecache_status tilecache_pipeline_finish(struct tilecache_pipeline *pipeline);

/**
 * Gets the number of samples that the next lent buffers must hold. The number is zero if the
 * pipeline has enough buffers for now, or if every queued batch has them.
 */
enum tilecache_status tilecache_pipeline_get_wanted(const struct tilecache_pipeline *pipeline,
                                                    size_t *count);

/**
 * Lends the pipeline buffers for the first batch that has none: one for each view of the first
 * output, then for each of the second, and so on. The buffers must not overlap, and the rules of
 * tilecache_batches_lend() apply to them.
 */
enum tilecache_status tilecache_pipeline_lend(struct tilecache_pipeline *pipeline,
                                              const struct tilecache_buffer *buffers,
                                              size_t buffer_count);

/**
 * Waits until the oldest batch is written, and ends the loan of its buffers. `count` receives its
 * number of samples, or zero if no batch is queued. `statuses` is NULL, or receives a status for
 * each sample: that of its first output to fail. After a failure, the buffers stay lent, and the
 * next call tries the same batch again.
 */
enum tilecache_status tilecache_pipeline_take_back(struct tilecache_pipeline *pipeline,
                                                   enum tilecache_status *statuses,
                                                   size_t *count);

/**
 * Closes a pipeline. Cancels its prefetching, and waits until no thread writes to a lent buffer.
 */
void tilecache_pipeline_close(struct tilecache_pipeline *pipeline);

/* ==== Shuffling by blocks ========================================================================
 *
 * A full shuffle decodes each stored chunk once for every patch that overlaps it. Shuffling by
 * blocks keeps the patches of each square block of a slide close together in the order, so each
 * chunk is decoded about once, while a batch still mixes many blocks.
 */

/** Patches grouped into blocks, for one thread at a time. Release with tilecache_blocks_close(). */
typedef struct tilecache_blocks tilecache_blocks;

/** Creates an empty set of patches. */
enum tilecache_status tilecache_blocks_create(struct tilecache_blocks **out);

/**
 * Adds `count` patches to the set. Pass the options that the patches will be read with. Patches
 * are numbered from 0 in the order in which they are added, across all calls.
 */
enum tilecache_status tilecache_blocks_add(struct tilecache_blocks *blocks,
                                           const struct tilecache_patch *patches,
                                           size_t count,
                                           const struct tilecache_read_options *options,
                                           const struct tilecache_option *more,
                                           size_t more_count);

/**
 * Writes the numbers of all added patches to `order`, shuffled. `capacity` is the length of
 * `order`. `window` is the number of bytes of the cache that the blocks in progress may occupy: a
 * larger window mixes better, and three quarters of this process's share of the cache is a good
 * choice. If `is_dense` is set to true, read the patches with "in_blocks" = "true".
 */
enum tilecache_status tilecache_blocks_shuffle(const struct tilecache_blocks *blocks,
                                               uint64_t seed,
                                               uint64_t window,
                                               uint32_t *order,
                                               size_t capacity,
                                               bool *is_dense);

/** Frees a set of patches. */
void tilecache_blocks_close(struct tilecache_blocks *blocks);

/* ==== Finding tissue ========================================================================== */

/** A bitmap that covers a whole slide, with a set bit wherever there is tissue. */
typedef struct tilecache_tissue {
  /**
   * The rows from top to bottom, each (width + 7) / 8 bytes long. Pixel x of a row is bit x % 8
   * of byte x / 8, where bit 0 is the least significant.
   */
  const uint8_t *bits;
  /** The bitmap's width in pixels. */
  uint32_t width;
  /** The bitmap's height in pixels. */
  uint32_t height;
} tilecache_tissue;

/** A tissue bitmap or an RGB preview that the library allocated. */
typedef struct tilecache_picture {
  /** The rows from top to bottom. Release them with tilecache_bytes_free(). */
  struct tilecache_bytes pixels;
  /** The width in pixels. */
  uint32_t width;
  /** The height in pixels. */
  uint32_t height;
} tilecache_picture;

/**
 * Detects tissue by its colour, on a thumbnail of the slide that fits in `width` x `height`
 * pixels. `out` receives the bits, width and height for a tilecache_tissue.
 *
 * A damaged part of the slide counts as background. `damage` receives the error message for that
 * part, or empty text. Free both `damage` and `out->pixels`.
 *
 * Results are cached on disk. TILECACHE_TISSUE and TILECACHE_TISSUE_SIZE set the folder and limit.
 */
enum tilecache_status tilecache_tissue_find(const struct tilecache_cache *cache,
                                            const struct tilecache_image *slide,
                                            uint32_t width,
                                            uint32_t height,
                                            struct tilecache_bytes *damage,
                                            struct tilecache_picture *out);

/**
 * Like tilecache_tissue_find(), with `count` named options. The numbers are chosen automatically
 * if they are left out.
 *
 * - "keep_ink": "true" counts pen ink as tissue.
 * - "min_area": pieces of tissue smaller than this area in square micrometres are dropped.
 * - "max_hole": holes up to this area in square micrometres are filled.
 * - "threshold": the amount of colour above which a pixel is tissue, in grey levels from 0 to 255.
 */
enum tilecache_status tilecache_tissue_find_with(const struct tilecache_cache *cache,
                                                 const struct tilecache_image *slide,
                                                 uint32_t width,
                                                 uint32_t height,
                                                 const struct tilecache_option *options,
                                                 size_t count,
                                                 struct tilecache_bytes *damage,
                                                 struct tilecache_picture *out);

/**
 * Converts a label mask to the bits, width and height for a tilecache_tissue. Every label but zero
 * is tissue. A mask from a PNG file or from pixels keeps its resolution, if it covers the whole
 * slide and has at most 2^26 pixels. Any other mask is shrunk to fit in `width` x `height`.
 */
enum tilecache_status tilecache_tissue_from_mask(const struct tilecache_cache *cache,
                                                 const struct tilecache_image *mask,
                                                 uint32_t width,
                                                 uint32_t height,
                                                 struct tilecache_picture *out);

/**
 * Maps where a one-channel mask has `label`, as the bits, width and height for a tilecache_tissue
 * that fits in `width` x `height`. A bit is set if the mask has the label at its centre. For a
 * mask from shapes or pixels, it is also set if a smaller object of the label touches it.
 */
enum tilecache_status tilecache_tissue_from_label(const struct tilecache_cache *cache,
                                                  const struct tilecache_image *mask,
                                                  int64_t label,
                                                  uint32_t width,
                                                  uint32_t height,
                                                  struct tilecache_picture *out);

/* ==== Choosing patch locations ===================================================================
 *
 * Both functions give the top left corners of patches in level-0 pixels, as (x, y) pairs of
 * int64_t. The number of locations is `out->size` / 16, and at most 100 million.
 */

/**
 * The size and resolution of the patches to place, and the tissue that they must cover. Set the
 * fields that you do not need to zero.
 */
typedef struct tilecache_placing {
  /** The width and height of each patch, in its own pixels. */
  uint32_t size[2];
  /** The level that the patches will be read from. */
  uint32_t level;
  /**
   * The micrometres per pixel that the patches will be read at. If not zero, `level` is ignored.
   */
  double mpp;
  /** The tissue to place the patches on, or NULL for the whole slide. */
  const struct tilecache_tissue *tissue;
  /** The fraction of a patch that must be tissue, from 0 to 1. Even 0 requires some tissue. */
  double min_tissue;
  /** The named options of tilecache_batch_read_with() that the patches will be read with. */
  const struct tilecache_option *more;
  /** The number of options in `more`. */
  size_t more_count;
} tilecache_placing;

/**
 * Gets the locations of a regular grid of patches, row by row. The strides are in the patches' own
 * pixels, so strides equal to the patch size give no overlap. If `edges` is true, the grid
 * includes patches that extend past the right and bottom edges of the slide.
 */
enum tilecache_status tilecache_places_get_grid(const struct tilecache_image *slide,
                                                const struct tilecache_placing *placing,
                                                uint32_t stride_x,
                                                uint32_t stride_y,
                                                bool edges,
                                                struct tilecache_bytes *out);

/**
 * Gets `blocks` x `side` x `side` random locations. Each patch lies wholly on the slide, with its
 * centre on tissue. The locations come in `blocks` groups, each within a square that is `side`
 * patches wide, so a `side` of 1 gives independent locations. The result is empty if no patch has
 * enough tissue.
 */
enum tilecache_status tilecache_places_get_random(const struct tilecache_image *slide,
                                                  const struct tilecache_placing *placing,
                                                  uint64_t seed,
                                                  size_t blocks,
                                                  uint32_t side,
                                                  struct tilecache_bytes *out);

/* ==== Grids for large cohorts ====================================================================
 *
 * A list of locations takes 16 bytes for each patch. A tilecache_grid takes about four for each
 * run of neighbouring patches. Its patches are numbered from 0, row by row.
 */

/**
 * The locations of one slide's grid, which never change. Release it with tilecache_grid_close().
 */
typedef struct tilecache_grid tilecache_grid;

/** A description of a grid. */
typedef struct tilecache_grid_info {
  /** The number of patches. */
  uint64_t count;
  /** A hash of the patches' locations, which is the same in every release. */
  uint64_t checksum;
} tilecache_grid_info;

/** Creates the grid that tilecache_places_get_grid() would list. It may have 2^32 positions. */
enum tilecache_status tilecache_grid_create(const struct tilecache_image *slide,
                                            const struct tilecache_placing *placing,
                                            uint32_t stride_x,
                                            uint32_t stride_y,
                                            bool edges,
                                            struct tilecache_grid **out);

/** Gets a grid's number of patches and its checksum. */
enum tilecache_status tilecache_grid_get_info(const struct tilecache_grid *grid,
                                              struct tilecache_grid_info *out);

/**
 * Finds `count` patches, of which patch i is number `numbers[i]` of `grids[i]`. `locations`
 * receives their level-0 (x, y), and needs room for 2 x `count` values. Consecutive patches are
 * fastest.
 */
enum tilecache_status tilecache_grid_locate(const struct tilecache_grid *const *grids,
                                            const uint64_t *numbers,
                                            size_t count,
                                            int64_t *locations);

/** Serialises a grid, so that another process or a later release can restore it. */
enum tilecache_status tilecache_grid_save(const struct tilecache_grid *grid,
                                          struct tilecache_bytes *out);

/** Creates a grid from the bytes of tilecache_grid_save(). */
enum tilecache_status tilecache_grid_restore(const uint8_t *data,
                                             size_t size,
                                             struct tilecache_grid **out);

/** Frees a grid. */
void tilecache_grid_close(struct tilecache_grid *grid);

/* ==== Random locations for large cohorts =========================================================
 *
 * A packed tissue mask takes about four bytes for each run of tissue pixels, and locations are
 * drawn in it without unpacking it. Later releases can read its bytes.
 */

/** Where and with which seed to draw one block of random locations. */
typedef struct tilecache_draw {
  /** The slide. */
  const struct tilecache_image *slide;
  /** The slide's tissue from tilecache_tissue_pack(). */
  const uint8_t *packed;
  /** The number of bytes in `packed`, or zero to draw on the whole slide. */
  size_t packed_size;
  /** Determines the locations. */
  uint64_t seed;
} tilecache_draw;

/** Compresses a tissue bitmap. */
enum tilecache_status tilecache_tissue_pack(const struct tilecache_tissue *tissue,
                                            struct tilecache_bytes *out);

/** Converts the bytes of tilecache_tissue_pack() to the bits, width and height of their bitmap. */
enum tilecache_status tilecache_tissue_unpack(const uint8_t *packed,
                                              size_t size,
                                              struct tilecache_picture *out);

/**
 * Like tilecache_places_get_random(), with one block for each of `count` draws. The draws' tissue
 * replaces that of `placing`. Draws on one slide are fastest if they are next to each other. The
 * call fails if a slide has no patch with enough tissue.
 */
enum tilecache_status tilecache_places_draw(const struct tilecache_draw *draws,
                                            size_t count,
                                            const struct tilecache_placing *placing,
                                            uint32_t side,
                                            struct tilecache_bytes *out);

/**
 * Like tilecache_places_draw(), with the centre of each patch in a region, such as one class of a
 * mask. `regions` is NULL, or has the bytes from tilecache_tissue_pack() for each draw. Empty
 * bytes stand for the whole slide. The call fails if a region has no room for a patch's centre.
 */
enum tilecache_status tilecache_places_draw_centred(const struct tilecache_draw *draws,
                                                    const struct tilecache_bytes *regions,
                                                    size_t count,
                                                    const struct tilecache_placing *placing,
                                                    uint32_t side,
                                                    struct tilecache_bytes *out);

/* ==== Orders for large cohorts ===================================================================
 *
 * These functions compute any part of a random order without the parts before it, so an epoch
 * starts or resumes at once, however many patches it has.
 */

/**
 * Replaces each of `count` positions with the number at that position in a random order of the
 * numbers below `length`. The order depends only on `length` and `key`, in every release.
 */
enum tilecache_status tilecache_permute(uint64_t length,
                                        uint64_t key,
                                        uint64_t *positions,
                                        size_t count);

/**
 * The blocks of a set of patches, which never change. Release with tilecache_block_index_close().
 */
typedef struct tilecache_block_index tilecache_block_index;

/** Selects a share of an index's patches, such as one rank's, and its order. */
typedef struct tilecache_block_order {
  /** Lays the blocks out in a random line. Shares of one line do not overlap. */
  uint64_t share_seed;
  /** The position along that line at which the share starts, in patches. */
  uint64_t share_start;
  /** The number of patches in the share. Past its end, the line starts again. */
  uint64_t share_length;
  /** Selects the order within the share. */
  uint64_t seed;
  /** As in tilecache_blocks_shuffle(). */
  uint64_t window;
} tilecache_block_order;

/** Creates an index of the patches that were added to `blocks`, which you can then close. */
enum tilecache_status tilecache_block_index_from_blocks(const struct tilecache_blocks *blocks,
                                                        struct tilecache_block_index **out);

/**
 * Creates an index of `count` grids, which you can then close. Their patches are numbered from 0,
 * grid after grid. `patches[i]` gives the image, resolution and plane of `grids[i]`. Pass the
 * options that the patches will be read with.
 */
enum tilecache_status tilecache_block_index_from_grids(const struct tilecache_grid *const *grids,
                                                       const struct tilecache_patch *patches,
                                                       size_t count,
                                                       const struct tilecache_read_options *options,
                                                       const struct tilecache_option *more,
                                                       size_t more_count,
                                                       struct tilecache_block_index **out);

/**
 * Gets the next round of a block shuffle: up to 2^19 patch numbers as uint64_t, from position
 * `start` of the share. The result is empty at the end of the share. `is_dense` is as in
 * tilecache_blocks_shuffle().
 */
enum tilecache_status tilecache_block_index_get_round(const struct tilecache_block_index *index,
                                                      const struct tilecache_block_order *order,
                                                      uint64_t start,
                                                      bool *is_dense,
                                                      struct tilecache_bytes *out);

/** Frees an index. */
void tilecache_block_index_close(struct tilecache_block_index *index);

/* ==== Previews ================================================================================ */

/**
 * Draws an 8-bit RGB picture for checking a dataset by eye: the slide's thumbnail with the
 * outlines of `tissue` and of the `count` patches, and a sample of the patches beside it. The
 * labels of `mask` tint the thumbnail and the samples. `tissue` and `mask` may be NULL. The
 * options are those of tilecache_batch_read_with().
 */
enum tilecache_status tilecache_preview_draw(const struct tilecache_cache *cache,
                                             const struct tilecache_image *slide,
                                             const struct tilecache_tissue *tissue,
                                             const struct tilecache_image *mask,
                                             const struct tilecache_patch *patches,
                                             size_t count,
                                             const struct tilecache_read_options *options,
                                             const struct tilecache_option *more,
                                             size_t more_count,
                                             struct tilecache_picture *out);

/**
 * Gets the indexes of the samples that tilecache_preview_draw() shows for `count` patches, as
 * uint32_t, row by row.
 */
enum tilecache_status tilecache_preview_get_samples(uint32_t count, struct tilecache_bytes *out);

/** Tints `count` 8-bit RGB pixels by their labels, in the colours of tilecache_preview_draw(). */
enum tilecache_status tilecache_preview_tint(uint8_t *pixels, const int64_t *labels, size_t count);

/* ==== Label masks ================================================================================
 *
 * A mask is a tilecache_image that is read with its slide's locations, levels and mpp. Labels are
 * never interpolated, and are zero outside the mask. Close each mask with tilecache_image_close(),
 * before or after the images that it was made from.
 */

/**
 * Creates a mask of `slide` from the open image `mask`, which may have any resolution but must
 * have the aspect ratio of the slide or of its scanned area.
 */
enum tilecache_status tilecache_image_pair_mask(const struct tilecache_image *mask,
                                                const struct tilecache_image *slide,
                                                struct tilecache_image **out);

/** Maps one class of annotations to a label. */
typedef struct tilecache_class {
  /** The class's name in the annotation file, or NULL for shapes that have no class. */
  const char *name;
  /** The pixel value for shapes of the class. */
  int32_t label;
  /** If true, shapes of the class are not drawn. */
  bool is_left_out;
} tilecache_class;

/**
 * Creates a mask of `slide` from an annotation file of QuPath, HistomicsTK, ASAP, Aperio, HALO or
 * Hamamatsu. Smaller shapes are drawn over larger ones. Check the result with
 * tilecache_image_get_warnings().
 *
 * - `classes`: `count` entries that cover every class in the file. The name "*" covers all that have
 *   no other entry. If `classes` is NULL, every shape gets label 1.
 * - `offset`: an (x, y) in level-0 pixels to add to every coordinate. If NULL, the corner of the
 *   scanned area is added for programs that count from there.
 */
enum tilecache_status tilecache_mask_from_annotations(const struct tilecache_cache *cache,
                                                      const struct tilecache_image *slide,
                                                      const char *path,
                                                      const struct tilecache_class *classes,
                                                      size_t count,
                                                      const double *offset,
                                                      struct tilecache_image **out);

/** A closed polygon outline. A ring that crosses itself is filled by the non-zero winding rule. */
typedef struct tilecache_ring {
  /** The vertices, as `count` (x, y) pairs in level-0 pixels. */
  const double *points;
  /** The number of vertices. */
  size_t count;
  /** The value of the pixels whose centres are inside the ring. */
  int32_t label;
  /** Consecutive rings with the same number form one shape. */
  uint32_t shape;
  /**
   * Whether the ring is a hole. A hole is cut out of the other rings of its shape, except for
   * islands: rings that lie within the hole's bounding box.
   */
  bool is_hole;
} tilecache_ring;

/**
 * Creates a mask of `slide` from `count` polygon rings, which are rasterised on each read. Later
 * shapes are drawn over earlier ones. The samples are uint8 if all labels fit, and otherwise
 * int32. `name` identifies the mask in error messages.
 */
enum tilecache_status tilecache_mask_from_rings(const struct tilecache_image *slide,
                                                const char *name,
                                                const struct tilecache_ring *rings,
                                                size_t count,
                                                struct tilecache_image **out);

/**
 * Creates a mask of `slide` from `size` bytes of (height, width, channels) samples, which are
 * copied with run-length encoding. `sample_type` is a tilecache_sample_type. The aspect ratio
 * must be as for tilecache_image_pair_mask(). `name` identifies the mask in error messages.
 */
enum tilecache_status tilecache_mask_from_pixels(const struct tilecache_image *slide,
                                                 const char *name,
                                                 const void *pixels,
                                                 size_t size,
                                                 uint32_t width,
                                                 uint32_t height,
                                                 uint32_t channels,
                                                 uint32_t sample_type,
                                                 struct tilecache_image **out);

/**
 * Like tilecache_mask_from_pixels(), but reads a PNG file from a path or URL. The labels of a
 * palette image are its palette indexes. An alpha channel is dropped.
 */
enum tilecache_status tilecache_mask_from_png(const struct tilecache_image *slide,
                                              const char *path,
                                              struct tilecache_image **out);

/**
 * Creates a single-channel mask from an RGB mask whose pixels are all grey or pure red. For any
 * other mask, the call succeeds and sets `out` to NULL. Only a sample of a TIFF mask is checked,
 * so a pixel of another colour may fail a later read.
 */
enum tilecache_status tilecache_mask_merge_channels(const struct tilecache_cache *cache,
                                                    const struct tilecache_image *mask,
                                                    struct tilecache_image **out);

/**
 * Creates a copy of a mask with another tilecache_sample_type. The call succeeds and sets `out` to
 * NULL if a label would change, or if the mask was not made from pixels or a PNG file.
 */
enum tilecache_status tilecache_mask_convert(const struct tilecache_image *mask,
                                             uint32_t sample_type,
                                             struct tilecache_image **out);

/* ==== Measuring patches ==========================================================================
 *
 * These functions take the patches and the options of tilecache_batch_read_with().
 */

/**
 * Gets the width and height that each patch of a slide covers, in level-0 pixels. `extents` needs
 * room for 2 x `count` values. Nothing is read.
 */
enum tilecache_status tilecache_batch_get_extents(const struct tilecache_patch *patches,
                                                  size_t count,
                                                  const struct tilecache_read_options *options,
                                                  const struct tilecache_option *more,
                                                  size_t more_count,
                                                  double *extents);

/**
 * Counts the pixels of each label in patches of one-channel masks. `out` receives three int64_t
 * for each label that a patch has: the patch's index, the label, and its number of pixels.
 */
enum tilecache_status tilecache_batch_count_labels(const struct tilecache_cache *cache,
                                                   const struct tilecache_patch *patches,
                                                   size_t count,
                                                   const struct tilecache_read_options *options,
                                                   const struct tilecache_option *more,
                                                   size_t more_count,
                                                   struct tilecache_bytes *out);

/* ==== Stitching a model's outputs ================================================================
 *
 * A stitcher blends the outputs for overlapping patches, in any order, into a tiled, pyramidal
 * BigTIFF. tilecache_image_pair_mask() aligns that file exactly with its slide. One thread at a
 * time may use a stitcher.
 */

/** An output file that is being collected. Release it with tilecache_stitcher_close(). */
typedef struct tilecache_stitcher tilecache_stitcher;

/**
 * Prepares to write the file `path` for `slide`, at `mpp` micrometres per pixel, or at the
 * resolution of `level` if `mpp` is zero. Until the file is finished, the patches are kept in its
 * folder, in a file without a name. There are `count` named options:
 *
 * - "reduce": "mean" (the default) or "max" of each channel, or "argmax" for the 8-bit number of
 *   the channel with the greatest mean.
 * - "fill": the value of pixels that no patch covers. The default is 0.
 */
enum tilecache_status tilecache_stitcher_create(const struct tilecache_image *slide,
                                                const char *path,
                                                uint32_t level,
                                                double mpp,
                                                const struct tilecache_option *options,
                                                size_t count,
                                                struct tilecache_stitcher **out);

/**
 * Adds the outputs for `count` patches. `locations` has the level-0 (x, y) of each one's top left
 * corner. `values` has an array of `layout` for each, which must be TILECACHE_FLOAT32 without NaN
 * or TILECACHE_UINT8, with its channels first. All calls need the same channels and type.
 *
 * If `extents` is NULL, each value is one pixel of the output. Otherwise it has each patch's width
 * and height in level-0 pixels, over which its values, or its one score, are stretched.
 */
enum tilecache_status tilecache_stitcher_add(struct tilecache_stitcher *stitcher,
                                             const int64_t *locations,
                                             const double *extents,
                                             size_t count,
                                             const struct tilecache_layout *layout,
                                             const void *values,
                                             size_t values_size);

/**
 * Blends the patches on several threads, and writes the file. It appears only when it is whole,
 * and replaces any earlier one. Afterwards, even after a failure, the stitcher can only be closed.
 */
enum tilecache_status tilecache_stitcher_finish(struct tilecache_stitcher *stitcher);

/** Releases a stitcher. If it was not finished, no file is written. */
void tilecache_stitcher_close(struct tilecache_stitcher *stitcher);

/* ==== Zero-copy views of tiles ================================================================ */

/**
 * A read-only view of one whole tile, which is pinned in the cache's shared memory until
 * tilecache_view_close(). The view holds a copy instead if half the cache is already pinned, or if
 * parts of the tile are missing or may be transparent.
 */
typedef struct tilecache_view tilecache_view;

/** The pixels of a view. */
typedef struct tilecache_view_info {
  /** The samples, as (height, width, channels). The pointer is valid until the view is closed. */
  const void *data;
  /** The size of `data` in bytes. */
  size_t size;
  /** The width in pixels, which may be less than the tile width at the level's right edge. */
  uint32_t width;
  /** The height in pixels, which may be less than the tile height at the level's bottom edge. */
  uint32_t height;
  /** True if `data` points into shared memory, and false if it points to a copy. */
  bool is_pinned;
} tilecache_view_info;

/**
 * Opens a view of the tile at `column` and `row` of a slide's level, whose tile size
 * tilecache_image_get_level() gives. The view's pixels never change. A forked child gets a copy of
 * them at the same address.
 */
enum tilecache_status tilecache_view_open(const struct tilecache_cache *cache,
                                          const struct tilecache_image *image,
                                          uint32_t level,
                                          uint32_t column,
                                          uint32_t row,
                                          uint32_t plane,
                                          struct tilecache_view **out);

/** Gets the address and size of a view's pixels. The view still owns them. */
enum tilecache_status tilecache_view_get_info(const struct tilecache_view *view,
                                              struct tilecache_view_info *out);

/** Closes a view and unpins its tile. */
void tilecache_view_close(struct tilecache_view *view);

/* ==== Sending images to other processes ======================================================= */

/**
 * Serialises an image's handle, so that another process or host can restore it. The handle refers
 * to the file by its path or URL. A mask that was made from shapes or pixels is saved whole.
 */
enum tilecache_status tilecache_image_save(const struct tilecache_image *image,
                                           struct tilecache_bytes *out);

/** Creates an image from the bytes of tilecache_image_save(), without accessing the file. */
enum tilecache_status tilecache_image_restore(const uint8_t *data,
                                              size_t size,
                                              struct tilecache_image **out);

/**
 * Gets a hash of the size and first bytes of an image's file. Copies of a file have the same one,
 * so processes on different hosts can check that they opened the same slide. Opening a file with
 * "srgb" changes the hash.
 */
enum tilecache_status tilecache_image_get_fingerprint(const struct tilecache_image *image,
                                                      uint64_t *out);

/**
 * Sets `out` to whether an image's levels are final. An image that another release of tilecache
 * saved may get corrected levels at its first read, or from tilecache_image_bind().
 */
enum tilecache_status tilecache_image_is_bound(const struct tilecache_image *image, bool *out);

/** Makes final the levels of an image that another release saved, without reading pixels. */
enum tilecache_status tilecache_image_bind(const struct tilecache_cache *cache,
                                           const struct tilecache_image *image);

/* ==== Statistics ============================================================================== */

/** The daemon's main counters, summed over all its clients. */
typedef struct tilecache_stats {
  /** Tile lookups that found the tile in the cache. */
  uint64_t hits;
  /** Tile lookups that had to wait for the daemon. */
  uint64_t misses;
  /** Patches and regions read. */
  uint64_t patches;
  /** Tiles, whole or partial, written to the cache. */
  uint64_t tiles_decoded;
  /** Tiles evicted to make room for others. */
  uint64_t evictions;
  /** Decodes and opens that failed. */
  uint64_t errors;
  /** Pins that views currently hold. */
  uint64_t pinned;
  /** Clients currently connected, including the caller. */
  uint64_t clients;
} tilecache_stats;

/** Gets the daemon's main counters. */
enum tilecache_status tilecache_stats_get(const struct tilecache_cache *cache,
                                          struct tilecache_stats *out);

/** Gets all of the daemon's counters as a JSON object. */
enum tilecache_status tilecache_stats_get_json(const struct tilecache_cache *cache,
                                               struct tilecache_bytes *out);

/* ==== CPUs =======================================================================================
 *
 * With $OMP_PROC_BIND, OpenMP binds the main thread to one CPU, and each thread that it starts
 * inherits that. The library's own threads still use all the job's CPUs. These functions let your
 * reading threads do the same.
 */

/** Returns the number of CPUs that this process may use, within its cgroup's quota. */
size_t tilecache_cpus_count(void);

/** Lets the calling thread run on all of this process's CPUs. */
void tilecache_thread_unbind(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TILECACHE_H */

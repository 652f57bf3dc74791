/* libtilecache. Generated from the ffi crate by cbindgen: do not edit.
 *
 * These rules hold for every call, unless it says otherwise.
 *
 * Errors     A call returns a status, and writes its outputs only on success; pixel buffers are
 *            unspecified after a failure. tilecache_error_get() gives the message. A NULL where a
 *            pointer is needed is an error, not a crash.
 * Ownership  Pointers that you pass are borrowed for the call alone. An object that a call makes
 *            is yours, until you pass it to its close or free function, which accepts NULL.
 * Threads    Any thread may make any call, on the same objects at the same time. Only closing an
 *            object must wait until no other call is using it.
 * Fork       Objects keep working in a forked child, which connects afresh on first use.
 */

#ifndef TILECACHE_H
#define TILECACHE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/**
 * A flag of tilecache_cache_connect(): fail if no daemon listens, rather than start one.
 */
#define TILECACHE_NO_AUTOSTART 1

/**
 * A flag of tilecache_cache_connect(): keep tilecache_cache_get_warning() off standard error.
 */
#define TILECACHE_QUIET 2

/**
 * How a call ended.
 */
typedef enum tilecache_status {
  /**
   * It succeeded.
   */
  TILECACHE_OK = 0,
  /**
   * A bad level, size or setting, a NULL, or a buffer that is too small.
   */
  TILECACHE_ERROR_INVALID_ARGUMENT = 1,
  /**
   * There is no such file, property or associated image.
   */
  TILECACHE_ERROR_NOT_FOUND = 2,
  /**
   * The file is no image that tilecache reads, or it is past a limit.
   */
  TILECACHE_ERROR_UNSUPPORTED = 3,
  /**
   * The file is cut short or corrupt.
   */
  TILECACHE_ERROR_DAMAGED = 4,
  /**
   * The file changed after it was opened.
   */
  TILECACHE_ERROR_CHANGED = 5,
  /**
   * The operating system or a server refused something, or is down: see tilecache_error_is_outage().
   */
  TILECACHE_ERROR_IO = 6,
  /**
   * Nothing arrived within the timeout.
   */
  TILECACHE_ERROR_TIMEOUT = 7,
  /**
   * The thread's interrupt check ended a wait.
   */
  TILECACHE_ERROR_INTERRUPTED = 8,
  /**
   * The daemon cannot be reached, refused this client or kept dying.
   */
  TILECACHE_ERROR_DAEMON = 9,
  /**
   * A bug in tilecache.
   */
  TILECACHE_ERROR_INTERNAL = 10,
} tilecache_status;

/**
 * The type of a sample, in this machine's byte order.
 */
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

/**
 * Batches in order, while threads of its own read the next ones. One thread may use it at a time.
 */
typedef struct tilecache_batches tilecache_batches;

/**
 * Patches, grouped into blocks of their slides, to be shuffled so that each chunk is decoded about
 * once. One thread may use it at a time.
 */
typedef struct tilecache_blocks tilecache_blocks;

/**
 * A client of a daemon, or of a cache inside this process.
 */
typedef struct tilecache_cache tilecache_cache;

/**
 * An open slide or volume. It holds no descriptor, and works with any cache.
 */
typedef struct tilecache_image tilecache_image;

/**
 * A whole tile, pinned in the arena. It is a copy once half the arena is pinned.
 */
typedef struct tilecache_view tilecache_view;

/**
 * A place in a slide or a volume. Leave the fields that you do not need zero.
 */
typedef struct tilecache_patch {
  /**
   * The slide or volume.
   */
  const struct tilecache_image *image;
  /**
   * A slide's (x, y, 0) in level-0 pixels, or a volume's (i, j, k).
   */
  int64_t location[3];
  /**
   * A slide's level.
   */
  uint32_t level;
  /**
   * A slide's Z or T plane, or a volume's channel with the option "one_channel".
   */
  uint32_t plane;
  /**
   * If not zero, the micrometres per pixel to resize to, in place of `level`.
   */
  double mpp;
} tilecache_patch;

/**
 * What the patches of a batch have in common. Leave the fields that you do not need zero.
 */
typedef struct tilecache_read_options {
  /**
   * A slide's (width, height, 0 or 1), or a volume's extent along (i, j, k).
   */
  uint32_t size[3];
  /**
   * Write a slide's patches as (channels, height, width).
   */
  bool channels_first;
  /**
   * Fill the patches that a file's error spoils, rather than fail. The read must take statuses.
   */
  bool fill_errors;
  /**
   * The value outside the image: one number, or one for each channel. With none, white for 8-bit
   * RGB and zero for all else.
   */
  const double *fill;
  /**
   * The number of values in `fill`.
   */
  size_t fill_count;
} tilecache_read_options;

/**
 * An option of a call. One that the library does not know is an error.
 */
typedef struct tilecache_option {
  /**
   * Its name.
   */
  const char *name;
  /**
   * Its value, as text.
   */
  const char *value;
} tilecache_option;

/**
 * Bytes that a call made. They are yours: pass them to tilecache_bytes_free(). A zero byte follows
 * them, so text can be used as a C string.
 */
typedef struct tilecache_bytes {
  /**
   * The bytes.
   */
  uint8_t *data;
  /**
   * How many there are, without the zero.
   */
  size_t size;
} tilecache_bytes;

/**
 * The daemon's main counters. tilecache_stats_get_json() has all of them.
 */
typedef struct tilecache_stats {
  /**
   * Tile lookups that the arena answered.
   */
  uint64_t hits;
  /**
   * Tile lookups that waited for the daemon.
   */
  uint64_t misses;
  /**
   * Patches read.
   */
  uint64_t patches;
  /**
   * Tiles written to the arena.
   */
  uint64_t tiles_decoded;
  /**
   * Tiles dropped to make room.
   */
  uint64_t evictions;
  /**
   * Decodes and opens that failed.
   */
  uint64_t errors;
  /**
   * Pins held now.
   */
  uint64_t pinned;
  /**
   * Clients connected now.
   */
  uint64_t clients;
} tilecache_stats;

/**
 * What an image holds.
 */
typedef struct tilecache_image_info {
  /**
   * A slide's (width, height, 1) at level 0, or a volume's extent along (i, j, k).
   */
  uint32_t size[3];
  /**
   * The number of channels.
   */
  uint32_t channels;
  /**
   * The number of levels.
   */
  uint32_t levels;
  /**
   * The number of a slide's Z and T planes.
   */
  uint32_t planes;
  /**
   * The type of each sample.
   */
  enum tilecache_sample_type sample_type;
  /**
   * Whether it is a volume rather than a slide.
   */
  bool is_volume;
  /**
   * Micrometres per level-0 pixel in x and y, or zeros.
   */
  double mpp[2];
  /**
   * A volume's map from (i, j, k, 1) to the world, by rows; else zeros.
   */
  double affine[4][4];
  /**
   * The format's name, such as "aperio", as a C string.
   */
  char format[32];
} tilecache_image_info;

/**
 * An image's place among those of its file.
 */
typedef struct tilecache_image_numbers {
  /**
   * Its own number.
   */
  uint32_t own;
  /**
   * How many the file has.
   */
  uint32_t count;
  /**
   * The first of those with the most pixels.
   */
  uint32_t largest;
} tilecache_image_numbers;

/**
 * One level of a slide.
 */
typedef struct tilecache_level_info {
  /**
   * The width in pixels.
   */
  uint32_t width;
  /**
   * The height in pixels.
   */
  uint32_t height;
  /**
   * The width of the tiles that views show.
   */
  uint32_t tile_width;
  /**
   * Their height.
   */
  uint32_t tile_height;
  /**
   * Level-0 pixels per pixel of this level.
   */
  double downsample;
} tilecache_level_info;

/**
 * A closed line. Where it crosses itself, all that it winds around is inside.
 */
typedef struct tilecache_ring {
  /**
   * Its `count` corners, each a level-0 x and y.
   */
  const double *points;
  /**
   * The number of corners.
   */
  size_t count;
  /**
   * The value of the pixels whose middles are inside.
   */
  int32_t label;
  /**
   * Rings that follow each other with the same number are one shape.
   */
  uint32_t shape;
  /**
   * A hole is cut out of its shape's other rings, but for those within its bounds: the islands.
   */
  bool is_hole;
} tilecache_ring;

/**
 * The label of one class of annotations.
 */
typedef struct tilecache_class {
  /**
   * NULL stands for the shapes with no class.
   */
  const char *name;
  /**
   * The value of its pixels.
   */
  int32_t label;
  /**
   * If true, its shapes are not drawn.
   */
  bool is_left_out;
} tilecache_class;

/**
 * A label, macro or thumbnail image.
 */
typedef struct tilecache_associated {
  /**
   * Rows of interleaved samples. Free them with tilecache_bytes_free().
   */
  struct tilecache_bytes pixels;
  /**
   * The width in pixels.
   */
  uint32_t width;
  /**
   * The height in pixels.
   */
  uint32_t height;
  /**
   * Samples per pixel.
   */
  uint32_t channels;
  /**
   * The type of each sample.
   */
  enum tilecache_sample_type sample_type;
} tilecache_associated;

/**
 * Where a slide has tissue: a picture of one bit a pixel that spans it.
 */
typedef struct tilecache_tissue {
  /**
   * Each row is whole bytes, and starts at the lowest bit of its first.
   */
  const uint8_t *bits;
  /**
   * The width in pixels.
   */
  uint32_t width;
  /**
   * The height in pixels.
   */
  uint32_t height;
} tilecache_tissue;

/**
 * The patches that are to be placed on a slide. Leave the fields that you do not need zero.
 */
typedef struct tilecache_placing {
  /**
   * Their width and height.
   */
  uint32_t size[2];
  /**
   * Their level.
   */
  uint32_t level;
  /**
   * If not zero, their micrometres per pixel, in place of `level`.
   */
  double mpp;
  /**
   * If not NULL, they keep to it.
   */
  const struct tilecache_tissue *tissue;
  /**
   * The share of a patch that must be tissue.
   */
  double min_tissue;
  /**
   * The further options of tilecache_batch_read_with() that they will be read with.
   */
  const struct tilecache_option *more;
  /**
   * The number of those.
   */
  size_t more_count;
} tilecache_placing;

/**
 * The pixels that a patch is made of.
 */
typedef struct tilecache_stored {
  /**
   * Level-0 pixels across each of their level's.
   */
  double downsample;
  /**
   * Their level.
   */
  uint32_t level;
  /**
   * Whether the codec halves that level's resolution.
   */
  bool is_halved;
  /**
   * Whether the tolerance chose them, so that they are not resized.
   */
  bool is_tolerated;
} tilecache_stored;

/**
 * A picture that a call made.
 */
typedef struct tilecache_picture {
  /**
   * Its rows. Free them when done.
   */
  struct tilecache_bytes pixels;
  /**
   * The width in pixels.
   */
  uint32_t width;
  /**
   * The height in pixels.
   */
  uint32_t height;
} tilecache_picture;

/**
 * A view's pixels.
 */
typedef struct tilecache_view_info {
  /**
   * (height, width, channels), read-only, until the view is closed.
   */
  const void *data;
  /**
   * The number of bytes.
   */
  size_t size;
  /**
   * The width, which is less than a tile's at the level's edge.
   */
  uint32_t width;
  /**
   * The height.
   */
  uint32_t height;
  /**
   * Whether the pixels are the arena's, not a copy.
   */
  bool is_pinned;
} tilecache_view_info;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Reads `count` patches into your buffer, one after the other; their misses are decoded together.
 * `statuses` is NULL, or gets `count` statuses; tilecache_error_get_patch() has their messages.
 */
enum tilecache_status tilecache_batch_read(const struct tilecache_cache *cache,
                                           const struct tilecache_patch *patches,
                                           size_t count,
                                           const struct tilecache_read_options *options,
                                           void *buffer,
                                           size_t buffer_size,
                                           enum tilecache_status *statuses);

/**
 * The same, with `more_count` further options.
 *
 * - "mpp_tolerance": a share, such as "0.05". A level whose mpp is that near to a patch's is read
 *   as it is stored.
 * - "resample": "bilinear", or "fast", which lets JPEG and JPEG 2000 be decoded at half the
 *   resolution. The pixels then differ by a few grey levels.
 * - "in_blocks": "true" for patches in the order of dense tilecache_blocks.
 * - "one_channel": "true" to get, of a volume, only the channel that a patch's `plane` names.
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
 * Has patches decoded behind all demand, and returns at once. It takes them in order until their
 * tiles would fill half the arena. `taken` is NULL, or gets how many that is.
 */
enum tilecache_status tilecache_batch_prefetch(const struct tilecache_cache *cache,
                                               const struct tilecache_patch *patches,
                                               size_t count,
                                               const struct tilecache_read_options *options,
                                               size_t *taken);

/**
 * The same, with the further options of tilecache_batch_read_with().
 */
enum tilecache_status tilecache_batch_prefetch_with(const struct tilecache_cache *cache,
                                                    const struct tilecache_patch *patches,
                                                    size_t count,
                                                    const struct tilecache_read_options *options,
                                                    const struct tilecache_option *more,
                                                    size_t more_count,
                                                    size_t *taken);

/**
 * Starts to read `count` patches in batches of `batch_size`. It copies what it needs of its
 * arguments. Close it when done.
 */
enum tilecache_status tilecache_batches_start(const struct tilecache_cache *cache,
                                              const struct tilecache_patch *patches,
                                              size_t count,
                                              const struct tilecache_read_options *options,
                                              size_t batch_size,
                                              struct tilecache_batches **out);

/**
 * The same, with the further options of tilecache_batch_read_with().
 */
enum tilecache_status tilecache_batches_start_with(const struct tilecache_cache *cache,
                                                   const struct tilecache_patch *patches,
                                                   size_t count,
                                                   const struct tilecache_read_options *options,
                                                   const struct tilecache_option *more,
                                                   size_t more_count,
                                                   size_t batch_size,
                                                   struct tilecache_batches **out);

/**
 * The same, in `batch_count` batches of these `sizes`, which add up to `count`.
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
 * Copies the next batch into your buffer. `count` gets its number of patches: zero at the end.
 * `statuses` is NULL, or has room for a batch. After an error the same batch is next again.
 */
enum tilecache_status tilecache_batches_next(struct tilecache_batches *batches,
                                             void *buffer,
                                             size_t buffer_size,
                                             enum tilecache_status *statuses,
                                             size_t *count);

/**
 * Gives the number of patches that the next buffer to be lent takes: zero if the iterator has
 * enough for now, or if all batches have one.
 */
enum tilecache_status tilecache_batches_get_wanted(const struct tilecache_batches *batches,
                                                   size_t *count);

/**
 * Has the first batch that lacks a buffer written straight into yours, and returns at once. Do not
 * touch or free the buffer until tilecache_batches_take_back() has given it back, or the iterator
 * is closed. These calls take the place of tilecache_batches_next(), and save its copy.
 * A forked child may go on only if the buffers are private memory, of which it has its own copy.
 */
enum tilecache_status tilecache_batches_lend(struct tilecache_batches *batches,
                                             void *buffer,
                                             size_t buffer_size);

/**
 * Waits until the oldest lent buffer has its batch. It is then yours, and never written again.
 * `statuses` and `count` are those of tilecache_batches_next(). After an error it stays lent.
 */
enum tilecache_status tilecache_batches_take_back(struct tilecache_batches *batches,
                                                  enum tilecache_status *statuses,
                                                  size_t *count);

/**
 * Closes an iterator: cancels its look-ahead, and waits for its threads to let go of lent buffers.
 */
void tilecache_batches_close(struct tilecache_batches *batches);

/**
 * Makes one that has no patches. Close it when done.
 */
enum tilecache_status tilecache_blocks_create(struct tilecache_blocks **out);

/**
 * Adds `count` patches, with the options that they will be read with. They are numbered from 0 as
 * they come, over all calls.
 */
enum tilecache_status tilecache_blocks_add(struct tilecache_blocks *blocks,
                                           const struct tilecache_patch *patches,
                                           size_t count,
                                           const struct tilecache_read_options *options,
                                           const struct tilecache_option *more,
                                           size_t more_count);

/**
 * Writes the numbers of all patches to `order`, which has room for `capacity`. The blocks that are
 * under way at any time take `window` bytes of the arena: three quarters of your share is a good
 * choice. If `is_dense` gets true, read the patches with the option "in_blocks".
 */
enum tilecache_status tilecache_blocks_shuffle(const struct tilecache_blocks *blocks,
                                               uint64_t seed,
                                               uint64_t window,
                                               uint32_t *order,
                                               size_t capacity,
                                               bool *is_dense);

/**
 * Frees it.
 */
void tilecache_blocks_close(struct tilecache_blocks *blocks);

/**
 * Frees the bytes and empties the struct, so that a second call does nothing.
 */
void tilecache_bytes_free(struct tilecache_bytes *bytes);

/**
 * The library's version. The string is static.
 */
const char *tilecache_version_get(void);

/**
 * Reads a size such as "4GiB", "4G" or "512 mb", in bytes.
 */
enum tilecache_status tilecache_size_parse(const char *size, uint64_t *out);

/**
 * Connects to the daemon on `socket`, and starts it if nobody listens. NULL means TILECACHE_SOCKET
 * or the default. `timeout` is how many seconds a call may wait without progress; zero means
 * TILECACHE_TIMEOUT or 60. `flags` is any of TILECACHE_NO_AUTOSTART and TILECACHE_QUIET. Close the
 * cache when done.
 */
enum tilecache_status tilecache_cache_connect(const char *socket,
                                              double timeout,
                                              uint32_t flags,
                                              struct tilecache_cache **out);

/**
 * Starts a cache of `memory` bytes on threads of this process. Zero means the default, for
 * `threads` too. Forked children can use it, and so can others through its socket, until this
 * process closes it.
 */
enum tilecache_status tilecache_cache_start(uint64_t memory,
                                            uint32_t threads,
                                            struct tilecache_cache **out);

/**
 * The cache's socket, as tilecache_cache_connect() takes it. Free the bytes.
 */
enum tilecache_status tilecache_cache_get_socket(const struct tilecache_cache *cache,
                                                 struct tilecache_bytes *out);

/**
 * Empty, unless the daemon that was found has another budget or number of threads than
 * TILECACHE_MEMORY, TILECACHE_FILE_MEMORY and TILECACHE_THREADS ask for. Free the bytes.
 */
enum tilecache_status tilecache_cache_get_warning(const struct tilecache_cache *cache,
                                                  struct tilecache_bytes *out);

/**
 * Disconnects, and stops a cache that this process started; a forked child leaves it running.
 * Images and views stay valid.
 */
void tilecache_cache_close(struct tilecache_cache *cache);

/**
 * Fills in the daemon's main counters.
 */
enum tilecache_status tilecache_stats_get(const struct tilecache_cache *cache,
                                          struct tilecache_stats *out);

/**
 * All of the daemon's counters, as a JSON object. Free the bytes.
 */
enum tilecache_status tilecache_stats_get_json(const struct tilecache_cache *cache,
                                               struct tilecache_bytes *out);

/**
 * The message of this thread's last failed call, in UTF-8. It is the library's, and lasts until
 * the thread's next call.
 */
const char *tilecache_error_get(void);

/**
 * Why patch or file `index` failed in this thread's last call that took statuses, or "". It is the
 * library's, and lasts until the thread's next call.
 */
const char *tilecache_error_get_patch(size_t index);

/**
 * Whether this thread's last failed call met an outage: a server or a file system is down, or the
 * credentials or settings for it do not work. That says nothing of the file, so do not skip it.
 */
bool tilecache_error_is_outage(void);

/**
 * The same for file `index` of this thread's last call that took statuses.
 */
bool tilecache_error_is_patch_outage(size_t index);

/**
 * Sets a function that this thread's waits call about every 50 ms, or none if it is NULL. If it
 * returns true, the waiting call fails with TILECACHE_ERROR_INTERRUPTED. The function and `context`
 * must last until they are replaced. A forked child keeps them.
 */
void tilecache_interrupt_set(bool (*check)(void *context), void *context);

/**
 * Gives the sorted paths of the slides in a folder and below it, or of those that match a glob.
 * A bucket's prefix is a folder. Each path ends in a zero byte. A DICOM series or an MRXS counts
 * once, an unfinished download counts too, and another slide's mask does not. Free them when done.
 */
enum tilecache_status tilecache_slides_find(const char *place, struct tilecache_bytes *out);

/**
 * Like tilecache_slides_find(), but it gives files of every kind.
 */
enum tilecache_status tilecache_files_find(const char *place, struct tilecache_bytes *out);

/**
 * Tells whether a path or URL is a folder or a glob, and not the name of one file.
 */
enum tilecache_status tilecache_is_listing(const char *place, bool *out);

/**
 * Gives all the bytes of a path or URL, such as those of annotations. Free them when done.
 */
enum tilecache_status tilecache_file_read(const char *path, struct tilecache_bytes *out);

/**
 * Makes a new image that has `mpp` in place of what the file says. Close both.
 */
enum tilecache_status tilecache_image_override_mpp(const struct tilecache_image *image,
                                                   double mpp,
                                                   struct tilecache_image **out);

/**
 * Makes a new image that reads `mask` at the locations, levels and mpp of `slide`, at any
 * resolution of its own, without interpolation. The mask must have the proportions of the slide or
 * of its scanned area. Close all three, in any order.
 */
enum tilecache_status tilecache_image_pair_mask(const struct tilecache_image *mask,
                                                const struct tilecache_image *slide,
                                                struct tilecache_image **out);

/**
 * Describes an image.
 */
enum tilecache_status tilecache_image_get_info(const struct tilecache_image *image,
                                               struct tilecache_image_info *out);

/**
 * Tells which of its file's images this is, and how many there are.
 */
enum tilecache_status tilecache_image_get_numbers(const struct tilecache_image *image,
                                                  struct tilecache_image_numbers *out);

/**
 * Gives what the user should know of a file that opened, a line each, or no text: damage that may
 * have cost it a level or its mpp, or annotations that may be misplaced. Free the bytes.
 */
enum tilecache_status tilecache_image_get_warnings(const struct tilecache_image *image,
                                                   struct tilecache_bytes *out);

/**
 * Describes one level of a slide. A mask has its slide's levels, and the tiles of its own file.
 */
enum tilecache_status tilecache_image_get_level(const struct tilecache_image *image,
                                                uint32_t level,
                                                struct tilecache_level_info *out);

/**
 * The number of bytes in one patch of this size. A slide's `depth` is 1.
 */
enum tilecache_status tilecache_image_get_patch_size(const struct tilecache_image *image,
                                                     uint32_t width,
                                                     uint32_t height,
                                                     uint32_t depth,
                                                     size_t *out);

/**
 * Saves an image's handle, for another process or host. Free the bytes.
 */
enum tilecache_status tilecache_image_save(const struct tilecache_image *image,
                                           struct tilecache_bytes *out);

/**
 * Restores a saved handle, without touching the file. Close the image when done.
 */
enum tilecache_status tilecache_image_restore(const uint8_t *data,
                                              size_t size,
                                              struct tilecache_image **out);

/**
 * Tells whether an image's levels are final. They are not in a handle that another release saved,
 * until its first read or tilecache_image_bind().
 */
enum tilecache_status tilecache_image_is_bound(const struct tilecache_image *image, bool *out);

/**
 * Gives a handle that another release saved the levels of this release, which may correct them.
 */
enum tilecache_status tilecache_image_bind(const struct tilecache_cache *cache,
                                           const struct tilecache_image *image);

/**
 * Closes an image. Views and batch iterators of it stay valid.
 */
void tilecache_image_close(struct tilecache_image *image);

/**
 * Makes a label mask of `slide` that is drawn from `count` rings, patch by patch. Later ones cover
 * earlier ones. Its samples are uint8 if all labels fit, and else int32. Errors call it `name`.
 * Close it when done.
 */
enum tilecache_status tilecache_mask_from_rings(const struct tilecache_image *slide,
                                                const char *name,
                                                const struct tilecache_ring *rings,
                                                size_t count,
                                                struct tilecache_image **out);

/**
 * Makes a label mask of `slide` from a picture: `size` bytes of (height, width, channels) samples,
 * of a tilecache_sample_type. It is placed as by tilecache_image_pair_mask(), and keeps only the
 * runs of equal pixels. Errors call it `name`. Close it when done.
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
 * Like tilecache_mask_from_pixels(), from a PNG file at a path or URL. A palette gives its indexes,
 * and opacity is dropped.
 */
enum tilecache_status tilecache_mask_from_png(const struct tilecache_image *slide,
                                              const char *path,
                                              struct tilecache_image **out);

/**
 * Makes a label mask of `slide` from annotations at a path or URL: those of QuPath, HistomicsTK,
 * ASAP, Aperio, HALO or Hamamatsu. Smaller shapes cover larger ones. The `count` classes must cover
 * all in the file; if `classes` is NULL, every shape is 1. `offset` is NULL, or the level-0 x and y
 * to add in place of the corner of the scanned area. See tilecache_image_get_warnings(), and close
 * the mask when done.
 */
enum tilecache_status tilecache_mask_from_annotations(const struct tilecache_cache *cache,
                                                      const struct tilecache_image *slide,
                                                      const char *path,
                                                      const struct tilecache_class *classes,
                                                      size_t count,
                                                      const double *offset,
                                                      struct tilecache_image **out);

/**
 * Makes a new mask with one channel from an RGB one whose pixels are all grey or pure red, or else
 * gives NULL. A TIFF is judged by a sample, and a coloured pixel then fails the read that meets it.
 */
enum tilecache_status tilecache_mask_merge_channels(const struct tilecache_cache *cache,
                                                    const struct tilecache_image *mask,
                                                    struct tilecache_image **out);

/**
 * Makes a new mask with another tilecache_sample_type from one that was made of a picture. Gives
 * NULL for any other mask, or if a value would change.
 */
enum tilecache_status tilecache_mask_convert(const struct tilecache_image *mask,
                                             uint32_t sample_type,
                                             struct tilecache_image **out);

/**
 * A JSON object with an image's "properties", and the names of its "associated" images. Free the bytes.
 */
enum tilecache_status tilecache_metadata_get_json(const struct tilecache_cache *cache,
                                                  const struct tilecache_image *image,
                                                  struct tilecache_bytes *out);

/**
 * The text of one property, such as "openslide.objective-power". Free the bytes.
 */
enum tilecache_status tilecache_property_get(const struct tilecache_cache *cache,
                                             const struct tilecache_image *image,
                                             const char *name,
                                             struct tilecache_bytes *out);

/**
 * An image's ICC profile: no bytes if it has none. Free them either way.
 */
enum tilecache_status tilecache_icc_profile_read(const struct tilecache_cache *cache,
                                                 const struct tilecache_image *image,
                                                 struct tilecache_bytes *out);

/**
 * Decodes the associated image of that name. Free its pixels.
 */
enum tilecache_status tilecache_associated_read(const struct tilecache_cache *cache,
                                                const struct tilecache_image *image,
                                                const char *name,
                                                struct tilecache_associated *out);

/**
 * Opens a slide or a volume: the first image, if the file has several. Close it when done.
 */
enum tilecache_status tilecache_image_open(const struct tilecache_cache *cache,
                                           const char *path,
                                           struct tilecache_image **out);

/**
 * Opens a slide or a volume with `count` options. Close the image when done.
 *
 * - "image": its number, in a file that holds several.
 * - "as_openslide": "true" takes the levels that OpenSlide would. A file that is no slide at all,
 *   such as a TIFF in strips, is then TILECACHE_ERROR_NOT_FOUND.
 * - "srgb": "true" converts a slide's pixels to sRGB by its ICC profile, if it has one.
 */
enum tilecache_status tilecache_image_open_with(const struct tilecache_cache *cache,
                                                const char *path,
                                                const struct tilecache_option *options,
                                                size_t count,
                                                struct tilecache_image **out);

/**
 * Opens `count` files at once, with the options of tilecache_image_open_with(). On slow storage
 * that is many times quicker. `out` gets `count` images, to be closed when done, and `statuses` as
 * many statuses. Where a file cannot be opened, its image is NULL and tilecache_error_get_patch()
 * has the message. The call itself fails only for a bad argument, or if no answer comes.
 */
enum tilecache_status tilecache_image_open_many(const struct tilecache_cache *cache,
                                                const char *const *paths,
                                                size_t count,
                                                const struct tilecache_option *options,
                                                size_t option_count,
                                                struct tilecache_image **out,
                                                enum tilecache_status *statuses);

/**
 * Gives the level-0 (x, y) of a grid as pairs of int64_t, row by row, a stride of the patches'
 * pixels apart. `edges` adds those that reach past the right and the bottom edge. Free them.
 */
enum tilecache_status tilecache_places_get_grid(const struct tilecache_image *slide,
                                                const struct tilecache_placing *placing,
                                                uint32_t stride_x,
                                                uint32_t stride_y,
                                                bool edges,
                                                struct tilecache_bytes *out);

/**
 * Gives random level-0 (x, y) as pairs of int64_t, wholly on the slide and with their middles in
 * the tissue. They come in `blocks`, each of `side` x `side` places within a square of so many
 * patches. There are none if no patch has enough tissue. Free them.
 */
enum tilecache_status tilecache_places_get_random(const struct tilecache_image *slide,
                                                  const struct tilecache_placing *placing,
                                                  uint64_t seed,
                                                  size_t blocks,
                                                  uint32_t side,
                                                  struct tilecache_bytes *out);

/**
 * Reads a region of a slide into your buffer, as (height, width, channels). `x` and `y` are level-0
 * pixels and may lie outside; `width` and `height` are the level's pixels.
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
 * Reads a region into your buffer as OpenSlide paints it, but as plain RGBA bytes: transparent
 * where there is no image, and interpolated where the location falls between the level's pixels.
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
 * Reads a box of a volume into your buffer, as (channels, i, j, k). It may reach outside.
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

/**
 * Tells which pixels a patch of `width` x `height` at `mpp` is made of, with the further options of
 * tilecache_batch_read_with().
 */
enum tilecache_status tilecache_image_get_stored(const struct tilecache_image *image,
                                                 double mpp,
                                                 uint32_t width,
                                                 uint32_t height,
                                                 const struct tilecache_option *more,
                                                 size_t more_count,
                                                 struct tilecache_stored *out);

/**
 * Gives a sentence for the user if a tolerance of 5% would save most of the work of such a read,
 * and else no text. Free it when done.
 */
enum tilecache_status tilecache_image_get_advice(const struct tilecache_image *image,
                                                 double mpp,
                                                 uint32_t width,
                                                 uint32_t height,
                                                 struct tilecache_bytes *out);

/**
 * Finds a slide's tissue by its colour, on a thumbnail that fits `width` x `height`. `out`
 * gets the bits and the size of a tilecache_tissue. A part that cannot be read counts as glass:
 * `damage` gets why, or else no text. Free both.
 */
enum tilecache_status tilecache_tissue_find(const struct tilecache_cache *cache,
                                            const struct tilecache_image *slide,
                                            uint32_t width,
                                            uint32_t height,
                                            struct tilecache_bytes *damage,
                                            struct tilecache_picture *out);

/**
 * Like tilecache_tissue_find(), with `count` options. Those that are left out are automatic.
 *
 * - "keep_ink": "true" counts pen ink as tissue.
 * - "min_area": smaller pieces are dropped, in square micrometres.
 * - "max_hole": holes up to this many square micrometres are filled.
 * - "threshold": tissue has more grey levels of colour than this, from 0 to 255.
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
 * Gives the bits and the size of a tilecache_tissue that is set where a label mask is not zero. A
 * mask of a picture keeps its resolution, and any other is shrunk to fit `width` x `height`. Free
 * the bits.
 */
enum tilecache_status tilecache_tissue_from_mask(const struct tilecache_cache *cache,
                                                 const struct tilecache_image *mask,
                                                 uint32_t width,
                                                 uint32_t height,
                                                 struct tilecache_picture *out);

/**
 * Draws a slide's thumbnail with the outlines of its `tissue` and of `count` patches, and beside it
 * some of those, as 8-bit RGB. A label `mask` tints both. `tissue` and `mask` may be NULL.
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
 * Views the tile in a column and row of a slide's level. Close the view when done. Its pixels never
 * change. A forked child has a copy of them, at the same address.
 */
enum tilecache_status tilecache_view_open(const struct tilecache_cache *cache,
                                          const struct tilecache_image *image,
                                          uint32_t level,
                                          uint32_t column,
                                          uint32_t row,
                                          uint32_t plane,
                                          struct tilecache_view **out);

/**
 * Gives a view's pixels. They stay the view's.
 */
enum tilecache_status tilecache_view_get_info(const struct tilecache_view *view,
                                              struct tilecache_view_info *out);

/**
 * Closes a view, and unpins its tile.
 */
void tilecache_view_close(struct tilecache_view *view);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TILECACHE_H */

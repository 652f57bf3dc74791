/* The header of the last release, without its comments. */
#ifndef TILECACHE_H
#define TILECACHE_H
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#define TILECACHE_NO_AUTOSTART 1
typedef enum tilecache_status {
  TILECACHE_OK = 0,
  TILECACHE_ERROR_INVALID_ARGUMENT = 1,
  TILECACHE_ERROR_NOT_FOUND = 2,
  TILECACHE_ERROR_UNSUPPORTED = 3,
  TILECACHE_ERROR_DAMAGED = 4,
  TILECACHE_ERROR_CHANGED = 5,
  TILECACHE_ERROR_IO = 6,
  TILECACHE_ERROR_TIMEOUT = 7,
  TILECACHE_ERROR_INTERRUPTED = 8,
  TILECACHE_ERROR_DAEMON = 9,
  TILECACHE_ERROR_INTERNAL = 10,
} tilecache_status;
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
typedef struct tilecache_batches tilecache_batches;
typedef struct tilecache_cache tilecache_cache;
typedef struct tilecache_image tilecache_image;
typedef struct tilecache_view tilecache_view;
typedef struct tilecache_patch {
  const struct tilecache_image *image;
  int64_t location[3];
  uint32_t level;
  uint32_t plane;
  double mpp;
} tilecache_patch;
typedef struct tilecache_read_options {
  uint32_t size[3];
  bool channels_first;
  bool fill_errors;
  const double *fill;
  size_t fill_count;
} tilecache_read_options;
typedef struct tilecache_bytes {
  uint8_t *data;
  size_t size;
} tilecache_bytes;
typedef struct tilecache_stats {
  uint64_t hits;
  uint64_t misses;
  uint64_t patches;
  uint64_t tiles_decoded;
  uint64_t evictions;
  uint64_t errors;
  uint64_t pinned;
  uint64_t clients;
} tilecache_stats;
typedef struct tilecache_image_info {
  uint32_t size[3];
  uint32_t channels;
  uint32_t levels;
  uint32_t planes;
  enum tilecache_sample_type sample_type;
  bool is_volume;
  double mpp[2];
  double affine[4][4];
  char format[32];
} tilecache_image_info;
typedef struct tilecache_level_info {
  uint32_t width;
  uint32_t height;
  uint32_t tile_width;
  uint32_t tile_height;
  double downsample;
} tilecache_level_info;
typedef struct tilecache_associated {
  struct tilecache_bytes pixels;
  uint32_t width;
  uint32_t height;
  uint32_t channels;
  enum tilecache_sample_type sample_type;
} tilecache_associated;
typedef struct tilecache_view_info {
  const void *data;
  size_t size;
  uint32_t width;
  uint32_t height;
  bool is_pinned;
} tilecache_view_info;
#ifdef __cplusplus
extern "C" {
#endif // __cplusplus
enum tilecache_status tilecache_batch_read(const struct tilecache_cache *cache,
                                           const struct tilecache_patch *patches,
                                           size_t count,
                                           const struct tilecache_read_options *options,
                                           void *buffer,
                                           size_t buffer_size,
                                           enum tilecache_status *statuses);
enum tilecache_status tilecache_batch_prefetch(const struct tilecache_cache *cache,
                                               const struct tilecache_patch *patches,
                                               size_t count,
                                               const struct tilecache_read_options *options,
                                               size_t *taken);
enum tilecache_status tilecache_batches_start(const struct tilecache_cache *cache,
                                              const struct tilecache_patch *patches,
                                              size_t count,
                                              const struct tilecache_read_options *options,
                                              size_t batch_size,
                                              struct tilecache_batches **out);
enum tilecache_status tilecache_batches_next(struct tilecache_batches *batches,
                                             void *buffer,
                                             size_t buffer_size,
                                             enum tilecache_status *statuses,
                                             size_t *count);
void tilecache_batches_close(struct tilecache_batches *batches);
void tilecache_bytes_free(struct tilecache_bytes *bytes);
const char *tilecache_version_get(void);
enum tilecache_status tilecache_size_parse(const char *size, uint64_t *out);
enum tilecache_status tilecache_cache_connect(const char *socket,
                                              double timeout,
                                              uint32_t flags,
                                              struct tilecache_cache **out);
enum tilecache_status tilecache_cache_start(uint64_t memory,
                                            uint32_t threads,
                                            struct tilecache_cache **out);
enum tilecache_status tilecache_cache_get_socket(const struct tilecache_cache *cache,
                                                 struct tilecache_bytes *out);
void tilecache_cache_close(struct tilecache_cache *cache);
enum tilecache_status tilecache_stats_get(const struct tilecache_cache *cache,
                                          struct tilecache_stats *out);
enum tilecache_status tilecache_stats_get_json(const struct tilecache_cache *cache,
                                               struct tilecache_bytes *out);
const char *tilecache_error_get(void);
const char *tilecache_error_get_patch(size_t index);
void tilecache_interrupt_set(bool (*check)(void *context), void *context);
enum tilecache_status tilecache_image_open(const struct tilecache_cache *cache,
                                           const char *path,
                                           struct tilecache_image **out);
enum tilecache_status tilecache_image_override_mpp(const struct tilecache_image *image,
                                                   double mpp,
                                                   struct tilecache_image **out);
enum tilecache_status tilecache_image_pair_mask(const struct tilecache_image *mask,
                                                const struct tilecache_image *slide,
                                                struct tilecache_image **out);
enum tilecache_status tilecache_image_get_info(const struct tilecache_image *image,
                                               struct tilecache_image_info *out);
enum tilecache_status tilecache_image_get_level(const struct tilecache_image *image,
                                                uint32_t level,
                                                struct tilecache_level_info *out);
enum tilecache_status tilecache_image_get_patch_size(const struct tilecache_image *image,
                                                     uint32_t width,
                                                     uint32_t height,
                                                     uint32_t depth,
                                                     size_t *out);
enum tilecache_status tilecache_image_save(const struct tilecache_image *image,
                                           struct tilecache_bytes *out);
enum tilecache_status tilecache_image_restore(const uint8_t *data,
                                              size_t size,
                                              struct tilecache_image **out);
void tilecache_image_close(struct tilecache_image *image);
enum tilecache_status tilecache_metadata_get_json(const struct tilecache_cache *cache,
                                                  const struct tilecache_image *image,
                                                  struct tilecache_bytes *out);
enum tilecache_status tilecache_property_get(const struct tilecache_cache *cache,
                                             const struct tilecache_image *image,
                                             const char *name,
                                             struct tilecache_bytes *out);
enum tilecache_status tilecache_icc_profile_read(const struct tilecache_cache *cache,
                                                 const struct tilecache_image *image,
                                                 struct tilecache_bytes *out);
enum tilecache_status tilecache_associated_read(const struct tilecache_cache *cache,
                                                const struct tilecache_image *image,
                                                const char *name,
                                                struct tilecache_associated *out);
enum tilecache_status tilecache_region_read(const struct tilecache_cache *cache,
                                            const struct tilecache_image *image,
                                            int64_t x,
                                            int64_t y,
                                            uint32_t level,
                                            uint32_t width,
                                            uint32_t height,
                                            void *buffer,
                                            size_t buffer_size);
enum tilecache_status tilecache_region_read_rgba(const struct tilecache_cache *cache,
                                                 const struct tilecache_image *image,
                                                 int64_t x,
                                                 int64_t y,
                                                 uint32_t level,
                                                 uint32_t width,
                                                 uint32_t height,
                                                 void *buffer,
                                                 size_t buffer_size);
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
enum tilecache_status tilecache_view_open(const struct tilecache_cache *cache,
                                          const struct tilecache_image *image,
                                          uint32_t level,
                                          uint32_t column,
                                          uint32_t row,
                                          uint32_t plane,
                                          struct tilecache_view **out);
enum tilecache_status tilecache_view_get_info(const struct tilecache_view *view,
                                              struct tilecache_view_info *out);
void tilecache_view_close(struct tilecache_view *view);
#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus
#endif

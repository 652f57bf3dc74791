/* Pins the C ABI on 64-bit Linux: each constant's value, each struct's layout and each function's
 * type. Compiled programs depend on all of them, so add lines here, but never change one. */
#include <tilecache.h>

#define VALUE(name, value) _Static_assert(name == value, #name " has changed")
#define SIZE(type, bytes) _Static_assert(sizeof(type) == bytes, #type " has changed size")
#define HAS_TYPE(value, type) __builtin_types_compatible_p(__typeof__(value), type)
#define FIELD(owner, name, type, offset)                                                  \
    _Static_assert(offsetof(owner, name) == offset && HAS_TYPE(((owner *)0)->name, type), \
                   #owner "." #name " has changed")
#define FUNCTION(name, type) _Static_assert(HAS_TYPE(name, type), #name " has changed")

VALUE(TILECACHE_NO_AUTOSTART, 1);
VALUE(TILECACHE_QUIET, 2);

SIZE(tilecache_status, 4);
VALUE(TILECACHE_OK, 0);
VALUE(TILECACHE_ERROR_INVALID_ARGUMENT, 1);
VALUE(TILECACHE_ERROR_NOT_FOUND, 2);
VALUE(TILECACHE_ERROR_UNSUPPORTED, 3);
VALUE(TILECACHE_ERROR_DAMAGED, 4);
VALUE(TILECACHE_ERROR_CHANGED, 5);
VALUE(TILECACHE_ERROR_IO, 6);
VALUE(TILECACHE_ERROR_TIMEOUT, 7);
VALUE(TILECACHE_ERROR_INTERRUPTED, 8);
VALUE(TILECACHE_ERROR_DAEMON, 9);
VALUE(TILECACHE_ERROR_INTERNAL, 10);

SIZE(tilecache_sample_type, 4);
VALUE(TILECACHE_UINT8, 0);
VALUE(TILECACHE_INT8, 1);
VALUE(TILECACHE_UINT16, 2);
VALUE(TILECACHE_INT16, 3);
VALUE(TILECACHE_UINT32, 4);
VALUE(TILECACHE_INT32, 5);
VALUE(TILECACHE_UINT64, 6);
VALUE(TILECACHE_INT64, 7);
VALUE(TILECACHE_FLOAT32, 8);
VALUE(TILECACHE_FLOAT64, 9);

SIZE(tilecache_bytes, 16);
FIELD(tilecache_bytes, data, uint8_t *, 0);
FIELD(tilecache_bytes, size, size_t, 8);

SIZE(tilecache_option, 16);
FIELD(tilecache_option, name, const char *, 0);
FIELD(tilecache_option, value, const char *, 8);

SIZE(tilecache_channel, 16);
FIELD(tilecache_channel, name, const char *, 0);
FIELD(tilecache_channel, number, uint32_t, 8);

SIZE(tilecache_image_info, 208);
FIELD(tilecache_image_info, size, uint32_t[3], 0);
FIELD(tilecache_image_info, channels, uint32_t, 12);
FIELD(tilecache_image_info, levels, uint32_t, 16);
FIELD(tilecache_image_info, planes, uint32_t, 20);
FIELD(tilecache_image_info, sample_type, tilecache_sample_type, 24);
FIELD(tilecache_image_info, is_volume, bool, 28);
FIELD(tilecache_image_info, has_other_regions, bool, 29);
FIELD(tilecache_image_info, is_colour, bool, 30);
FIELD(tilecache_image_info, has_selected_channels, bool, 31);
FIELD(tilecache_image_info, mpp, double[2], 32);
FIELD(tilecache_image_info, affine, double[4][4], 48);
FIELD(tilecache_image_info, format, char[32], 176);

SIZE(tilecache_level_info, 24);
FIELD(tilecache_level_info, width, uint32_t, 0);
FIELD(tilecache_level_info, height, uint32_t, 4);
FIELD(tilecache_level_info, tile_width, uint32_t, 8);
FIELD(tilecache_level_info, tile_height, uint32_t, 12);
FIELD(tilecache_level_info, downsample, double, 16);

SIZE(tilecache_image_numbers, 12);
FIELD(tilecache_image_numbers, own, uint32_t, 0);
FIELD(tilecache_image_numbers, count, uint32_t, 4);
FIELD(tilecache_image_numbers, largest, uint32_t, 8);

SIZE(tilecache_associated, 32);
FIELD(tilecache_associated, pixels, tilecache_bytes, 0);
FIELD(tilecache_associated, width, uint32_t, 16);
FIELD(tilecache_associated, height, uint32_t, 20);
FIELD(tilecache_associated, channels, uint32_t, 24);
FIELD(tilecache_associated, sample_type, tilecache_sample_type, 28);

SIZE(tilecache_patch, 48);
FIELD(tilecache_patch, image, const tilecache_image *, 0);
FIELD(tilecache_patch, location, int64_t[3], 8);
FIELD(tilecache_patch, level, uint32_t, 32);
FIELD(tilecache_patch, plane, uint32_t, 36);
FIELD(tilecache_patch, mpp, double, 40);

SIZE(tilecache_read_options, 32);
FIELD(tilecache_read_options, size, uint32_t[3], 0);
FIELD(tilecache_read_options, channels_first, bool, 12);
FIELD(tilecache_read_options, fill_errors, bool, 13);
FIELD(tilecache_read_options, fill, const double *, 16);
FIELD(tilecache_read_options, fill_count, size_t, 24);

SIZE(tilecache_stored, 16);
FIELD(tilecache_stored, downsample, double, 0);
FIELD(tilecache_stored, level, uint32_t, 8);
FIELD(tilecache_stored, is_halved, bool, 12);
FIELD(tilecache_stored, is_tolerated, bool, 13);

SIZE(tilecache_tissue, 16);
FIELD(tilecache_tissue, bits, const uint8_t *, 0);
FIELD(tilecache_tissue, width, uint32_t, 8);
FIELD(tilecache_tissue, height, uint32_t, 12);

SIZE(tilecache_picture, 24);
FIELD(tilecache_picture, pixels, tilecache_bytes, 0);
FIELD(tilecache_picture, width, uint32_t, 16);
FIELD(tilecache_picture, height, uint32_t, 20);

SIZE(tilecache_placing, 56);
FIELD(tilecache_placing, size, uint32_t[2], 0);
FIELD(tilecache_placing, level, uint32_t, 8);
FIELD(tilecache_placing, mpp, double, 16);
FIELD(tilecache_placing, tissue, const tilecache_tissue *, 24);
FIELD(tilecache_placing, min_tissue, double, 32);
FIELD(tilecache_placing, more, const tilecache_option *, 40);
FIELD(tilecache_placing, more_count, size_t, 48);

SIZE(tilecache_class, 16);
FIELD(tilecache_class, name, const char *, 0);
FIELD(tilecache_class, label, int32_t, 8);
FIELD(tilecache_class, is_left_out, bool, 12);

SIZE(tilecache_ring, 32);
FIELD(tilecache_ring, points, const double *, 0);
FIELD(tilecache_ring, count, size_t, 8);
FIELD(tilecache_ring, label, int32_t, 16);
FIELD(tilecache_ring, shape, uint32_t, 20);
FIELD(tilecache_ring, is_hole, bool, 24);

SIZE(tilecache_view_info, 32);
FIELD(tilecache_view_info, data, const void *, 0);
FIELD(tilecache_view_info, size, size_t, 8);
FIELD(tilecache_view_info, width, uint32_t, 16);
FIELD(tilecache_view_info, height, uint32_t, 20);
FIELD(tilecache_view_info, is_pinned, bool, 24);

SIZE(tilecache_stats, 64);
FIELD(tilecache_stats, hits, uint64_t, 0);
FIELD(tilecache_stats, misses, uint64_t, 8);
FIELD(tilecache_stats, patches, uint64_t, 16);
FIELD(tilecache_stats, tiles_decoded, uint64_t, 24);
FIELD(tilecache_stats, evictions, uint64_t, 32);
FIELD(tilecache_stats, errors, uint64_t, 40);
FIELD(tilecache_stats, pinned, uint64_t, 48);
FIELD(tilecache_stats, clients, uint64_t, 56);

SIZE(tilecache_content, 4);
VALUE(TILECACHE_RGB, 0);
VALUE(TILECACHE_INTENSITIES, 1);
VALUE(TILECACHE_LABELS, 2);

SIZE(tilecache_layout, 32);
FIELD(tilecache_layout, width, uint32_t, 0);
FIELD(tilecache_layout, height, uint32_t, 4);
FIELD(tilecache_layout, channels, uint32_t, 8);
FIELD(tilecache_layout, sample_type, uint32_t, 12);
FIELD(tilecache_layout, content, uint32_t, 16);
FIELD(tilecache_layout, channels_first, bool, 20);
FIELD(tilecache_layout, size, size_t, 24);

SIZE(tilecache_output, 56);
FIELD(tilecache_output, options, tilecache_read_options, 0);
FIELD(tilecache_output, more, const tilecache_option *, 32);
FIELD(tilecache_output, more_count, size_t, 40);
FIELD(tilecache_output, transform, const tilecache_transform *, 48);

SIZE(tilecache_buffer, 16);
FIELD(tilecache_buffer, data, void *, 0);
FIELD(tilecache_buffer, size, size_t, 8);

SIZE(tilecache_grid_info, 16);
FIELD(tilecache_grid_info, count, uint64_t, 0);
FIELD(tilecache_grid_info, checksum, uint64_t, 8);

SIZE(tilecache_draw, 32);
FIELD(tilecache_draw, slide, const tilecache_image *, 0);
FIELD(tilecache_draw, packed, const uint8_t *, 8);
FIELD(tilecache_draw, packed_size, size_t, 16);
FIELD(tilecache_draw, seed, uint64_t, 24);

SIZE(tilecache_block_order, 40);
FIELD(tilecache_block_order, share_seed, uint64_t, 0);
FIELD(tilecache_block_order, share_start, uint64_t, 8);
FIELD(tilecache_block_order, share_length, uint64_t, 16);
FIELD(tilecache_block_order, seed, uint64_t, 24);
FIELD(tilecache_block_order, window, uint64_t, 32);

typedef tilecache_status Status;
typedef const tilecache_cache *Cache;
typedef const tilecache_image *Image;
typedef tilecache_image **NewImage;
typedef const char *String;
typedef tilecache_bytes *Bytes;
typedef const tilecache_patch *Patches;
typedef const tilecache_read_options *ReadOptions;
typedef const tilecache_option *Options;

FUNCTION(tilecache_version_get, String(void));
FUNCTION(tilecache_error_get, String(void));
FUNCTION(tilecache_error_get_patch, String(size_t));
FUNCTION(tilecache_error_is_outage, bool(void));
FUNCTION(tilecache_error_is_patch_outage, bool(size_t));
FUNCTION(tilecache_interrupt_set, void(bool (*)(void *), void *));
FUNCTION(tilecache_bytes_free, void(Bytes));
FUNCTION(tilecache_cache_connect, Status(String, double, uint32_t, tilecache_cache **));
FUNCTION(tilecache_cache_start, Status(uint64_t, uint32_t, tilecache_cache **));
FUNCTION(tilecache_cache_get_socket, Status(Cache, Bytes));
FUNCTION(tilecache_cache_get_warning, Status(Cache, Bytes));
FUNCTION(tilecache_cache_close, void(tilecache_cache *));
FUNCTION(tilecache_size_parse, Status(String, uint64_t *));
FUNCTION(tilecache_slides_find, Status(String, Bytes));
FUNCTION(tilecache_files_find, Status(String, Bytes));
FUNCTION(tilecache_is_listing, Status(String, bool *));
FUNCTION(tilecache_path_normalise, Status(String, bool *, tilecache_bytes *));
FUNCTION(tilecache_path_redact, Status(String, tilecache_bytes *));
FUNCTION(tilecache_file_read, Status(String, Bytes));
FUNCTION(tilecache_image_open, Status(Cache, String, NewImage));
FUNCTION(tilecache_image_open_with, Status(Cache, String, Options, size_t, NewImage));
FUNCTION(tilecache_image_open_many, Status(Cache, const char *const *, size_t, Options, size_t,
         NewImage, Status *));
FUNCTION(tilecache_image_override_mpp, Status(Image, double, NewImage));
FUNCTION(tilecache_image_close, void(tilecache_image *));
FUNCTION(tilecache_image_get_info, Status(Image, tilecache_image_info *));
FUNCTION(tilecache_image_get_level, Status(Image, uint32_t, tilecache_level_info *));
FUNCTION(tilecache_image_get_numbers, Status(Image, tilecache_image_numbers *));
FUNCTION(tilecache_image_get_warnings, Status(Image, Bytes));
FUNCTION(tilecache_image_select_channels,
         Status(Image, const tilecache_channel *, size_t, NewImage));
FUNCTION(tilecache_image_get_channel, Status(Image, uint32_t, uint32_t *, Bytes));
FUNCTION(tilecache_property_get, Status(Cache, Image, String, Bytes));
FUNCTION(tilecache_metadata_get_json, Status(Cache, Image, Bytes));
FUNCTION(tilecache_icc_profile_read, Status(Cache, Image, Bytes));
FUNCTION(tilecache_associated_read, Status(Cache, Image, String, tilecache_associated *));
FUNCTION(tilecache_thumbnail_read, Status(Cache, Image, uint32_t, uint32_t,
                                          tilecache_associated *));
FUNCTION(tilecache_image_get_patch_size, Status(Image, uint32_t, uint32_t, uint32_t, size_t *));
FUNCTION(tilecache_region_read, Status(Cache, Image, int64_t, int64_t, uint32_t, uint32_t, uint32_t,
         void *, size_t));
FUNCTION(tilecache_region_read_rgba, Status(Cache, Image, int64_t, int64_t, uint32_t, uint32_t,
         uint32_t, void *, size_t));
FUNCTION(tilecache_volume_read, Status(Cache, Image, int64_t, int64_t, int64_t, uint32_t, uint32_t,
         uint32_t, void *, size_t));
FUNCTION(tilecache_batch_read, Status(Cache, Patches, size_t, ReadOptions, void *, size_t,
         Status *));
FUNCTION(tilecache_batch_read_with, Status(Cache, Patches, size_t, ReadOptions, Options, size_t,
         void *, size_t, Status *));
FUNCTION(tilecache_image_get_patch_size_with, Status(Image, ReadOptions, Options, size_t,
         size_t *));
FUNCTION(tilecache_batch_prefetch, Status(Cache, Patches, size_t, ReadOptions, size_t *));
FUNCTION(tilecache_batch_prefetch_with, Status(Cache, Patches, size_t, ReadOptions, Options, size_t,
         size_t *));
FUNCTION(tilecache_image_get_stored, Status(Image, double, uint32_t, uint32_t, Options, size_t,
         tilecache_stored *));
FUNCTION(tilecache_image_get_advice, Status(Image, double, uint32_t, uint32_t, Bytes));
FUNCTION(tilecache_batches_start, Status(Cache, Patches, size_t, ReadOptions, size_t,
         tilecache_batches **));
FUNCTION(tilecache_batches_start_with, Status(Cache, Patches, size_t, ReadOptions, Options, size_t,
         size_t, tilecache_batches **));
FUNCTION(tilecache_batches_start_sized, Status(Cache, Patches, size_t, ReadOptions, Options, size_t,
         const size_t *, size_t, tilecache_batches **));
FUNCTION(tilecache_batches_next, Status(tilecache_batches *, void *, size_t, Status *, size_t *));
FUNCTION(tilecache_batches_get_wanted, Status(const tilecache_batches *, size_t *));
FUNCTION(tilecache_batches_lend, Status(tilecache_batches *, void *, size_t));
FUNCTION(tilecache_batches_take_back, Status(tilecache_batches *, Status *, size_t *));
FUNCTION(tilecache_batches_close, void(tilecache_batches *));
FUNCTION(tilecache_blocks_create, Status(tilecache_blocks **));
FUNCTION(tilecache_blocks_add, Status(tilecache_blocks *, Patches, size_t, ReadOptions, Options,
         size_t));
FUNCTION(tilecache_blocks_shuffle, Status(const tilecache_blocks *, uint64_t, uint64_t, uint32_t *,
         size_t, bool *));
FUNCTION(tilecache_blocks_close, void(tilecache_blocks *));
FUNCTION(tilecache_tissue_find, Status(Cache, Image, uint32_t, uint32_t, Bytes,
         tilecache_picture *));
FUNCTION(tilecache_tissue_find_with, Status(Cache, Image, uint32_t, uint32_t, Options, size_t,
         Bytes, tilecache_picture *));
FUNCTION(tilecache_tissue_from_mask, Status(Cache, Image, uint32_t, uint32_t, tilecache_picture *));
FUNCTION(tilecache_places_get_grid, Status(Image, const tilecache_placing *, uint32_t, uint32_t,
         bool, Bytes));
FUNCTION(tilecache_places_get_random, Status(Image, const tilecache_placing *, uint64_t, size_t,
         uint32_t, Bytes));
FUNCTION(tilecache_preview_draw, Status(Cache, Image, const tilecache_tissue *, Image, Patches,
         size_t, ReadOptions, Options, size_t, tilecache_picture *));
FUNCTION(tilecache_image_pair_mask, Status(Image, Image, NewImage));
FUNCTION(tilecache_mask_from_annotations, Status(Cache, Image, String, const tilecache_class *,
         size_t, const double *, NewImage));
FUNCTION(tilecache_mask_from_rings, Status(Image, String, const tilecache_ring *, size_t,
         NewImage));
FUNCTION(tilecache_mask_from_pixels, Status(Image, String, const void *, size_t, uint32_t, uint32_t,
         uint32_t, uint32_t, NewImage));
FUNCTION(tilecache_mask_from_png, Status(Image, String, NewImage));
FUNCTION(tilecache_mask_merge_channels, Status(Cache, Image, NewImage));
FUNCTION(tilecache_mask_convert, Status(Image, uint32_t, NewImage));
FUNCTION(tilecache_view_open, Status(Cache, Image, uint32_t, uint32_t, uint32_t, uint32_t,
         tilecache_view **));
FUNCTION(tilecache_view_get_info, Status(const tilecache_view *, tilecache_view_info *));
FUNCTION(tilecache_view_close, void(tilecache_view *));
FUNCTION(tilecache_image_save, Status(Image, Bytes));
FUNCTION(tilecache_image_restore, Status(const uint8_t *, size_t, NewImage));
FUNCTION(tilecache_image_is_bound, Status(Image, bool *));
FUNCTION(tilecache_image_bind, Status(Cache, Image));
FUNCTION(tilecache_stats_get, Status(Cache, tilecache_stats *));
FUNCTION(tilecache_stats_get_json, Status(Cache, Bytes));
FUNCTION(tilecache_image_get_fingerprint, Status(Image, uint64_t *));
FUNCTION(tilecache_transform_parse, Status(const char *, tilecache_transform **));
FUNCTION(tilecache_transform_get_view_count, Status(const tilecache_transform *, size_t *));
FUNCTION(tilecache_transform_get_layouts, Status(const tilecache_transform *, const uint64_t *,
         const tilecache_layout *, bool, tilecache_layout *, size_t));
FUNCTION(tilecache_transform_apply, Status(const tilecache_transform *, uint64_t,
         const tilecache_layout *, bool, const void *, size_t, const tilecache_buffer *, size_t));
FUNCTION(tilecache_transform_close, void(tilecache_transform *));
FUNCTION(tilecache_output_get_layouts, Status(const tilecache_output *, Image, tilecache_layout *,
         size_t));
FUNCTION(tilecache_output_read, Status(Cache, const tilecache_output *, Patches, const uint64_t *,
         size_t, const tilecache_buffer *, size_t, Status *));
FUNCTION(tilecache_pipeline_start, Status(Cache, const tilecache_output *, size_t, size_t,
         tilecache_pipeline **));
FUNCTION(tilecache_pipeline_has_room, Status(const tilecache_pipeline *, bool *));
FUNCTION(tilecache_pipeline_push, Status(tilecache_pipeline *, Patches, const uint64_t *, size_t,
         bool));
FUNCTION(tilecache_pipeline_finish, Status(tilecache_pipeline *));
FUNCTION(tilecache_pipeline_get_wanted, Status(const tilecache_pipeline *, size_t *));
FUNCTION(tilecache_pipeline_lend, Status(tilecache_pipeline *, const tilecache_buffer *, size_t));
FUNCTION(tilecache_pipeline_take_back, Status(tilecache_pipeline *, Status *, size_t *));
FUNCTION(tilecache_pipeline_close, void(tilecache_pipeline *));
FUNCTION(tilecache_grid_create, Status(Image, const tilecache_placing *, uint32_t, uint32_t, bool,
         tilecache_grid **));
FUNCTION(tilecache_grid_get_info, Status(const tilecache_grid *, tilecache_grid_info *));
FUNCTION(tilecache_grid_locate, Status(const tilecache_grid *const *, const uint64_t *, size_t,
         int64_t *));
FUNCTION(tilecache_grid_save, Status(const tilecache_grid *, Bytes));
FUNCTION(tilecache_grid_restore, Status(const uint8_t *, size_t, tilecache_grid **));
FUNCTION(tilecache_grid_close, void(tilecache_grid *));
FUNCTION(tilecache_tissue_pack, Status(const tilecache_tissue *, Bytes));
FUNCTION(tilecache_tissue_unpack, Status(const uint8_t *, size_t, tilecache_picture *));
FUNCTION(tilecache_places_draw, Status(const tilecache_draw *, size_t, const tilecache_placing *,
         uint32_t, Bytes));
FUNCTION(tilecache_places_draw_centred, Status(const tilecache_draw *, const tilecache_bytes *,
         size_t, const tilecache_placing *, uint32_t, Bytes));
FUNCTION(tilecache_tissue_from_label, Status(Cache, Image, int64_t, uint32_t, uint32_t,
         tilecache_picture *));
FUNCTION(tilecache_preview_get_samples, Status(uint32_t, Bytes));
FUNCTION(tilecache_preview_tint, Status(uint8_t *, const int64_t *, size_t));
FUNCTION(tilecache_transform_get_centres, Status(const tilecache_transform *, const uint64_t *,
         size_t, const tilecache_layout *, double *));
FUNCTION(tilecache_batch_get_extents, Status(Patches, size_t, ReadOptions, Options, size_t,
         double *));
FUNCTION(tilecache_batch_count_labels, Status(Cache, Patches, size_t, ReadOptions, Options, size_t,
         Bytes));
FUNCTION(tilecache_stitcher_create, Status(Image, String, uint32_t, double, Options, size_t,
         tilecache_stitcher **));
FUNCTION(tilecache_stitcher_add, Status(tilecache_stitcher *, const int64_t *, const double *,
         size_t, const tilecache_layout *, const void *, size_t));
FUNCTION(tilecache_stitcher_finish, Status(tilecache_stitcher *));
FUNCTION(tilecache_stitcher_close, void(tilecache_stitcher *));
FUNCTION(tilecache_permute, Status(uint64_t, uint64_t, uint64_t *, size_t));
FUNCTION(tilecache_block_index_from_blocks, Status(const tilecache_blocks *,
         tilecache_block_index **));
FUNCTION(tilecache_block_index_from_grids, Status(const tilecache_grid *const *, Patches, size_t,
         ReadOptions, Options, size_t, tilecache_block_index **));
FUNCTION(tilecache_block_index_get_round, Status(const tilecache_block_index *,
         const tilecache_block_order *, uint64_t, bool *, Bytes));
FUNCTION(tilecache_block_index_close, void(tilecache_block_index *));
FUNCTION(tilecache_cpus_count, size_t(void));
FUNCTION(tilecache_thread_unbind, void(void));

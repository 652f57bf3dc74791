/* Tests the C interface against a daemon, or against an in-process cache if given an argument. */
#include <stdio.h>
#include <string.h>
#include <tilecache.h>

#include "check.h"

#define OK(call) CHECK((call) == TILECACHE_OK)
#define FAILS(call, status, words) CHECK((call) == (status) && strstr(tilecache_error_get(), words))

static unsigned char *expected, pixels[3][100 * 100 * 3];
static tilecache_cache *cache;
static tilecache_image *slide;

static void version(void) {
    char joined[40];
    sprintf(joined, "%d.%d.%d", TILECACHE_VERSION_MAJOR, TILECACHE_VERSION_MINOR,
            TILECACHE_VERSION_PATCH);
    CHECK(!strcmp(TILECACHE_VERSION, tilecache_version_get()));
    CHECK(!strncmp(TILECACHE_VERSION, joined, strlen(joined)));
}

static void metadata(void) {
    tilecache_image_info info;
    tilecache_level_info level;
    tilecache_bytes bytes;
    OK(tilecache_image_get_info(slide, &info));
    CHECK(info.size[0] == WIDTH && info.levels == 2 && info.mpp[0] == 0.5);
    CHECK(info.sample_type == TILECACHE_UINT8 && !strcmp(info.format, "aperio"));
    OK(tilecache_image_get_level(slide, 1, &level));
    CHECK(level.height == HEIGHT / 4 && level.downsample == 4);
    OK(tilecache_property_get(cache, slide, "aperio.AppMag", &bytes));
    CHECK(!strcmp((char *)bytes.data, "20"));
    tilecache_bytes_free(&bytes);

    tilecache_image *first;
    tilecache_image_numbers numbers;
    tilecache_option options[] = {{"image", "0"}, {"image", "1"}, {"colour", "red"}};
    const tilecache_status invalid = TILECACHE_ERROR_INVALID_ARGUMENT;
    FAILS(tilecache_image_open_with(cache, "slide.svs", options + 1, 1, &first), invalid,
          "no image 1");
    FAILS(tilecache_image_open_with(cache, "slide.svs", options + 2, 1, &first), invalid, "colour");
    OK(tilecache_image_open_with(cache, "slide.svs", options, 1, &first));
    OK(tilecache_image_get_numbers(first, &numbers));
    CHECK(numbers.own == 0 && numbers.count == 1);
    tilecache_image_close(first);

    const char *paths[] = {"nowhere.svs", "slide.svs"};
    tilecache_image *many[2];
    tilecache_status statuses[2];
    FAILS(tilecache_image_open_many(cache, paths, 2, NULL, 0, many, NULL), invalid, "statuses");
    OK(tilecache_image_open_many(cache, paths, 2, options, 1, many, statuses));
    CHECK(!many[0] && statuses[0] == TILECACHE_ERROR_NOT_FOUND && many[1] && !statuses[1]);
    CHECK(strstr(tilecache_error_get_patch(0), "nowhere.svs"));
    tilecache_image_close(many[1]);
    OK(tilecache_cache_get_warning(cache, &bytes));
    CHECK(bytes.size == 0);
    tilecache_bytes_free(&bytes);

    OK(tilecache_image_save(slide, &bytes));
    tilecache_image_close(slide);
    OK(tilecache_image_restore(bytes.data, bytes.size, &slide));
    tilecache_bytes_free(&bytes);
}

static void reads(void) {
    OK(tilecache_region_read(cache, slide, -9, 200, 0, 100, 100, pixels, sizeof pixels[0]));
    CHECK(is_region(expected, pixels, -9, 200, 100));

    tilecache_patch patches[3];
    for (int n = 0; n < 3; n++)
        patches[n] = (tilecache_patch){.image = slide, .location = {970 * n, 430}};
    tilecache_read_options options = {.size = {100, 100}};
    size_t count;
    OK(tilecache_batch_prefetch(cache, patches, 3, &options, &count));
    OK(tilecache_batch_read(cache, patches, 3, &options, pixels, sizeof pixels, NULL));
    for (int n = 0; n < 3; n++) CHECK(is_region(expected, pixels[n], 970 * n, 430, 100));

    tilecache_batches *batches;
    OK(tilecache_batches_start(cache, patches, 3, &options, 2, &batches));
    for (size_t left = 3; left-- > 0;) {
        OK(tilecache_batches_next(batches, pixels, sizeof pixels, NULL, &count));
        CHECK(count == left);
    }
    CHECK(is_region(expected, pixels, 1940, 430, 100));
    tilecache_batches_close(batches);

    tilecache_image *volume;
    int32_t voxels[2];
    OK(tilecache_image_open(cache, "volume.npy", &volume));
    OK(tilecache_volume_read(cache, volume, 1, 2, 9, 1, 1, 2, voxels, sizeof voxels));
    CHECK(voxels[0] == 129 && voxels[1] == 0);
    OK(tilecache_image_get_patch_size_with(slide, &options, NULL, 0, &count));
    CHECK(count == sizeof pixels[0]);
    FAILS(tilecache_image_get_patch_size_with(volume, &options, NULL, 0, &count),
          TILECACHE_ERROR_INVALID_ARGUMENT, "three positive sides");
    tilecache_image_close(volume);
}

static void lent_buffers(void) {
    const tilecache_status invalid = TILECACHE_ERROR_INVALID_ARGUMENT;
    tilecache_patch patches[3];
    for (int n = 0; n < 3; n++)
        patches[n] = (tilecache_patch){.image = slide, .location = {970 * n, 430}, .mpp = 0.51};
    tilecache_read_options options = {.size = {100, 100}};
    tilecache_option more[] = {
        {"mpp_tolerance", "0.05"}, {"resample", "fast"}, {"resample", "slow"}};
    tilecache_batches *batches;
    size_t count;
    FAILS(tilecache_batches_start_with(cache, patches, 3, &options, more, 3, 1, &batches), invalid,
          "slow");
    OK(tilecache_batches_start_with(cache, patches, 3, &options, more, 2, 1, &batches));
    FAILS(tilecache_batches_take_back(batches, NULL, &count), invalid, "no buffer is lent");
    FAILS(tilecache_batches_lend(batches, pixels[0], 99), invalid, "too small");
    for (int n = 0; n < 3; n++) {
        OK(tilecache_batches_get_wanted(batches, &count));
        CHECK(count == 1);
        OK(tilecache_batches_lend(batches, pixels[n], sizeof pixels[n]));
    }
    FAILS(tilecache_batches_lend(batches, pixels[0], sizeof pixels[0]), invalid, "wants no buffer");
    FAILS(tilecache_batches_next(batches, pixels, sizeof pixels, NULL, &count), invalid,
          "do not mix");
    for (int n = 0; n < 4; n++) {
        OK(tilecache_batches_take_back(batches, NULL, &count));
        CHECK(n < 3 ? count == 1 && is_region(expected, pixels[n], 970 * n, 430, 100) : count == 0);
    }
    tilecache_batches_close(batches);

    tilecache_stored stored;
    OK(tilecache_image_get_stored(slide, 1.0, 100, 100, more + 1, 1, &stored));
    CHECK(stored.level == 0 && stored.is_halved && !stored.is_tolerated);
    tilecache_bytes advice;
    OK(tilecache_image_get_advice(slide, 1.95, 100, 100, &advice));
    CHECK(strstr((char *)advice.data, "mpp_tolerance"));
    tilecache_bytes_free(&advice);
}

static void tissue_and_masks(void) {
    tilecache_bytes found, damage;
    OK(tilecache_slides_find("sl*.svs", &found));
    CHECK(found.size == 10 && !strcmp((char *)found.data, "slide.svs"));
    tilecache_bytes_free(&found);

    tilecache_picture picture;
    OK(tilecache_tissue_find(cache, slide, 100, 100, &damage, &picture));
    CHECK(picture.width == 100 && picture.pixels.size == 13 * picture.height && !damage.size);
    tilecache_bytes_free(&damage);
    tilecache_bytes_free(&picture.pixels);

    const uint8_t right_half = 2;
    tilecache_tissue tissue = {&right_half, 2, 1};
    tilecache_placing placing = {.size = {1000, 1000}, .tissue = &tissue, .min_tissue = 1};
    int64_t location[2];
    OK(tilecache_places_get_grid(slide, &placing, 1000, 1000, false, &found));
    CHECK(found.size == sizeof location);
    memcpy(location, found.data, sizeof location);
    CHECK(location[0] == 1000 && location[1] == 0);
    tilecache_bytes_free(&found);

    const double corners[] = {1, 0, 3, 0, 3, 1, 1, 1};
    tilecache_ring ring = {.points = corners, .count = 4, .label = 7};
    tilecache_image *mask;
    uint8_t labels[4];
    OK(tilecache_mask_from_rings(slide, "drawn", &ring, 1, &mask));
    OK(tilecache_region_read(cache, mask, 0, 0, 0, 4, 1, labels, sizeof labels));
    CHECK(!memcmp(labels, "\0\7\7\0", 4));
    tilecache_image_close(mask);

    tilecache_option none[] = {{"threshold", "255"}, {"ink", "true"}};
    OK(tilecache_tissue_find_with(cache, slide, 8, 8, none, 1, &damage, &picture));
    CHECK(picture.width == 8 && !picture.pixels.data[0]);
    tilecache_bytes_free(&damage);
    tilecache_bytes_free(&picture.pixels);
    FAILS(tilecache_tissue_find_with(cache, slide, 8, 8, none, 2, &damage, &picture),
          TILECACHE_ERROR_INVALID_ARGUMENT, "ink");
}

static void annotations(void) {
    FILE *file = fopen("drawn.json", "w");
    fputs("{\"elements\": [{\"type\": \"circle\", \"center\": [0, 0], \"radius\": 500, "
          "\"group\": \"Tumor\"}]}", file);
    fclose(file);
    tilecache_class tumour = {.name = "Tumor", .label = 3};
    const double offset[] = {502, 0};
    tilecache_image *mask;
    uint8_t labels[4];
    OK(tilecache_mask_from_annotations(cache, slide, "drawn.json", &tumour, 1, offset, &mask));
    OK(tilecache_region_read(cache, mask, 0, 0, 0, 4, 1, labels, sizeof labels));
    CHECK(!memcmp(labels, "\0\0\3\3", 4));

    tilecache_bytes warnings;
    OK(tilecache_image_get_warnings(mask, &warnings));
    CHECK(!warnings.size);
    tilecache_bytes_free(&warnings);

    tilecache_picture picture;
    OK(tilecache_tissue_from_mask(cache, mask, 8, 8, &picture));
    CHECK(picture.pixels.data[0] == 0x0f && !picture.pixels.data[picture.height - 1]);
    tilecache_bytes_free(&picture.pixels);
    tilecache_image_close(mask);
    FAILS(tilecache_mask_from_png(slide, "drawn.json", &mask), TILECACHE_ERROR_DAMAGED, "PNG");
}

static void errors(void) {
    const tilecache_status invalid = TILECACHE_ERROR_INVALID_ARGUMENT;
    tilecache_image *untouched = NULL;
    FAILS(tilecache_image_open(cache, "gone", &untouched), TILECACHE_ERROR_NOT_FOUND, "gone");
    FAILS(tilecache_image_restore(pixels[0], 9, &untouched), invalid, "handle");
    CHECK(!untouched);
    FAILS(tilecache_region_read(cache, slide, 0, 0, 0, 9, 9, pixels, 242), invalid, "too small");
    FAILS(tilecache_region_read(cache, slide, 0, 0, 5, 9, 9, pixels, 243), invalid, "no level 5");
    FAILS(tilecache_region_read(cache, NULL, 0, 0, 0, 9, 9, pixels, 243), invalid, "NULL");
    FAILS(tilecache_region_read(cache, slide, 0, 0, 0, 9, 9, NULL, 243), invalid, "NULL");
    FAILS(tilecache_stats_get(cache, NULL), invalid, "NULL");
    tilecache_view_close(NULL);
}

int main(int argc, char **argv) {
    (void)argv;
    expected = read_expected();
    OK(argc > 1 ? tilecache_cache_start(8 << 20, 2, &cache)
                : tilecache_cache_connect(NULL, 0, 0, &cache));
    OK(tilecache_image_open(cache, "slide.svs", &slide));
    version();
    metadata();
    errors();
    reads();
    lent_buffers();
    tissue_and_masks();
    annotations();

    tilecache_view *view;
    tilecache_view_info tile;
    tilecache_stats stats;
    OK(tilecache_view_open(cache, slide, 0, 1, 2, 0, &view));
    OK(tilecache_stats_get(cache, &stats));
    CHECK(stats.pinned == 1);
    tilecache_image_close(slide);
    tilecache_cache_close(cache);
    OK(tilecache_view_get_info(view, &tile));
    CHECK(tile.is_pinned && is_region(expected, tile.data, 240, 480, 240));
    tilecache_view_close(view);
    free(expected);
    return 0;
}

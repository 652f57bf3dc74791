/* Writes a slide's 224 px patch at (1000, 500) to standard output, as a PPM image.
 *
 *   cc patch.c $(pkg-config --cflags --libs tilecache) -o patch && ./patch slide.svs > patch.ppm
 */
#include <stdio.h>
#include <tilecache.h>

int main(int argc, char **argv) {
    static uint8_t pixels[224][224][3];
    tilecache_cache *cache = NULL;
    tilecache_image *slide = NULL;

    int failed = tilecache_cache_connect(NULL, 0, 0, &cache) ||
                 tilecache_image_open(cache, argc > 1 ? argv[1] : "slide.svs", &slide) ||
                 tilecache_region_read(cache, slide, 1000, 500, 0, 224, 224, pixels, sizeof pixels);
    if (failed) {
        fprintf(stderr, "error: %s\n", tilecache_error_get());
    } else {
        printf("P6 224 224 255\n");
        fwrite(pixels, 1, sizeof pixels, stdout);
    }
    tilecache_image_close(slide);
    tilecache_cache_close(cache);
    return failed;
}

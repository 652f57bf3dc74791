/* Assertions that the C and C++ tests share. */
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition)                                                                        \
    do {                                                                                        \
        if (!(condition)) {                                                                     \
            fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, tilecache_error_get()); \
            exit(1);                                                                            \
        }                                                                                       \
    } while (0)

/* The size of slide.svs. test_c.py writes its level 0, as OpenSlide reads it, to expected.rgb. */
enum { WIDTH = 2000, HEIGHT = 1600 };

static inline unsigned char *read_expected(void) {
    unsigned char *pixels = (unsigned char *)malloc(WIDTH * HEIGHT * 3);
    FILE *file = fopen("expected.rgb", "rb");
    CHECK(file && fread(pixels, 3 * WIDTH, HEIGHT, file) == HEIGHT);
    fclose(file);
    return pixels;
}

/* Whether `found` is the RGB square at (x, y) of `expected`, with white outside the slide. */
static inline int is_region(const unsigned char *expected, const void *found, int x, int y,
                            int side) {
    const unsigned char *sample = (const unsigned char *)found;
    for (int row = y; row < y + side; row++)
        for (int at = 3 * x; at < 3 * (x + side); at++) {
            int inside = row >= 0 && row < HEIGHT && at >= 0 && at < 3 * WIDTH;
            if (*sample++ != (inside ? expected[row * 3 * WIDTH + at] : 255)) return 0;
        }
    return 1;
}

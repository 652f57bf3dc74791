"""libtilecache with nothing but ctypes: prints the sum of a patch's samples."""

import os
import sys
from ctypes import CDLL, byref, c_char_p, c_double, c_int64, c_size_t, c_uint8, c_void_p

lib = CDLL("libtilecache.so.0")
lib.tilecache_error_get.restype = c_char_p
cache, slide, pixels = c_void_p(), c_void_p(), (c_uint8 * (224 * 224 * 3))()
region = c_int64(1000), c_int64(500), 0, 224, 224
failed = (
    lib.tilecache_cache_connect(None, c_double(0), 0, byref(cache))
    or lib.tilecache_image_open(cache, os.fsencode(sys.argv[1]), byref(slide))
    or lib.tilecache_region_read(cache, slide, *region, pixels, c_size_t(len(pixels)))
)
sys.exit(lib.tilecache_error_get().decode()) if failed else print(sum(pixels))

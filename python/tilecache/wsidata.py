"""Registers the reader "tilecache" with wsidata, through which LazySlide opens slides.

import tilecache.wsidata
wsi = wsidata.open_wsi("slide.svs", reader="tilecache")
"""

from wsidata.reader import READERS, OpenSlideReader

from .openslide import OpenSlide

__all__ = ["TileCacheReader"]


class TileCacheReader(OpenSlideReader):  # type: ignore[misc]
    """wsidata's OpenSlide reader, with the same pixels and properties, through the daemon."""

    name = "tilecache"
    pkg_namespaces = "tilecache"
    pkgs = ["libtilecache"]
    # With no extensions, wsidata uses this reader only when it is asked for by name.
    extensions = None

    def create_reader(self) -> None:
        self.set_reader(OpenSlide(self.file))


READERS[TileCacheReader.name] = TileCacheReader

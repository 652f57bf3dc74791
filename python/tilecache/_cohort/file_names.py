"""Names the file that is written for each slide, so that no two slides share one."""

import collections
import contextlib
import hashlib
import os
from collections.abc import Iterable

from .._common.paths import is_url
from .._common.urls import redact
from .._reading.slide import Slide
from .matching import stems_of

_MAX_FOLDERS = 4
_SAMPLED_BLOCKS = 16
_BLOCK_BYTES = 4096
# This leaves room in a file name for an extension, and for the marks of a partial file.
_MAX_BYTES = 220
_MAX_SHORTENED_CHARACTERS = 40

#: The same for all the handles of one image.
SlideKey = tuple[str, int]


def slide_key(slide: Slide) -> SlideKey:
    return slide.path, slide.image


def display_name(slide: Slide) -> str:
    """The slide's key in a result: its path, with the number of any image but the first."""
    return redact(slide.path) + (f" (image {slide.image})" if slide.image else "")


def content_id(slide: Slide) -> str:
    """A hash that a slide's copies share, by which a file records its slide.

    Uncompressed slides can have the same size and first bytes, so a local file is sampled too.
    """
    digest = hashlib.sha256(f"{slide._fingerprint()} {slide.image}".encode())
    if not is_url(slide.path):
        with contextlib.suppress(OSError), open(slide.path, "rb", buffering=0) as file:
            step = os.fstat(file.fileno()).st_size // (_SAMPLED_BLOCKS + 1)
            for block in range(1, _SAMPLED_BLOCKS + 1):
                digest.update(os.pread(file.fileno(), _BLOCK_BYTES, block * step))
    return digest.hexdigest()[:32]


def possible_names(slide: Slide) -> list[str]:
    """The names for a slide's file, the plainest first: `a`, `tumour_a`, ..., `a.svs`, ....

    The last has a hash of the path, so it is no other slide's.
    """
    path = redact(slide.path)
    *folders, name = filter(None, path.split("/"))
    stem, image = stems_of(name)[0], f"_image{slide.image}" if slide.image else ""
    depths = range(min(len(folders), _MAX_FOLDERS) + 1)
    prefixes = ["".join(f"{it}_" for it in folders[len(folders) - depth :]) for depth in depths]
    names = [f"{prefix}{own}{image}" for own in (stem, name) for prefix in prefixes]
    hashed = hashlib.sha256(os.fsencode(path)).hexdigest()[:12]
    names.append(f"{stem[:_MAX_SHORTENED_CHARACTERS]}_{hashed}{image}")
    fitting = (it for it in names if len(os.fsencode(it)) <= _MAX_BYTES and not it.startswith("."))
    return list(dict.fromkeys(fitting)) or [hashed + image]


def own_names(slides: Iterable[Slide]) -> dict[SlideKey, list[str]]:
    """For each slide, those of its possible names that none of the others has."""
    possible = {slide_key(slide): possible_names(slide) for slide in slides}
    # Some file systems ignore case.
    counts = collections.Counter(name.lower() for names in possible.values() for name in names)
    return {
        key: [name for name in names[:-1] if counts[name.lower()] == 1] + names[-1:]
        for key, names in possible.items()
    }

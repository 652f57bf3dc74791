"""Names the file that is written for each slide, so that no two slides share one."""

import collections
import hashlib
import os
from collections.abc import Iterable, Sequence

from .._common.urls import redact
from .._reading.slide import Slide
from .matching import Names, slide_names, stems_of

_MAX_FOLDERS = 4
# This leaves room in a file name for an extension, and for the marks of a partial file.
_MAX_BYTES = 220
_MAX_SHORTENED_CHARACTERS = 40

#: The same for all the handles of one image.
SlideKey = tuple[str, int]


def slide_key(slide: Slide) -> SlideKey:
    return slide.path, slide.image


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


def lookup_names(slides: Sequence[Slide]) -> Names:
    """The names under which a slide's file may have been written, here or by another program."""
    own = own_names(slides)
    return lambda slide: [*reversed(own[slide_key(slide)]), *slide_names(slide.path)]

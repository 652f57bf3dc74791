"""Tells which slide each .h5 file in a folder is for, from what the file records."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._cohort.file_names import content_id, own_names, possible_names, slide_key
from ..._common.paths import is_url, open_file
from ..._common.urls import redact
from ..._reading.slide import Slide


def as_text(name: str) -> str:
    """HDF5 needs valid UTF-8, and a file name may have any bytes."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _recorded_key(slide: Slide) -> tuple[str, int]:
    return as_text(redact(slide.path)), slide.image


def slide_attributes(slide: Slide, content: str) -> dict[str, Any]:
    path, image = _recorded_key(slide)
    return {"slide_path": path, "slide_image": image, "slide_hash": content}


class ExistingFile(NamedTuple):
    """What a file records. Another program's file, or a damaged one, has no slide."""

    datasets: tuple[str, ...] = ()
    slide: tuple[str, int] | None = None
    content_id: str = ""
    #: The attributes of `features`, and the shape and type of one of its rows.
    features: Mapping[str, Any] = {}
    feature_layout: tuple[tuple[int, ...], np.dtype[Any]] | None = None

    @classmethod
    def read(cls, path: str) -> "ExistingFile":
        import h5py

        found = cls()
        # h5py raises errors of many types for a damaged file.
        with (
            contextlib.suppress(Exception),
            h5py.File(open_file(path) if is_url(path) else path, "r", locking=False) as file,
        ):
            found = cls(tuple(file))
            own = file["coords"].attrs
            slide = own["slide_path"], int(own["slide_image"])
            found = found._replace(slide=slide, content_id=own["slide_hash"])
            features = file["features"]
            layout = features.shape[1:], features.dtype
            found = found._replace(features=dict(features.attrs), feature_layout=layout)
        return found

    def is_for(self, slide: Slide) -> bool:
        """A slide may have been moved, or else changed in place."""
        if self.slide is None:
            return False
        return self.slide == _recorded_key(slide) or self.content_id == content_id(slide)


class Target(NamedTuple):
    """The path of a slide's file, and what is there already."""

    path: str
    existing: ExistingFile | None


def recorded_file(slide: Slide, listed: Mapping[str, str]) -> str | None:
    """The path of a file that records this slide. `listed` has a folder's paths by file name."""
    # A remote file with the plainest name is not downloaded twice: it is matched by that name.
    plain, *others = (listed.get(f"{name}.h5") for name in possible_names(slide))
    paths = filter(None, others if is_url(plain) else [plain, *others])
    return next((path for path in paths if ExistingFile.read(path).is_for(slide)), None)


def targets(folder: str, slides: Sequence[Slide]) -> list[Target]:
    """Each slide keeps its file, or gets its plainest name that is no other slide's.

    The other slide may be in `slides`, or have a file from an earlier dataset. The files that
    these slides then get do not change the result, so ranks agree even if they start late.
    """
    own, listed, taken = own_names(slides), set(os.listdir(folder)), set[str]()

    def look(name: str) -> Target:
        path = os.path.join(folder, f"{name}.h5")
        return Target(path, ExistingFile.read(path) if f"{name}.h5" in listed else None)

    def choose(slide: Slide) -> Target:
        found = {name: look(name) for name in possible_names(slide)}
        kept = [it for it in found.values() if it.existing and it.existing.is_for(slide)]
        unshared = [found[name] for name in own[slide_key(slide)]]
        free = [it for it in unshared if not (it.existing and it.existing.slide)]
        target = next((it for it in kept + free if it.path not in taken), unshared[-1])
        taken.add(target.path)
        return target

    return list(map(choose, slides))

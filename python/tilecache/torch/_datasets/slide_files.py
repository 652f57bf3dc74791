"""Divides a dataset into the coordinates of each slide, and writes them as .h5 files."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from ..._cohort.file_names import content_id, display_name, slide_key
from ..._common.arguments import Array
from ..._common.output_files import make_folder
from ..._common.paths import PathLike
from ..._common.progress import progress_bar
from ..._errors import InvalidArgumentError
from ..._reading import scaling
from ..._reading.request import BatchRequest, ImageTable
from ..._reading.slide import Slide
from ..._sampling.slide_rows import slide_that_varies
from .._coordinates import h5_owners, h5_writing
from .._coordinates.h5_owners import Target
from .._coordinates.h5_writing import SlideCoords
from .dataset_base import DatasetBase


def all_slides(dataset: DatasetBase, numbers: Array) -> list[Slide]:
    """The slides with these `numbers`, which have patches, and then each other slide once."""
    listed = {slide_key(dataset.slides[number]): dataset.slides[number] for number in numbers}
    others = {slide_key(slide): slide for slide in dataset.slides + dataset._empty}
    return [*listed.values(), *(slide for key, slide in others.items() if key not in listed)]


class SlideFiles:
    """The file of each of a dataset's slides. The slides that have patches come first."""

    def __init__(self, dataset: DatasetBase, folder: PathLike) -> None:
        _check_one_scale(dataset)
        self._dataset = dataset
        self.rows = dataset._bags()
        self.slides = all_slides(dataset, self.rows.slides)
        self._empty = set(map(slide_key, dataset._empty))
        self.folder = make_folder(folder)
        self.targets: list[Target] = h5_owners.targets(self.folder, self.slides)

    def is_left_out(self, at: int) -> bool:
        """Whether a `subset` left out all of a slide's patches. Another job may write its file."""
        return at >= len(self.rows.slides) and slide_key(self.slides[at]) not in self._empty

    def empty(self) -> list[int]:
        """The indexes of the slides that need a file without patches."""
        indexes = range(len(self.rows.slides), len(self.slides))
        return [at for at in indexes if not (self.is_left_out(at) and self.targets[at].existing)]

    def new_file(
        self, at: int, coords: SlideCoords, for_clam: bool = False
    ) -> AbstractContextManager[Any]:
        return h5_writing.new_file(self.targets[at].path, coords, for_clam, self.is_left_out(at))

    def coords(self, at: int) -> SlideCoords:
        dataset, slide = self._dataset, self.slides[at]
        has_patches = at < len(self.rows.slides)
        # A slide without patches has the scale of the dataset's first patch, if it can.
        rows = self.rows.of_slide(at) if has_patches else np.arange(min(1, len(dataset._table)))
        samples = dataset._table.lookup(rows)
        level = min(int(samples.level.max(initial=0)), slide.level_count - 1)
        mpp = None
        if samples.mpp is not None and len(rows) and slide.mpp:
            mpp = slide._true_mpp(float(samples.mpp[0]), dataset.size, dataset._scaling_options)
        request = BatchRequest(ImageTable([slide]), 0, [(0, 0)], dataset.size, level, mpp=mpp)
        return SlideCoords(
            slide,
            content_id(slide),
            samples.locations if has_patches else samples.locations[:0],
            dataset.size,
            request.extents()[0],
            scaling.source_level(slide, mpp, dataset.size, {}).level if mpp else level,
            mpp,
            None if slide.path in dataset._without_mpp else slide.mpp,
        )


def _check_one_scale(dataset: DatasetBase) -> None:
    table = dataset._table
    if dataset._has_own_indexes:
        raise InvalidArgumentError("a file for each slide needs a dataset with one item per patch")
    # A file may be open twice, with different mpp overrides.
    own_mpp = table.slide.lookup(np.array([slide.mpp or 0 for slide in dataset.slides]))
    slide = dataset._distinct_slide()
    varying = (slide_that_varies(slide, column) for column in (table.scale, own_mpp))
    for number in (it for it in varying if it is not None):
        raise InvalidArgumentError(
            f"{dataset.slides[number].path!r} has patches at several resolutions, and an .h5 file "
            "has one: make a dataset, and a folder, for each mpp or level"
        )


def to_h5(dataset: DatasetBase, folder: PathLike, for_clam: bool) -> dict[str, str]:
    files = SlideFiles(dataset, folder)
    written = [*range(len(files.rows.slides)), *files.empty()]
    for path, existing in (files.targets[at] for at in written):
        if others := sorted(set(existing.datasets if existing else ()) - {"coords"}):
            raise InvalidArgumentError(
                f"{path!r} has {others}, which would be lost: pass another folder"
            )
    with progress_bar("writing coordinates", len(written)) as progress:
        for at in written:
            with files.new_file(at, files.coords(at), for_clam):
                progress.update()
    return {display_name(files.slides[at]): files.targets[at].path for at in written}

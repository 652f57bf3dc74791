"""A dataset of patches."""

import copy
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.utils.data import Dataset
from typing_extensions import Unpack

from ..._cohort import matching
from ..._cohort.annotations import Classes
from ..._cohort.cohort import Cohort, Sources, as_list, check_exists
from ..._common.arguments import Array, check_size, float_array, int_array
from ..._common.paths import PathLike
from ..._errors import InvalidArgumentError
from ..._reading import scaling
from ..._reading.cache import Cache
from ..._reading.request import ImageTable, OnError, PatchErrors, check_per_patch
from ..._reading.slide import Slide
from ..._reading.tissue_mask import CompressedTissue, Tissue
from .._coordinates import csv_table, h5_files
from .._coordinates.location_arrays import positions
from . import (
    checks,
    cohort_patches,
    keywords,
    label_encoding,
    preview,
    subclassing,
    subsets,
    transforms,
)
from .keywords import CsvOptions, DatasetOptions, Masks, PerSlide
from .patch_table import PatchTable
from .transforms import ByPart, Output, Transform

Self = TypeVar("Self", bound="PatchDataset")


class PatchDataset(PatchTable):
    """Patches of many slides. All that it keeps for each patch is in arrays, which workers share.

    `locations` is an (n, 2) array of level-0 (x, y) for each slide, or one (n, 3) array of
    (slide number, x, y), or one (n, 2) array for one slide or for n slides. `level` and `mpp` are
    one value, or one for each patch. `mpp_tolerance` and `resample` are those of `read_at_mpp`.

    An item is a tensor of the slide's type, or the tuple (patch, mask, label, error, location) of
    those that were asked for. Labels that are text become indexes into `classes`, which are sorted
    unless they are given. With `on_error="fill"`, `error` is "" or says why the patch is blank.
    `transform` takes the patch, or the patch and its mask, and returns the same.

    `slide_labels` and `masks` are a list, a table by the slides' names, or a function of the
    slide; `masks` may be a folder too. A mask is a TIFF, a PNG, an array, None for an empty one, or
    a file of annotations, whose classes `mask_classes` maps to labels.
    """

    def __init__(
        self,
        slides: Sources,
        locations: ArrayLike | Sequence[ArrayLike],
        size: ArrayLike,
        level: ArrayLike = 0,
        *,
        mpp: ArrayLike | None = None,
        mpp_tolerance: float = 0.0,
        resample: scaling.Resample = "bilinear",
        labels: ArrayLike | None = None,
        slide_labels: ArrayLike | PerSlide | None = None,
        classes: Iterable[object] | None = None,
        masks: Masks | None = None,
        mask_classes: Classes | None = None,
        default_mpp: float | None = None,
        transform: Transform | None = None,
        output: Output = "tensor",
        with_locations: bool = False,
        channels_first: bool = True,
        fill: ArrayLike | None = None,
        on_error: OnError = "raise",
        cache: Cache | None = None,
    ) -> None:
        self.size = tuple(check_size(size, 2))
        self._options = {"on_error": on_error, "cache": cache}
        self._options |= {"mpp_tolerance": mpp_tolerance, "resample": resample}
        targets = {"labels": labels, "slide_labels": slide_labels, "masks": masks}
        items = {"mask_classes": mask_classes, "transform": transform, "output": output}
        keywords.check_values(self._options | targets | items)
        self.classes = label_encoding.class_names(classes)

        sources = as_list(slides)
        cohort = Cohort(sources, cache, default_mpp)
        cohort.warn_summary()
        given = list(cohort.slides.values())
        which, self.locations = positions(locations, cohort, len(sources))
        self.transform = transform
        self.channels_first = channels_first
        count = len(self.locations)
        self._level = check_per_patch(int_array(level, "level", 2**31), count, "level")
        self._mpp = None if mpp is None else check_per_patch(float_array(mpp, "mpp"), count, "mpp")
        self._fill = fill
        self._output = output
        self._with_locations = with_locations
        self.skipped = {}
        self._outlines = {}
        self._without_mpp = frozenset()

        self.labels = None
        if count == len(given) and matching.is_indexed_by_slide(labels, given):
            labels, slide_labels = None, labels
        if slide_labels is not None:
            # A slide's class counts even if it has no patches.
            found = cohort.select(cohort.labels(slide_labels))
            values, self.classes = label_encoding.encode(found, self.classes, "slide")
            self.labels = values[which]
        if labels is not None:
            self.labels, self.classes = label_encoding.encode(labels, self.classes, "patch")
            if len(self.labels) != count:
                raise InvalidArgumentError(
                    f"there are {count} patches, but {self.labels.size} labels"
                )

        columns = [given]
        if masks is not None:
            columns.append(cohort.select(cohort.masks(masks, mask_classes)))
        numbers, distinct = subsets.without_repeats(columns)
        self.slides = distinct[0]
        self.slide_index = numbers[which]
        self._images = [ImageTable(column) for column in distinct]
        transforms.check_output(output, [image for column in distinct for image in column])
        self._prepare_transform()
        if count:
            self._check()

    def _prepare_transform(self) -> None:
        transforms.check_callable(self.transform)
        if len(self._images) > 1 and self.transform is not None:
            # Imported once, before workers are forked.
            transforms.tensor_types()
        if self._output == "tensor":
            transforms.warn_if_channels_last(self.transform, self.channels_first)

    def _check(self) -> None:
        """Reports now what would otherwise end an epoch, or pass unnoticed."""
        cache = self._requests([0], self.channels_first)[0].connection
        checks.check_scales(self.slides, self.slide_index, self._level, self._mpp)
        if self._mpp is not None and not self._options["mpp_tolerance"]:
            reads = checks.some_reads(self.slides, self.slide_index, self._mpp)
            scaling.advise_tolerance(cache, reads, self.size)
        checks.warn_if_outside(self.slides, self.slide_index, self.locations)
        for images in self._images:
            checks.warn_if_mixed(images.images)

    @classmethod
    def _checked_options(cls, options: Mapping[str, object], allowed: type) -> dict[str, Any]:
        has_own_constructor = cls.__init__ is not PatchDataset.__init__
        return keywords.validate(options, allowed, cls if has_own_constructor else None)

    @classmethod
    def from_grid(
        cls,
        slides: Sources,
        size: ArrayLike,
        level: int = 0,
        *,
        mpp: float | Sequence[float] | None = None,
        stride: ArrayLike | None = None,
        tissue: Masks | None = None,
        min_tissue: float = 0.5,
        edges: bool = False,
        skip_bad: bool = False,
        **options: Unpack[DatasetOptions],
    ) -> "PatchDataset":
        """Patches in rows, `stride` of their own pixels apart: by default, side by side.

        There is a grid for each `mpp`. `tissue` is "otsu", a function that gives a slide's mask, or
        masks as `masks` takes them. It keeps the patches of which at least `min_tissue` is not
        zero. `edges` adds those that reach past the right and bottom edges. `skip_bad` leaves out
        the slides that cannot be used, and `skipped` tells of them.
        """
        arguments = cls._checked_options(options, DatasetOptions)
        steps = check_size(size if stride is None else stride, 2)
        placings = cohort_patches.placings(size, level, mpp, min_tissue, arguments)

        def place(slide: Slide, mask: Tissue | None) -> tuple[list[Array], CompressedTissue | None]:
            grids = [placing.grid(slide, mask, steps, edges) for placing in placings]
            return grids, mask and CompressedTissue.of(mask)

        placed = cohort_patches.place(slides, placings, tissue, skip_bad, arguments, place)
        dataset = cls(placed.slides, placed.locations, size, level, **placed.options)
        dataset.skipped = placed.skipped
        outlines = zip(placed.slides, placed.kept, strict=True)
        dataset._outlines = {slide: outline for slide, outline in outlines if outline}
        return dataset

    @classmethod
    def from_h5(
        cls,
        slides: Sources,
        files: PathLike | Sequence[PathLike] | PerSlide,
        size: ArrayLike | None = None,
        level: int | None = None,
        *,
        mpp: float | None = None,
        skip_bad: bool = False,
        **options: Unpack[DatasetOptions],
    ) -> "PatchDataset":
        """The patches that CLAM or TRIDENT listed, in one .h5 file for each slide.

        The size and the resolution are the files' own, unless they are given. A file that was
        made for another slide is refused. `skip_bad` leaves out the slides that cannot be used,
        such as those with no file, and `skipped` tells of them.
        """
        arguments = cls._checked_options(options, DatasetOptions)
        # The files give what is missing, so any size and level will do for this check.
        [placing] = cohort_patches.placings(
            1 if size is None else size, level or 0, mpp, 0, arguments
        )
        check_exists(files)
        cohort = keywords.open_cohort(slides, arguments, skip_bad)
        has_scale = level is not None or mpp is not None
        if has_scale:
            cohort.drop_unsuitable(placing)
        cohort.drop_other_pixel_types()
        found = h5_files.read_all(cohort, files, skip_bad)
        columns = keywords.take_columns(cohort, arguments)
        cohort.warn_summary()

        opened, lists = list(cohort.slides.values()), cohort.select(found)
        size = h5_files.common_size(lists) if size is None else size
        without_mpp = frozenset(slide.path for slide in opened if slide.mpp is None)
        if has_scale:
            arguments |= {"level": level or 0, "mpp": mpp}
        else:
            opened, scale = h5_files.scale(opened, lists)
            arguments |= scale
        arguments |= {name: cohort.select(values) for name, values in columns.items()}
        dataset = cls(opened, [each.locations for each in lists], size, **arguments)
        dataset.skipped = cohort.skipped
        dataset._without_mpp = without_mpp
        return dataset

    @classmethod
    def from_csv(
        cls,
        file: PathLike,
        size: ArrayLike,
        level: int = 0,
        *,
        slides: PathLike | Iterable[PathLike] | None = None,
        encoding: str = "utf-8-sig",
        **options: Unpack[CsvOptions],
    ) -> "PatchDataset":
        """The patches in a table of slide, x, y and perhaps label.

        A slide is a path, which may be relative to the table, or an id: a slide's name, with or
        without its extension. Ids are looked up in `slides`, by default the table's folder.
        """
        arguments = cls._checked_options(options, CsvOptions)
        check_size(size, 2)
        table = csv_table.read(file, encoding, arguments.get("classes") or [], slides)
        return cls(table.slides, table.rows, size, level, **{"labels": table.labels, **arguments})

    def subset(self: Self, indexes: ArrayLike) -> Self:
        """The patches that `indexes`, or an array of bools, picks. Slides keep their numbers."""
        return subsets.subset(self, subsets.picked(self, indexes))

    def split(
        self: Self, share: float, seed: int = 0, *, by: Callable[[Slide], Hashable] | None = None
    ) -> tuple[Self, Self]:
        """The rest of the slides, and that `share` of them, with their labels in proportion.

        Slides for which `by` gives the same, such as their patient, stay together.
        """
        rest, chosen = subsets.split(self, share, seed, by)
        return subsets.of_slides(self, rest), subsets.of_slides(self, chosen)

    def with_transform(self: Self, transform: Transform | None) -> Self:
        """The same patches, with this transform in place of their own."""
        other = copy.copy(self)
        other.transform = transform
        other._prepare_transform()
        return other

    def __add__(self, other: Dataset[Any]) -> Any:
        """A PatchDataset if both have the same kind of items, and else PyTorch's ConcatDataset."""
        if type(self) is type(other) is PatchDataset and not subsets.difference(self, other):
            return subsets.joined(self, other)
        return super().__add__(other)

    @property
    def patch_mpp(self) -> Array | None:
        """The mpp of each patch's pixels, or None if they are read by level.

        With `mpp_tolerance`, it is that of the level that is taken. It is NaN where it is unknown.
        """
        if self._mpp is None:
            return None
        asked = np.broadcast_to(self._mpp, len(self.locations))
        options = scaling.scaling_options(self._options["mpp_tolerance"], self._options["resample"])
        if "mpp_tolerance" not in options and not self._without_mpp:
            return asked
        values, codes = np.unique(asked, return_inverse=True)
        pairs, places = np.unique(
            self.slide_index * np.int64(len(values)) + codes, return_inverse=True
        )
        found = []
        for number, code in zip(*np.divmod(pairs, len(values)), strict=True):
            slide = self.slides[number]
            true = slide._true_mpp(float(values[code]), self.size, options)
            found.append(np.nan if slide.path in self._without_mpp else true)
        return np.array(found, float)[places]

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self.locations):,} patches {preview.summary(self)}>"

    def _repr_html_(self) -> str:
        def outline(slide: Slide) -> Tissue | None:
            return self._outlines[slide].tissue() if slide in self._outlines else None

        return preview.describe(self, repr(self)[1:-1], outline)

    def _extras(self, indexes: Array, errors: list[PatchErrors]) -> list[Any]:
        """The columns of a batch that follow its pixels."""
        columns: list[Any] = [] if self.labels is None else [torch.from_numpy(self.labels[indexes])]
        if self._options["on_error"] == "fill":
            either = errors[-1] | errors[0]
            columns.append(tuple(str(either.get(at, "")) for at in range(len(indexes))))
        if self._with_locations:
            places = np.column_stack([self.slide_index[indexes], self.locations[indexes]])
            columns.append(torch.from_numpy(places.astype(np.int64)))
        return columns

    def _is_as_read(self) -> bool:
        return self.transform is None and self._output == "tensor"

    def _transformed(self, indexes: Array, pixels: list[torch.Tensor]) -> list[Any]:
        """For each patch, the sequence of it and its mask."""
        rows = list(zip(*pixels, strict=True))
        if self._is_as_read():
            return rows
        if isinstance(self.transform, ByPart):
            chosen = [self.transform.transforms[at] for at in self.transform.which[indexes]]
        else:
            chosen = [self.transform] * len(rows)
        pairs = zip(chosen, rows, strict=True)
        return [transforms.apply(transform, row, self._output) for transform, row in pairs]

    def _prefetch(self, indexes: Sequence[int]) -> None:
        """Lets patches that a subclass reads singly decode together, if its indexes are ours."""
        if len(self) == len(self.locations):
            with suppress(IndexError, TypeError, ValueError):
                for request in self._requests(indexes, self.channels_first):
                    request.prefetch()

    def __getitems__(self, indexes: Sequence[int]) -> list[Any]:
        """Read the patches of a batch in one call. A DataLoader uses this."""
        picked = np.asarray(indexes, np.int64)
        pixels, errors = [], []
        for request in self._requests(indexes, self.channels_first):
            out = request.output(len(request))
            errors.append(request.read(out))
            pixels.append(torch.from_numpy(out))
        rows = zip(self._transformed(picked, pixels), *self._extras(picked, errors), strict=True)
        items = [(*tensors, *extras) for tensors, *extras in rows]
        return [item if len(item) > 1 else item[0] for item in items]

    def __getitem__(self, index: int) -> Any:
        return subclassing.batch_reader(self).__getitems__([range(len(self.locations))[index]])[0]

    def __init_subclass__(cls, **class_keywords: object) -> None:
        """Make loaders call a subclass's `__getitem__`. Other bases get the keywords."""
        super().__init_subclass__(**class_keywords)
        subclassing.adopt(cls, PatchDataset)

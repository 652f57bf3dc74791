"""The public `PatchDataset`."""

import copy
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from torch.utils.data import Dataset
from typing_extensions import Unpack

from ..._cohort import matching, placement
from ..._cohort.annotations import Classes
from ..._cohort.cohort import Cohort, Sources, as_list, check_exists
from ..._cohort.grids import Grid, GridLocations
from ..._common.arguments import Array, check_size, float_array, int_array
from ..._common.paths import PathLike
from ..._errors import InvalidArgumentError
from ..._reading import scaling, tissue_mask
from ..._reading.cache import Cache
from ..._reading.channels import Channels
from ..._reading.channels import parse as parse_channels
from ..._reading.request import ImageTable, OnError, check_per_patch
from ..._reading.slide import Slide
from ..._reading.tissue_mask import CompressedTissue, Tissue
from ..._sampling.columns import Column
from ..._sampling.order import Chunk
from ..._sampling.table import PatchTable
from .._coordinates import csv_table, h5_files
from .._coordinates.location_arrays import parse_locations
from . import (
    checks,
    cohort_patches,
    context,
    items,
    keywords,
    label_encoding,
    measures,
    slide_files,
    subsets,
    transforms,
)
from .dataset_base import DatasetBase, chunk_of
from .keywords import CsvOptions, DatasetOptions, Masks, PerSlide
from .preview import Previews, summary
from .subclassing import batch_source, wrap_item_methods
from .transforms import Output, Transform

Self = TypeVar("Self", bound="PatchDataset")

# Programs index `extents` for each batch. The datasets that share a table have the same ones.
_extents: "weakref.WeakKeyDictionary[PatchTable, Array]" = weakref.WeakKeyDictionary()


def _per_patch(values: Array, count: int, name: str) -> Column:
    return Column.of(check_per_patch(values, count, name), count)


class PatchDataset(DatasetBase):
    """A map-style dataset of patches from many slides, for a DataLoader or a `PatchLoader`.

        dataset = PatchDataset.from_grid("slides/", 224, mpp=0.5, tissue="otsu")

    An item is the patch, as a tensor of the slide's dtype. If more is asked for, an item is a tuple
    of those parts, in the order (patch, mask, label, error, location).

    Which patches are read:

    - `slides`: a folder, a glob, or a list of paths or open slides.
    - `locations`: top left corners in level-0 pixels. Give one (n, 2) array of (x, y) for each
      slide, or one (n, 3) array of (slide number, x, y). A single (n, 2) array serves for one
      slide, or for n slides with one patch each.
    - `size`: the (width, height) of a patch in its own pixels, or one number for a square.
    - `level` or `mpp`: the resolution, as one value or one for each patch. `mpp_tolerance` and
      `resample` are as in `Slide.read_at_mpp`. `default_mpp` applies to slides that give no mpp.
    - `channels`: the names or numbers of the channels to read. Slides that name the same markers
      in different orders are first put in the order of the first. `plane`: the Z or T plane.

    What an item holds:

    - `labels`: one for each patch. `slide_labels`: one for each slide, as a list, a table by slide
      name, or a function of the slide. String labels become indexes into `classes`, which defaults
      to the sorted names.
    - `masks`: a label mask for each slide, given like `slide_labels` or as a folder. A mask is a
      TIFF, a PNG, an array, None for an empty mask, or an annotation file, whose class names
      `mask_classes` maps to labels.
    - `context_mpp`: coarser resolutions. The patch becomes a list: itself, and then a patch of the
      same size and centre at each of those.
    - `transform`: called with the patch, or with the patch and its mask, and returns the same.
      An albumentations transform is called in its own way.
    - `output`: "tensor", or "pil" for PIL images. `channels_first`: whether tensors have the shape
      (channels, height, width). `fill`: the value of pixels outside the slide.
    - `on_error="fill"`: an unreadable patch is filled instead of raising. Each item then has an
      error message, which is "" for a good patch.
    - `with_locations`: each item ends with its (slide number, x, y).

    `cache` selects a daemon other than the default one.
    """

    def __init__(
        self,
        slides: Sources,
        locations: ArrayLike | Sequence[ArrayLike] | Mapping[Any, ArrayLike],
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
        channels: Channels | None = None,
        plane: int | None = None,
        default_mpp: float | None = None,
        context_mpp: ArrayLike | None = None,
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
        others = {"mask_classes": mask_classes, "transform": transform, "output": output}
        choices = {"context_mpp": context_mpp, "plane": plane}
        keywords.check_values(self._options | targets | others | choices)
        chosen = parse_channels(channels)
        self._plane = int(plane or 0)
        self._context_mpp = context.parse(context_mpp)
        self._label_count = max(
            (int(it or 0) + 1 for it in (mask_classes or {}).values()), default=0
        )
        self.classes = label_encoding.class_names(classes)

        sources = as_list(slides)
        cohort = Cohort(sources, cache, default_mpp)
        cohort.choose_channels(chosen)
        cohort.warn_summary()
        given = list(cohort.slides.values())
        which, places = parse_locations(locations, cohort, len(sources))
        self.transform = transform
        self.channels_first = channels_first
        count = len(places)
        levels = _per_patch(int_array(level, "level", 2**31), count, "level")
        mpps = mpp if isinstance(mpp, Column) and len(mpp) == count else None
        if mpps is None and mpp is not None:
            mpps = _per_patch(float_array(mpp, "mpp"), count, "mpp")
        self._fill = fill
        self._output = output
        self._with_locations = with_locations
        self.skipped = {}
        self._outlines = {}
        self._without_mpp = frozenset()

        label_column = None
        if count == len(given) and matching.is_indexed_by_slide(labels, given):
            labels, slide_labels = None, labels
        if slide_labels is not None:
            # Encode per slide, so that a class is numbered even if its slides have no patches.
            found = cohort.select(cohort.labels(slide_labels))
            values, self.classes = label_encoding.encode(found, self.classes, "slide")
            label_column = which.lookup(values)
        if labels is not None:
            values, self.classes = label_encoding.encode(labels, self.classes, "patch")
            if len(values) != count:
                raise InvalidArgumentError(f"there are {count} patches, but {values.size} labels")
            label_column = Column.of(values)

        columns = [given]
        if masks is not None:
            columns.append(cohort.select(cohort.masks(masks, mask_classes)))
        numbers, distinct = subsets.deduplicate(columns)
        self.slides = distinct[0]
        self._table = PatchTable(which.lookup(numbers), places, levels, mpps, label_column)
        self._images = [ImageTable(column) for column in distinct]
        counts = self._table.slide_counts(len(self.slides))
        self._empty = [self.slides[number] for number in np.flatnonzero(counts == 0)]
        transforms.check_output(output, [image for column in distinct for image in column])
        self._prepare_transform()
        checks.check_planes(self.slides, distinct[1] if masks is not None else [], plane)
        if count:
            self._check()

    def _prepare_transform(self) -> None:
        transforms.check_callable(self.transform)
        context.check_transform(self._context_mpp, self.transform)
        for column in self._images:
            transforms.check_native(self.transform, self._output, column.images, self.size)
        context.warn_of_python_crops(self._context_mpp, self._stages())
        if len(self._images) > 1 and self._stages().needs_python:
            # Import torchvision now, so that each forked worker need not.
            transforms.tensor_types()
        if self._output == "tensor":
            transforms.warn_if_channels_last(self.transform, self.channels_first)

    def _check(self) -> None:
        """Report now what would otherwise fail in mid-epoch, or go unnoticed."""
        table = self._table
        cache = self._spec(self.channels_first).request(table.lookup([0])).connection
        checks.check_scales(self.slides, table)
        context.check_table(self._context_mpp, self.slides, table)
        if table.mpp is not None and not self._options["mpp_tolerance"]:
            reads = checks.sample_reads(self.slides, table.slide, table.mpp)
            scaling.advise_tolerance(cache, reads, self.size)
        checks.warn_if_outside(self.slides, table)
        checks.warn_if_markers_differ(self.slides)
        for images in self._images:
            checks.warn_if_mixed(images.images)

    @classmethod
    def _checked_options(
        cls, options: Mapping[str, object], allowed: type, tissue: object = None
    ) -> dict[str, Any]:
        has_own_constructor = cls.__init__ is not PatchDataset.__init__
        return keywords.validate(options, allowed, cls if has_own_constructor else None, tissue)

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
        """Cover each slide with a grid of patches, or with one grid for each `mpp` in a list.

        - `stride`: the distance between patches in patch pixels. By default they are side by side.
        - `tissue`: "otsu" to detect tissue, or masks in any form that `masks` takes. A patch is
          kept if the mask is non-zero over at least the fraction `min_tissue` of it. In
          annotations, the classes that `mask_classes` maps to 0 or None are not tissue.
        - `edges`: also include the patches that extend past the right and bottom edges.
        - `skip_bad`: leave out the slides that cannot be used, and list them in `skipped`.

        The other keywords are those of `PatchDataset`.
        """
        arguments = cls._checked_options(options, DatasetOptions, tissue)
        steps = check_size(size if stride is None else stride, 2)
        placings = cohort_patches.make_placings(size, level, mpp, min_tissue, arguments)

        is_otsu = placement.is_otsu(tissue)

        def place(
            _: int, slide: Slide, mask: Tissue | None
        ) -> tuple[list[Grid], CompressedTissue | None]:
            grids = [placing.grid(slide, mask, steps, edges) for placing in placings]
            return grids, CompressedTissue.of(mask) if mask and not is_otsu else None

        placed = cohort_patches.CohortPlacer(slides, placings, tissue, skip_bad, arguments).place(
            place
        )
        dataset = cls(placed.slides, GridLocations(placed.locations), size, level, **placed.options)
        dataset.skipped = placed.skipped
        dataset._empty = list(placed.empty)
        outlines = [*zip(placed.slides, placed.kept, strict=True), *placed.empty.items()]
        dataset._outlines = {slide: outline for slide, outline in outlines if outline or is_otsu}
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
        """Read the patches that CLAM or TRIDENT listed, in one .h5 file for each slide.

        `files` is a folder or a glob, matched to the slides by name, or a table by name, or a list
        in the slides' order. `size` and the resolution default to those in the files. A file that
        was made for another slide is an error. `skip_bad` leaves out the slides that cannot be
        used, such as those without a file, and lists them in `skipped`. The other keywords are
        those of `PatchDataset`.
        """
        arguments = cls._checked_options(options, DatasetOptions)
        # Validate the arguments early. The files will supply a missing size or level.
        any_size = 1 if size is None else size
        [placing] = cohort_patches.make_placings(any_size, level or 0, mpp, 0, arguments)
        check_exists(files)
        cohort = keywords.open_cohort(slides, arguments, skip_bad)
        has_scale = level is not None or mpp is not None
        if has_scale:
            cohort.drop_unsuitable(placing)
        cohort.drop_other_pixel_types()
        found = h5_files.read_all(cohort, files, skip_bad)
        columns = keywords.resolve_per_slide(cohort, arguments)
        cohort.warn_summary()

        opened, lists = list(cohort.slides.values()), cohort.select(found)
        size = h5_files.common_size(lists) if size is None else size
        without_mpp = frozenset(slide.path for slide in opened if slide.mpp is None)
        if has_scale:
            arguments |= {"level": level or 0, "mpp": mpp}
        else:
            opened, scale = h5_files.read_scales(opened, lists)
            arguments |= scale
        arguments |= {name: cohort.select(values) for name, values in columns.items()}
        dataset = cls(opened, [each.locations for each in lists], size, **arguments)
        dataset.skipped = cohort.skipped
        dataset._empty = cohort.empty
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
        """Read the patches in a CSV table with the columns slide, x, y and, optionally, label.

        A slide's cell is a path, which may be relative to the table, or an id: the slide's file
        name, with or without its extension. Ids are looked up in `slides`, which defaults to the
        table's folder. The other keywords are those of `PatchDataset`.
        """
        arguments = cls._checked_options(options, CsvOptions)
        check_size(size, 2)
        table = csv_table.read(file, encoding, arguments.get("classes") or [], slides)
        return cls(table.slides, table.rows, size, level, **{"labels": table.labels, **arguments})

    def to_h5(self, folder: PathLike, *, for_clam: bool = False) -> dict[str, str]:
        """Write each slide's locations to NAME.h5, which `from_h5`, CLAM and TRIDENT read.

        Returns the path of each slide's file, by the slide's path. CLAM reads `patch_size` pixels
        of a level without resizing, so pass `for_clam` to record that size in place of the patch's.
        """
        return slide_files.to_h5(self, folder, for_clam)

    def subset(self: Self, indexes: ArrayLike) -> Self:
        """The patches selected by indexes or by a boolean array. Slides keep their numbers."""
        return subsets.subset(self, subsets.parse_indexes(self, indexes))

    def split(
        self: Self, share: float, seed: int = 0, *, by: Callable[[Slide], Hashable] | None = None
    ) -> tuple[Self, Self]:
        """Split by slide, as in `train, val = dataset.split(0.2)`.

        The second dataset gets the fraction `share` of the slides, stratified by label. Slides for
        which `by(slide)` is equal, such as those of one patient, stay in the same dataset.
        """
        rest, chosen = subsets.split(self, share, seed, by)
        return subsets.subset_by_slides(self, rest), subsets.subset_by_slides(self, chosen)

    def with_transform(self: Self, transform: Transform | None) -> Self:
        """A dataset of the same patches, with `transform` instead of the present transform."""
        other = copy.copy(self)
        other.transform = transform
        other._prepare_transform()
        return other

    def __add__(self, other: Dataset[Any]) -> Any:
        """Concatenate: into a `PatchDataset` if the items are alike, or else a ConcatDataset."""
        if isinstance(other, PatchDataset):
            subsets.check_same_markers(self, other)
        if type(self) is type(other) is PatchDataset and not subsets.first_difference(self, other):
            return subsets.concatenate(self, other)
        return super().__add__(other)

    @property
    def patch_mpp(self) -> Array | None:
        """The mpp of each patch's pixels, or None if the dataset reads by level.

        Where `mpp_tolerance` lets a level be read unscaled, the value is that level's mpp. It is
        NaN for a slide whose mpp is unknown.
        """
        return measures.patch_mpp(self)

    @property
    def extents(self) -> Array:
        """For each patch, its (width, height) in level-0 pixels. Computed on first access."""
        if self._table not in _extents:
            _extents[self._table] = measures.extents(self)
        return _extents[self._table]

    def mask_shares(self, labels: ArrayLike | None = None) -> Array:
        """The fraction of each patch's mask that has each label, before any transform.

        The float32 result has a row for each patch. Its columns are for `labels`, or by default for
        0 up to the greatest label. Only the masks are read.
        """
        return measures.mask_shares(self, labels)

    def preview(self, folder: PathLike) -> dict[str, str]:
        """Save NAME.png for each slide, with its tissue, mask and patches, and transformed samples.

        Returns the path of each slide's picture, by the slide's path.
        """
        return self._previews().save(folder)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self._table):,} patches {summary(self)}>"

    def _previews(self) -> Previews:
        def outline(slide: Slide) -> Tissue | None:
            if slide not in self._outlines:
                return None
            kept = self._outlines[slide]
            return kept.tissue() if kept else tissue_mask.detect(slide)[0]

        rows = self._bags()
        return Previews(self, rows.slides, lambda at: Chunk(rows.of_slide(at)), outline)

    def _repr_html_(self) -> str:
        return self._previews().to_html(repr(self)[1:-1])

    def _prefetch(self, indexes: Sequence[int]) -> None:
        """Start decoding a batch that a subclass will read item by item.

        A subclass may index its items differently, so indexes that are not valid here are ignored.
        """
        with suppress(TypeError, ValueError):
            items.prefetch(self, chunk_of(indexes))

    def __getitems__(self, indexes: Sequence[int]) -> list[Any]:
        """Read a batch of items in one call. A DataLoader prefers this to `__getitem__`."""
        return items.as_items(self, items.read(self, chunk_of(indexes), self.channels_first))

    def __getitem__(self, index: int) -> Any:
        return batch_source(self).__getitems__([range(len(self._table))[index]])[0]

    def __init_subclass__(cls, **class_keywords: object) -> None:
        """Make loaders call a subclass's `__getitem__`. Other bases get the keywords."""
        super().__init_subclass__(**class_keywords)
        wrap_item_methods(cls, PatchDataset)


def has_custom_items(dataset: PatchDataset) -> bool:
    return type(dataset).__getitems__ is not PatchDataset.__getitems__

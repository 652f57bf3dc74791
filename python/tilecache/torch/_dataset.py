"""A dataset of patches."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.utils.data import Dataset

from .. import _scale
from .._arguments import Array, integers, sides
from .._cache import Cache
from .._errors import InvalidArgumentError
from .._image import PathLike
from .._request import Errors, Images, OnError, Request, per_patch
from . import _checks, _csv, _grid, _h5, _labels, _subclass, _transform
from ._sources import Sources, listed, one_each, open_all, positions


class InBlocks(int):
    """An index from a dense order of blocks. Its type takes that news to a DataLoader's workers."""

    __slots__ = ()


class PatchDataset(Dataset[Any]):
    """Patches of many slides. All that it keeps for each patch is in arrays, which workers share.

    `locations` is an (n, 2) array of level-0 (x, y) for each slide, or one (n, 3) array of
    (slide number, x, y), or one (n, 2) array for one slide or for n slides. `level` and `mpp` are
    one value, or one for each patch. `mpp_tolerance` and `resample` are those of `read_at_mpp`.

    An item is a tensor of the slide's type, or the tuple (patch, mask, label, error) of those that
    were asked for. Labels that are text become indexes into `classes`, which are sorted unless they
    are given. With `on_error="fill"`, `error` is "" or says why the patch is blank. `transform`
    takes the patch, or the patch and its mask, and returns the same.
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
        resample: _scale.Resample = "bilinear",
        labels: ArrayLike | None = None,
        slide_labels: ArrayLike | None = None,
        classes: Iterable[Any] | None = None,
        masks: Sources | None = None,
        transform: Callable[..., Any] | None = None,
        channels_first: bool = True,
        fill: ArrayLike | None = None,
        on_error: OnError = "raise",
        cache: Cache | None = None,
    ) -> None:
        given = open_all(slides, cache)
        which, self.locations = positions(locations, given)
        self.size = tuple(sides(size, 2))
        self.transform = transform
        self.channels_first = channels_first
        count = len(self.locations)
        self._level = per_patch(integers(level, "level", 2**31), count, "level")
        self._mpp = None if mpp is None else per_patch(np.asarray(mpp, float), count, "mpp")
        self._options: dict[str, Any] = {"on_error": on_error, "cache": cache}
        self._options |= {"mpp_tolerance": mpp_tolerance, "resample": resample}
        self._fill = fill

        self.labels: Array | None = None
        self.classes = _labels.class_names(classes)
        if labels is not None and slide_labels is not None:
            raise InvalidArgumentError("give labels or slide_labels, not both")
        if slide_labels is not None:
            # A slide's class counts even if it has no patches.
            values, self.classes = _labels.encode(slide_labels, self.classes, "slide")
            one_each(list(values), given, "labels")
            self.labels = values[which]
        if labels is not None:
            self.labels, self.classes = _labels.encode(labels, self.classes, "patch")
            if len(self.labels) != count:
                raise InvalidArgumentError(
                    f"there are {count} patches, but {self.labels.size} labels"
                )

        columns = [given]
        if masks is not None:
            columns.append(one_each(open_all(masks, cache), given, "masks"))
        numbers: dict[tuple[Any, ...], int] = {}
        distinct = [numbers.setdefault(row, len(numbers)) for row in zip(*columns, strict=True)]
        self.slides = [row[0] for row in numbers]
        #: For each patch, its slide's place in `slides`.
        self.slide_index: Array = np.array(distinct, np.int32)[which]
        self._images = [Images(self.slides)]
        if masks is not None:
            self._images.append(Images([mask._as_mask_of(slide) for slide, mask in numbers]))
        if masks is not None and transform is not None:
            # Imported once, before workers are forked.
            _transform.tensor_types()
        _transform.warn_if_channels_last(transform, channels_first)
        if count:
            self._check()

    def _check(self) -> None:
        """Reports now what would otherwise end an epoch, or pass unnoticed."""
        cache = self._requests([0], self.channels_first)[0].cache
        _checks.check_scales(self.slides, self.slide_index, self._level, self._mpp)
        if self._mpp is not None and not self._options["mpp_tolerance"]:
            reads = _checks.some_reads(self.slides, self.slide_index, self._mpp)
            _scale.advise(cache, reads, self.size)
        _checks.warn_if_outside(self.slides, self.slide_index, self.locations)
        for images in self._images:
            _checks.warn_if_mixed(images.images)

    @classmethod
    def from_grid(
        cls,
        slides: Sources,
        size: ArrayLike,
        level: int = 0,
        *,
        mpp: float | None = None,
        stride: ArrayLike | None = None,
        tissue: Any = None,
        min_tissue: float = 0.5,
        edges: bool = False,
        **options: Any,
    ) -> "PatchDataset":
        """Patches in rows, `stride` of their own pixels apart: by default, side by side.

        `tissue` has a mask for each slide, an array or a TIFF that spans the slide at any
        resolution. It keeps the patches of which at least `min_tissue` is not zero. `edges` adds
        those that reach past the right and bottom edges.
        """
        if not 0 <= min_tissue <= 1:
            raise InvalidArgumentError(f"min_tissue is a share from 0 to 1, not {min_tissue}")
        opened = open_all(slides, options.get("cache"))
        scale = _scale.named(options.get("mpp_tolerance", 0.0), options.get("resample", "bilinear"))
        steps = sides(size if stride is None else stride, 2)
        grid = _grid.Grid(sides(size, 2), steps, edges, scale)
        masks = [None] * len(opened) if tissue is None else _grid.masks_of(tissue, opened)
        locations = [
            grid.locations(slide, level, mpp, mask, min_tissue)
            for slide, mask in zip(opened, masks, strict=True)
        ]
        return cls(opened, locations, size, level, mpp=mpp, **options)

    @classmethod
    def from_h5(
        cls,
        slides: Sources,
        files: PathLike | Sequence[PathLike],
        size: ArrayLike | None = None,
        level: int | None = None,
        *,
        mpp: float | None = None,
        **options: Any,
    ) -> "PatchDataset":
        """The patches that CLAM or TRIDENT listed, in one .h5 file for each slide.

        The size and the resolution are the files' own, unless they are given. A file that was
        made for another slide is refused.
        """
        opened = open_all(slides, options.get("cache"))
        found = [_h5.read(file) for file in one_each(listed(files), opened, ".h5 files")]
        found = _h5.match(opened, found)
        size = _h5.common_size(found) if size is None else size
        if level is None and mpp is None:
            opened, scale = _h5.scale(opened, found)
        else:
            scale = {"level": level or 0, "mpp": mpp}
        return cls(opened, [each.locations for each in found], size, **scale, **options)

    @classmethod
    def from_csv(
        cls,
        file: PathLike,
        size: ArrayLike,
        level: int = 0,
        *,
        encoding: str = "utf-8-sig",
        **options: Any,
    ) -> "PatchDataset":
        """The patches in a table of slide, x, y and perhaps label. Paths may be relative to it."""
        classes = options["classes"] = _labels.class_names(options.get("classes"))
        table = _csv.read(file, encoding, classes or [])
        return cls(table.slides, table.rows, size, level, **{"labels": table.labels, **options})

    def __len__(self) -> int:
        return len(self.locations)

    def _requests(self, numbers: Sequence[int] | Array, channels_first: bool) -> list[Request]:
        """One for the patches, and one for their masks if there are any."""
        indexes = np.asarray(numbers, np.int64)

        def pick(values: Any) -> Any:
            return values[indexes] if np.ndim(values) else values

        where = self.slide_index[indexes], self.locations[indexes], self.size, pick(self._level)
        options = {"mpp": pick(self._mpp), "channels_first": channels_first, **self._options}
        options["in_blocks"] = len(numbers) > 0 and isinstance(numbers[0], InBlocks)
        fills = zip(self._images, (self._fill, None), strict=False)
        return [Request(images, *where, fill=fill, **options) for images, fill in fills]

    def _extras(self, indexes: Array, errors: list[Errors]) -> list[Any]:
        """The columns of a batch that follow its pixels."""
        columns: list[Any] = [] if self.labels is None else [torch.from_numpy(self.labels[indexes])]
        if self._options["on_error"] == "fill":
            either = errors[-1] | errors[0]
            columns.append(tuple(str(either.get(at, "")) for at in range(len(indexes))))
        return columns

    def _transformed(self, pixels: list[torch.Tensor]) -> list[Any]:
        """For each patch, the sequence of it and its mask."""
        rows = list(zip(*pixels, strict=True))
        if self.transform is None:
            return rows
        return [_transform.apply(self.transform, row) for row in rows]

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
        rows = zip(self._transformed(pixels), *self._extras(picked, errors), strict=True)
        items = [(*tensors, *extras) for tensors, *extras in rows]
        return [item if len(item) > 1 else item[0] for item in items]

    def __getitem__(self, index: int) -> Any:
        return _subclass.batch_reader(self).__getitems__([range(len(self.locations))[index]])[0]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        _subclass.adopt(cls, PatchDataset)

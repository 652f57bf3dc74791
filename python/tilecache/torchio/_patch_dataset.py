"""Random patches, in place of `tio.Queue`."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
import torchio as tio
from torch.utils.data import Dataset, Sampler

from .._common.arguments import Array, check_int
from .._common.paths import PathLike
from .._common.progress import progress_bar
from .._errors import InvalidArgumentError
from .._reading.cache import Cache
from .._stored import Versioned
from ._preprocess import preprocessed
from ._subject import CachedSubject
from ._transforms import Transform, needs_whole_subjects, split, warn_if_for_whole_subjects
from ._weights import Weights


def _generator() -> np.random.Generator:
    """Follows PyTorch's seed, which a DataLoader makes differ by worker and by epoch."""
    return np.random.default_rng(int(torch.randint(2**62, ())))


class PatchDataset(Versioned, Dataset[tio.Subject]):
    """`samples_per_volume` random patches of each subject, or its own `num_samples`.

    `sampler` is a `tio.UniformSampler`, `LabelSampler` or `WeightedSampler`. For the last two, each
    subject's map is read once, here. `transform` gets each patch. `preprocess` gets each whole
    subject once, on `num_workers` threads, and the result is stored. A later run reuses it if
    only TorchIO's own code made it, or if there is a `cache_dir`.

    Without a `transform`, that of a `tio.SubjectsDataset` is taken. Its steps before the first
    random one are the `preprocess`, if they resample or normalise, or if there is a `cache_dir`.
    """

    def __init__(
        self,
        subjects: Sequence[tio.Subject] | tio.SubjectsDataset,
        samples_per_volume: int,
        sampler: tio.data.PatchSampler,
        *,
        transform: Transform | None = None,
        preprocess: Transform | None = None,
        cache_dir: PathLike | None = None,
        num_workers: int | None = 1,
        cache: Cache | None = None,
    ) -> None:
        if not isinstance(sampler, tio.UniformSampler | tio.WeightedSampler):
            raise InvalidArgumentError(
                "the sampler must be a tio.UniformSampler, LabelSampler or WeightedSampler, not "
                f"{type(sampler).__name__}: for a grid, use tilecache.torchio.GridSampler"
            )
        if isinstance(subjects, tio.SubjectsDataset):
            if not transform:
                transform = subjects._transform
                fixed, rest = split(transform)
                if preprocess is None and (cache_dir is not None or needs_whole_subjects(fixed)):
                    preprocess, transform = fixed, rest
                warn_if_for_whole_subjects(transform)
            subjects = subjects.dry_iter()
        self.transform = transform
        size = sampler.patch_size.tolist()
        self._subjects: list[CachedSubject] = []
        subjects = list(subjects)
        prepared = preprocessed(subjects, preprocess, cache_dir, num_workers)
        with progress_bar("opening subjects", len(subjects)) as progress:
            for each in prepared:
                self._subjects.append(CachedSubject(each, size, cache))
                progress.update()
        for subject in self._subjects:
            subject.check_fits(subject.spatial_shape)
        self._weights: list[Weights] = []
        if isinstance(sampler, tio.WeightedSampler):
            self._weights = [Weights(subject, sampler) for subject in self._subjects]
        counts = [
            check_int(each.subject.get("num_samples", samples_per_volume), "number of samples")
            for each in self._subjects
        ]
        if min(counts, default=0) < 0:
            raise InvalidArgumentError(f"the number of samples cannot be {min(counts)}")
        self._ends = np.cumsum([0, *counts])

    def __len__(self) -> int:
        return int(self._ends[-1])

    def __getitem__(self, index: int) -> tio.Subject:
        number = int(np.searchsorted(self._ends, range(len(self))[index], "right")) - 1
        subject = self._subjects[number]
        if self._weights:
            origin = self._weights[number].draw(_generator())
        else:
            origin = _generator().integers(np.subtract(subject.spatial_shape, subject.size) + 1)
        patch = subject.patch(origin)
        return self.transform(patch) if self.transform else patch

    def shuffled(self, subjects_at_once: int) -> Sampler[int]:
        """A loader's sampler that mixes the patches of a few subjects at a time, as a Queue does.

        Use it in place of `shuffle=True` if the subjects do not all fit in the cache.
        """
        if check_int(subjects_at_once, "number of subjects") < 1:
            raise InvalidArgumentError(f"subjects_at_once cannot be {subjects_at_once}")
        return _InGroups(self._ends, subjects_at_once)


class _InGroups(Versioned, Sampler[int]):
    def __init__(self, ends: Array, group: int) -> None:
        self._ends = ends
        self._group = group

    def __len__(self) -> int:
        return int(self._ends[-1])

    def __iter__(self) -> Iterator[int]:
        generator = _generator()
        subjects = generator.permutation(len(self._ends) - 1)
        for first in range(0, len(subjects), self._group):
            group = subjects[first : first + self._group]
            indexes = [np.arange(self._ends[at], self._ends[at + 1]) for at in group]
            yield from generator.permutation(np.concatenate(indexes)).tolist()

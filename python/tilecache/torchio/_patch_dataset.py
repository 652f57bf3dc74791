"""Random patches of subjects: a replacement for `tio.Queue`."""

from collections.abc import Iterable, Iterator, Sequence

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
from ._preprocess import prepare_subjects
from ._subject import CachedSubject, OpenedSubject
from ._subjects_dataset import SubjectsDataset
from ._transforms import Transform, needs_whole_subjects, split, warn_if_for_whole_subjects
from ._weights import Weights


def _generator() -> np.random.Generator:
    """A generator seeded from PyTorch's, which a DataLoader varies by worker and by epoch."""
    return np.random.default_rng(int(torch.randint(2**62, ())))


class PatchDataset(Versioned, Dataset[tio.Subject]):
    """A replacement for `tio.Queue`: random patches of subjects, which are never loaded whole.

    - `samples_per_volume`: the number of patches of each subject in an epoch, unless the subject
      has its own `num_samples`.
    - `sampler`: a `tio.UniformSampler`, `LabelSampler` or `WeightedSampler`. For the last two, each
      subject's map is scanned once, when the dataset is created.
    - `transform`: applied to each patch.
    - `preprocess`: applied once to each whole subject, on `num_workers` threads. The result is
      stored on disk. A later run reuses it if TorchIO's own code alone made it from files, or if
      `cache_dir` names a folder for it. Subjects' tensors are stored until the job ends.
    - `cache`: selects a daemon other than the default one.

    If `subjects` is a `tio.SubjectsDataset`, `transform` defaults to its transform. The steps
    before the first random one then become the default `preprocess`, provided that they resample,
    resize or normalise, or that `cache_dir` is given.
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
        if isinstance(subjects, tio.SubjectsDataset) and not transform:
            transform = subjects._transform
            fixed, rest = split(transform)
            if preprocess is None and (cache_dir is not None or needs_whole_subjects(fixed)):
                preprocess, transform = fixed, rest
            warn_if_for_whole_subjects(transform)
        self.transform = transform
        size = sampler.patch_size.tolist()
        self._subjects: list[CachedSubject] = []
        opened: Iterable[OpenedSubject]
        if isinstance(subjects, SubjectsDataset) and preprocess is None and cache_dir is None:
            opened = subjects._opened
        else:
            given = subjects.dry_iter() if isinstance(subjects, tio.SubjectsDataset) else subjects
            subjects = list(given)
            prepared = prepare_subjects(subjects, preprocess, cache_dir, num_workers)
            opened = (OpenedSubject.of(each, cache) for each in prepared)
        with progress_bar("opening subjects", len(subjects)) as progress:
            for each in opened:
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
        """A loader's sampler that mixes the patches of a few subjects at a time, like a Queue.

        Use it instead of `shuffle=True` if the subjects do not all fit in the cache.
        """
        if check_int(subjects_at_once, "number of subjects") < 1:
            raise InvalidArgumentError(f"subjects_at_once cannot be {subjects_at_once}")
        return _SubjectGroupSampler(self._ends, subjects_at_once)


class _SubjectGroupSampler(Versioned, Sampler[int]):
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

"""Measures each patch of a dataset: its resolution, its size on the slide, and its labels."""

import numpy as np
from numpy.typing import ArrayLike

from ..._common.arguments import Array, bad_value, int_array
from ..._common.progress import progress_bar
from ..._errors import InvalidArgumentError
from ..._native.threads import count_cpus, run_ahead, thread_pool
from ..._sampling.columns import common_runs
from ..._sampling.order import CHUNK_ROWS, positions
from .dataset_base import DatasetBase

# Without `labels=`, there is a column of shares for each number up to the greatest label.
_MAX_COLUMNS = 1024
_MAX_THREADS = 16
_PATCHES_PER_TASK = 512


def patch_mpp(dataset: DatasetBase) -> Array | None:
    table, options = dataset._table, dataset._scaling_options
    if table.mpp is None:
        return None
    if "mpp_tolerance" not in options and not dataset._without_mpp:
        return table.mpp.array
    which, requested = common_runs(table.slide, table.mpp)
    values, codes = np.unique(requested.values, return_inverse=True)
    keys = which.values * np.int64(len(values)) + codes
    pairs, pair_of_run = np.unique(keys, return_inverse=True)
    found = []
    for number, code in zip(*np.divmod(pairs, len(values)), strict=True):
        slide = dataset.slides[number]
        actual = slide._true_mpp(float(values[code]), dataset.size, options)
        found.append(np.nan if slide.path in dataset._without_mpp else actual)
    return np.repeat(np.array(found, float)[pair_of_run], which.counts)


def extents(dataset: DatasetBase) -> Array:
    table, spec = dataset._table, dataset._spec(True)
    runs, _ = common_runs(table.slide, table.scale)
    firsts = np.split(runs.starts, range(CHUNK_ROWS, len(runs.values), CHUNK_ROWS))
    parts = [spec.request(table.lookup(rows)).extents() for rows in firsts if len(rows)]
    found = np.repeat(np.concatenate([np.empty((0, 2)), *parts]), runs.counts, axis=0)
    found.flags.writeable = False
    return found


def _default_columns(counts: Array, dataset: DatasetBase, rows: Array) -> int:
    """The number of columns that the labels in `counts` need, which are of these `rows`."""
    for patch, label, _ in counts[(counts[:, 1] < 0) | (counts[:, 1] >= _MAX_COLUMNS)][:1]:
        mask = dataset._images[1].images[dataset._table.slide.take(rows[[patch]])[0]]
        raise InvalidArgumentError(
            f"{mask.path!r} has the label {label}, which is not from 0 to {_MAX_COLUMNS - 1}: "
            f"name the columns, as in mask_shares(labels=[0, {label}])"
        )
    return int(counts[:, 1].max()) + 1


def mask_shares(dataset: DatasetBase, labels: ArrayLike | None) -> Array:
    if len(dataset._images) < 2:
        raise InvalidArgumentError("the dataset has no masks: pass masks= when you create it")
    wanted = None if labels is None else int_array(labels, "labels")
    if wanted is not None and wanted.ndim != 1:
        raise bad_value("labels must be a list of the masks' labels", labels)
    table, spec = dataset._table, dataset._spec(True)
    known = min(max(2, dataset._label_count), _MAX_COLUMNS)
    shares = np.zeros((len(table), known if wanted is None else len(wanted)), np.float32)

    def count(rows: Array) -> tuple[Array, Array]:
        return rows, spec.request(table.lookup(rows), -1, on_error="raise").count_labels()

    threads = min(_MAX_THREADS, count_cpus())
    tasks = positions(0, len(table), _PATCHES_PER_TASK)
    with (
        thread_pool(threads, "tilecache-shares") as pool,
        progress_bar("measuring masks", len(table)) as progress,
    ):
        for future in run_ahead((pool.submit(count, rows) for rows in tasks), 2 * threads):
            rows, counts = future.result()
            if wanted is None:
                entries, columns = np.arange(len(counts)), counts[:, 1]
                if (missing := _default_columns(counts, dataset, rows) - shares.shape[1]) > 0:
                    shares = np.pad(shares, ((0, 0), (0, missing)))
            else:
                entries, columns = np.nonzero(counts[:, 1:2] == wanted)
            shares[rows[counts[entries, 0]], columns] = counts[entries, 2] / np.prod(dataset.size)
            progress.update(len(rows))
    return shares

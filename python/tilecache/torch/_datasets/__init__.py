"""The datasets of patches. Each module imports only those below it in this list.

- `random_patches`, `patch_dataset`: the public `RandomPatches` and `PatchDataset`.
- `subsets`, `preview`: subsets, splits and sums of datasets, and their display in a notebook.
- `items`: makes items and batches from the pixels that were read.
- `dataset_base`: the attributes of a `PatchDataset`, and what a loader needs of a dataset.
- `cohort_patches`: places patches in the tissue of each slide of a cohort.
- `keywords`, `checks`: validation, before the slides are opened and after.
- `label_encoding`, `transforms`, `subclassing`: labels, transforms and users' subclasses.
"""

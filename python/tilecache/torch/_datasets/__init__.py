"""The datasets of patches. Each module imports only those below it in this list.

- `random_patches`, `patch_dataset`: the public `RandomPatches` and `PatchDataset`.
- `subsets`, `preview`: subsets, splits and sums of datasets, and their display in a notebook.
- `patch_table`: the attributes of a `PatchDataset`, on which those two modules work.
- `cohort_patches`: places patches in the tissue of each slide of a cohort.
- `keywords`, `checks`: validation, before the slides are opened and after.
- `label_encoding`, `transforms`, `subclassing`: labels, transforms and users' subclasses.
"""

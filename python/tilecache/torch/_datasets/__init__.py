"""The datasets of patches. Each module imports only those below it in this list.

- `random_patches`, `patch_dataset`: the public `RandomPatches` and `PatchDataset`.
- `preview`, `augmented_preview`: a dataset's pictures, in a notebook or a folder.
- `slide_files`, `measures`: a dataset's .h5 files, and its patches' extents and shares of labels.
- `subsets`: subsets, splits and sums of datasets.
- `items`: makes items and batches from the pixels that were read.
- `dataset_base`: the attributes of a `PatchDataset`, and what a loader needs of a dataset.
- `random_sources`: finds what a `RandomPatches` draws from.
- `cohort_patches`: places patches in the tissue of each slide of a cohort.
- `weights`: the probabilities of random patches.
- `keywords`, `checks`: validation, before the slides are opened and after.
- `context`: the arguments and the Python transforms of context patches.
- `label_encoding`, `transforms`, `subclassing`: labels, transforms and users' subclasses.
"""

"""Opening and reading slides and volumes. Each module imports only those below it in this list.

- `cache`: the public `Cache`, and the functions that return one.
- `opening`: opens files, one or many at a time.
- `slide`, `volume`: the public image classes, helped by `notebook`, `pictures`, `slicing` and
  `tissue_mask`.
- `batches`: `read_batch`, `batches` and `prefetch`.
- `pipeline`: streams batches through the library's threads.
- `request`: validates a batch of patches, and converts it to the C ABI's form.
- `scaling`: the options of reads by mpp.
- `image`: what slides and volumes share.
- `connection`: a lazy connection to a daemon.
"""

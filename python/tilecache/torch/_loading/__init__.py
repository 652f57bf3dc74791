"""The loader. Each module imports only those below it in this list.

- `loader`: the public `PatchLoader`, helped by `by_slide`.
- `sampler_order`, `slide_sampler`: the order of any sampler, and the public `SlideSampler`.
- `loader_state`: a loader's position, and resuming from it.
- `sharding`: whether ranks divide the patches, helped by `agreement`, `description` and `ranks`.
- `batch_reader`: turns an order into batches, helped by `workers`, `pipelining`, `buffers`,
  `bags` and `devices`.
"""

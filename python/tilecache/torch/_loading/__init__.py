"""The order and the batching of patches. Each module imports only those below it in this list.

- `loader`: the public `PatchLoader`, helped by `by_slide` and `sharding`.
- `sampler_replay`, `loader_state`: resuming from a checkpoint.
- `slide_sampler`: the public `SlideSampler`.
- `block_shuffle`, `ranks`: the "blocks" order, and messages between the ranks of a job.
- `batch_reader`: reads batches into tensors, helped by `devices` and `pipelining`.
"""

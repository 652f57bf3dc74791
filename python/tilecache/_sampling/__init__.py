"""Which patches a dataset has, and in which order they are read. Nothing here needs PyTorch.

Each module imports only those below it in this list.

- `machine_order`, `random_order`, `block_order`: the orders that need more than arithmetic.
- `order`: the `Order` interface, and the sequential, shuffled and by-slide orders.
- `spec`: what is read for each sample.
- `table`: the immutable table of a dataset's patches.
- `columns`: the table's run-length encoded columns.
- `shard`, `permutation`: a rank's part of an order, and keyed random numbers.
"""

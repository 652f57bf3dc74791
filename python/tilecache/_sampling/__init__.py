"""Which patches a dataset has, and in which order they are read. Nothing here needs PyTorch.

Each module imports only those below it in this list.

- `machine_order`, `random_order`, `block_order`, `bag_order`: the orders that need more than
  arithmetic.
- `class_centres`: keeps the centres of random patches in classes of their masks.
- `order`: the `Order` interface, and the sequential, shuffled and by-slide orders.
- `spec`: what is read for each sample.
- `table`: the immutable table of a dataset's patches.
- `slide_rows`: a table's rows, grouped by slide.
- `columns`: the table's run-length encoded columns.
- `shard`, `permutation`: a rank's part of an order, and keyed random numbers.
"""

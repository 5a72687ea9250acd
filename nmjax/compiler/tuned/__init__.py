"""The tuned back end: a `vmap` that lays out each operation for speed."""

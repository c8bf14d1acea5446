"""A model whose layers lie on several MPI ranks. Rank 0 keeps the sequences, and steps pass round a ring."""

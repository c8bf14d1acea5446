"""Weight formats as plain data, and readers of the checkpoints that hold them."""

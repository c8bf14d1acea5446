"""The drafters that checkpoints bring along, as second programs."""

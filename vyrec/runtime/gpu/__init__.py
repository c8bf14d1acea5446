"""Runs programs on any GPU. A back end implements `context.py`, `kernels.py` and `queue.py` for its driver."""

"""Passes on kernels, buffers and dispatches."""

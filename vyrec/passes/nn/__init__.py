"""Passes on graphs of tensors."""

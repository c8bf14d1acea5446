"""Keeps prefixes on disk, so that they outlast a process."""

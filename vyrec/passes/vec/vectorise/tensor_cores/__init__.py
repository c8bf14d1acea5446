"""Dot products on a GPU's tensor cores, and the paths by which their operands reach them."""

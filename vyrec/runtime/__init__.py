"""Runs compiled programs: artifacts, weights, the cache of pages and the workers. Nothing here imports xDSL."""

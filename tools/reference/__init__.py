"""The pages of docs/ that are generated, one a module."""

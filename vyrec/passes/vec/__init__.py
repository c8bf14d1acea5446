"""Passes on vectors."""

"""Passes that turn a kernel into a grid of tasks on blocks."""

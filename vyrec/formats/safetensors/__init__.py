"""Reads folders of safetensors files."""

"""Tiny seeded models of every family, written as Hugging Face folders and as GGUF files."""

from support.gguf_file import FORMATS, random_blocks, write_gguf
from support.hub_folder import write_hub
from support.variants import VARIANTS

"""The generated binding is up to date."""

import runpy
from pathlib import Path


def test_the_binding_is_what_the_generator_writes():
    generator = runpy.run_path(str(Path(__file__).parents[2] / "tools/generate_vulkan_binding.py"))
    assert generator["BINDING"].read_text() == generator["generate"]()

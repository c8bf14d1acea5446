"""Runs the FileCheck test of an installed example: `lit -v examples/fewer-experts`."""

# ruff: noqa: F821 (lit defines `config` and `lit_config`)
import os
import tempfile

import lit.formats

config.name = "vyrec-examples"
config.suffixes = [".mlir"]
config.test_format = lit.formats.ShTest()
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = lit_config.params.get("scratch") or tempfile.mkdtemp(prefix="vyrec-lit-")
config.environment |= {name: os.environ[name] for name in ("PYTHONPATH", "VYREC_CACHE") if name in os.environ}

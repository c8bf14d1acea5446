"""Tests that run IR text through `vyrec-opt` and match its output with `filecheck`."""

# ruff: noqa: F821 (lit defines `config` and `lit_config`)
import os
import sysconfig
import tempfile

import lit.formats

config.name = "vyrec"
config.suffixes = [".mlir"]
config.test_format = lit.formats.ShTest()
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = lit_config.params.get("scratch") or tempfile.mkdtemp(prefix="vyrec-lit-")
config.environment["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), config.environment["PATH"]])
if "PYTHONPATH" in os.environ:
    config.environment["PYTHONPATH"] = os.environ["PYTHONPATH"]

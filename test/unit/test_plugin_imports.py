"""The compile cache notices a change in what a plugin imports or reads."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from vyrec.driver import cache, compiler
from vyrec.driver.compiler.toolchain import Toolchain
from vyrec.driver.loading.artifacts import artifact_for
from vyrec.driver.options import Options
from vyrec.driver.sources.kinds import IrSource
from vyrec.runtime.artifact import Artifact, read_artifact

MANIFEST = read_artifact(Path(__file__).parents[1] / "releases/2/avx2").manifest
PLUGIN = """
import importlib, os, runpy, sys
from pathlib import Path
from xdsl.passes import ModulePass
import vyrec
{top}

@vyrec.register_pass(level="nn")
class Give(ModulePass):
    name = "give"

    def apply(self, ctx, module):
        {inside}
        return value
"""
BESIDE = "sys.path.insert(0, os.path.dirname(__file__)); from knob import value"
WAYS = {
    "on the path": ("from knob import value", "", "path/knob.py"),
    "sibling": (BESIDE, "", "own/knob.py"),
    "transitive": ("from middle import value", "", "path/knob.py"),
    "inside a pass": ("", "from middle import value", "path/knob.py"),
    "computed name": ("", "value = importlib.import_module('k' + 'nob').value", "path/knob.py"),
    "namespace package": ("from space import knob; value = knob.value", "", "path/space/knob.py"),
    "by its path": ("value = runpy.run_path(str(Path(__file__).with_name('knob.py')))['value']", "", "own/knob.py"),
    "data": ("", "value = int(Path(__file__).with_name('knob.txt').read_text()[-1])", "own/knob.txt"),
}


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    """The value that the plugin's pass gave, and whether it ran. The rest of the compile is left out."""

    def run_pass(source, options, *_):
        toolchain = Toolchain(options)
        with toolchain.active():
            runs.append(toolchain.extra_passes[0].pass_.apply(None, None))
        return Artifact(MANIFEST, bytes(runs[-1:]))

    def compile_with(plugin="own/plugin.py"):
        runs.clear()
        return artifact_for(IrSource("text", ""), Options(plugins=(plugin,))).code[0], bool(runs)

    runs, modules = [], set(sys.modules)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VYREC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(compiler, "compile_source", run_pass)
    write("path/middle.py", "from knob import value")
    monkeypatch.syspath_prepend(tmp_path / "path")
    yield compile_with
    for name in set(sys.modules) - modules:
        if name.split(".")[0] in ("knob", "middle", "space", "pack"):
            del sys.modules[name]


def write(name, text):
    """With one time, as quick edits have, so that cached bytecode seems current."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    os.utime(name, (1e9, 1e9))
    importlib.invalidate_caches()


def write_plugin(top, inside="", name="own/plugin.py"):
    write(name, PLUGIN.format(top=top, inside=inside))


@pytest.mark.parametrize("way", WAYS)
def test_an_edit_compiles_again_and_nothing_else_does(compiled, way):
    top, inside, file = WAYS[way]
    write_plugin(top, inside)
    for value in (1, 2):
        write(file, f"value = {value}")
        assert compiled() == (value, True)
        write(file, f"value = {value}")
        assert compiled() == (value, False)


@pytest.mark.parametrize("way", ["transitive", "inside a pass", "computed name"])
def test_a_module_that_the_program_imported_before_its_edit(compiled, way):
    write_plugin(*WAYS[way][:2])
    write("path/knob.py", "value = 1")
    importlib.import_module("middle")
    write("path/knob.py", "value = 2")
    assert (compiled(), compiled()) == ((2, True), (2, False))


def test_a_module_that_appears_or_is_shadowed(compiled, monkeypatch):
    write_plugin("try: from knob import value\nexcept ImportError: value = 0")
    assert compiled() == (0, True)
    write("path/knob.py", "value = 1")
    assert compiled() == (1, True)
    write("first/knob.py", "value = 2")
    monkeypatch.syspath_prepend(Path("first").absolute())
    assert compiled() == (2, True)


def test_equal_plugins_with_different_siblings(compiled):
    for value in (1, 2):
        write_plugin(BESIDE, name=f"{value}/plugin.py")
        write(f"{value}/knob.py", f"value = {value}")
        assert compiled(f"{value}/plugin.py") == (value, True)


def test_a_module_of_a_package_depends_on_the_rest(compiled):
    write("path/pack/__init__.py", "from .knob import value")
    write_plugin("from . import value", name="path/pack/plugin.py")
    for value in (1, 2):
        write("path/pack/knob.py", f"value = {value}")
        assert (compiled("pack.plugin"), compiled("pack.plugin")) == ((value, True), (value, False))


def test_an_upgraded_library_is_not_cached_by_a_process_that_has_the_old_one(compiled, monkeypatch):
    write_plugin("from middle import value")
    write("site-packages/knob.py", "value = 1")
    monkeypatch.syspath_prepend(Path("site-packages").absolute())
    assert (compiled(), compiled()) == ((1, True), (1, False))
    write("site-packages/knob.py", "value = 22")
    assert (compiled(), compiled()) == ((1, True), (1, True))


def test_another_process_finds_the_compile_without_running_the_plugin(compiled):
    write_plugin(BESIDE)
    write("own/knob.py", "value = 1")
    compiled()
    code = (
        "import sys; from vyrec.driver.loading.artifacts import *; "
        "print(artifact_for(IrSource('text', ''), Options(plugins=('own/plugin.py',))).code[0], 'xdsl' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1 False\n"
    next(cache.cache_folder().glob("*.json")).write_text("[[1]]")
    assert compiled() == (1, True)

"""Runs each lit test under pytest, in this process: to start Python takes longer than most RUN lines do."""

import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import click
import filecheck.main
import pytest
from click.testing import CliRunner
from lit.ShUtil import ShParser

from vyrec.cli import main, opt
from vyrec.passes.pipeline import PASSES, XDSL_SUMMARIES

HERE = Path(__file__).parent
LIT = Path(sysconfig.get_path("scripts")) / "lit"
SPLIT = "// -----\n"


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1)
def check(arguments):
    filecheck.main.main(["filecheck", *arguments])


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1)
def external(arguments):
    run = subprocess.run(arguments, input=sys.stdin.read(), capture_output=True, text=True)
    click.echo(run.stdout, nl=False)
    click.echo(run.stderr, nl=False, err=True)
    sys.exit(run.returncode)


TOOLS = {"vyrec": main, "vyrec-opt": opt.main, "filecheck": check}


def run_line(line):
    """A pipeline, in which every command must succeed, or fail if it follows `not`."""
    text = ""
    for command in ShParser(line).parse().commands:
        must_fail, redirects = command.args[0] == "not", dict(command.redirects)
        name, *arguments = command.args[must_fail:]
        if source := redirects.pop(("<",), None):
            text = Path(source).read_text()
        tool, arguments = (TOOLS[name], arguments) if name in TOOLS else (external, [name, *arguments])
        result = CliRunner().invoke(tool, arguments, text, catch_exceptions=False, prog_name=name)
        assert bool(result.exit_code) == must_fail, f"{line}\n{name} ended with {result.exit_code}:\n{result.output}"
        text = result.output if redirects.pop((">&", 2), None) else result.stdout
        if destination := redirects.pop((">",), None):
            Path(destination).write_text(text)
        assert not redirects, f"only lit knows {redirects}"


def run_file(path, scratch):
    lines = re.findall(r"RUN: (.*)", path.read_text())
    assert lines
    for line in lines:
        run_line(line.replace("%s", str(path)).replace("%t", str(scratch / "t")))


@pytest.mark.parametrize("name", sorted(str(path.relative_to(HERE)) for path in HERE.rglob("*.mlir")))
def test_lit(name, tmp_path):
    run_file(HERE / name, tmp_path)


@pytest.mark.parametrize("name", sorted(PASSES.keys() - XDSL_SUMMARIES.keys()))
def test_each_pass_has_a_file_whose_checks_fail_without_it(name, tmp_path, monkeypatch):
    """The chunks that expect an error are left out: a pass must do more than refuse."""
    chunks = (HERE / "passes" / f"{name}.mlir").read_text().split(SPLIT)
    file = tmp_path / f"{name}.mlir"
    file.write_text(SPLIT.join(chunk for chunk in chunks if "expected-error" not in chunk))
    run_file(file, tmp_path)
    monkeypatch.setattr(PASSES[name], "apply", lambda *_: None)
    with pytest.raises(AssertionError, match="filecheck ended with 1"):
        run_file(file, tmp_path)


@pytest.mark.parametrize("line", ["echo other | filecheck %s", "echo nn.nonsense | vyrec-opt | cat", "not echo"])
def test_a_wrong_line_fails(line):
    with pytest.raises(AssertionError, match="ended with"):
        run_line(line.replace("%s", str(HERE / "passes/fold-convert.mlir")))


def test_lit_itself_runs_the_installed_tools(tmp_path):
    run = subprocess.run([LIT, "-v", f"-Dscratch={tmp_path}", HERE / "opt.mlir"], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr

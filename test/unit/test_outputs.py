"""No command replaces or deletes a file of the user's."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from vyrec import ConfigError
from vyrec.cli import opt
from vyrec.tools.bench.trace import check_trace, write_trace
from vyrec.tools.check import reproducer
from vyrec.tools.reproducers import write_reproducer

NORM = """// Mine.
!x = !nn.tensor<[1, 32], f32>
nn.program @p {inputs = ["x"], outputs = ["y"]} (%x: !x) {
  %y = nn.rms_norm %x {eps = 0.5} : !x
  nn.output[%y]
}
"""


@pytest.fixture(autouse=True)
def norm(cli):
    Path("norm.mlir").write_text(NORM)


def vyrec_opt(*arguments, code=0):
    result = CliRunner().invoke(opt.main, ["--cse", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_a_dump_keeps_what_was_edited_copied_linked_or_added():
    vyrec_opt("norm.mlir", "--dce", "--dump-ir", "d")
    first = contents("d")
    shutil.copy("d/000-input.mlir", "d/000-input-copy.mlir")
    Path("d/000-input.mlir").write_bytes(first["000-input.mlir"].replace(b"0.5", b"0.7"))
    Path("d/2026-notes.mlir").write_text("// Notes.")
    Path("d/001-cse.mlir").unlink()
    Path("d/001-cse.mlir").symlink_to("../norm.mlir")
    mine = {name: text for name, text in contents("d").items() if name != "002-dce.mlir"}
    for _ in range(2):
        assert "The new one is 000-input.2.mlir" in vyrec_opt("norm.mlir", "--dump-ir", "d").stderr
        now = contents("d")
        assert now.items() >= mine.items() and now.keys() - mine.keys() == {"000-input.2.mlir", "001-cse.2.mlir"}


@pytest.mark.parametrize("target", ["avx2", "vulkan lanes=32", "cuda sm=86"])
def test_a_dump_replaces_all_files_of_the_last(cli, target):
    cli("compile", "norm.mlir", "--target", target, "-o", "out", "--dump-ir", "d")
    vyrec_opt("norm.mlir", "--dump-ir", "d")
    assert contents("d").keys() == {"000-input.mlir", "001-cse.mlir"}


@pytest.mark.parametrize("source", ["d/002-dce.mlir", "link.mlir", "config.toml"])
def test_a_dump_keeps_its_own_source(cli, source):
    vyrec_opt("norm.mlir", "--dce", "--dump-ir", "d")
    Path("link.mlir").symlink_to("d/002-dce.mlir")
    Path("config.toml").write_text("[model]\nsource = 'd/002-dce.mlir'")
    before = Path("d/002-dce.mlir").read_text()
    cli("compile", source, "--emit", "exec", "--dump-ir", "d")
    vyrec_opt("link.mlir", "--dump-ir", "d")
    assert Path("d/002-dce.mlir").read_text() == before


def test_a_dump_inside_a_new_artifact_is_refused_at_once(cli):
    assert "--dump-ir" in cli("compile", "norm.mlir", "-o", "out", "--dump-ir", "out/d", code=2).stderr
    assert os.listdir() == ["norm.mlir"]


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_no_output_replaces_a_file_of_a_model(cli, tiny, name):
    before = contents(shutil.copytree(tiny, "model"))
    Path("blob").hardlink_to(f"model/{name}")
    Path("link").symlink_to(f"model/{name}")
    for path in (f"model/{name}", "blob", "link"):
        assert "would be lost" in cli("bench", "absent", "--trace", path, code=1).stderr
        assert "would be lost" in cli("check", "absent", "--reproducer", path, code=1).stderr
        assert "would be lost" in vyrec_opt("norm.mlir", "-o", path, code=1).stderr
    assert contents("model") == before


def test_opt_replaces_a_plain_file_but_not_its_input():
    Path("hard").hardlink_to("norm.mlir")
    Path("soft").symlink_to("norm.mlir")
    for path in ("norm.mlir", "hard", "soft"):
        assert "is an input" in vyrec_opt("norm.mlir", "-o", path, code=1).stderr
    with open("norm.mlir") as source:
        command = [sys.executable, "-c", "from vyrec.cli.opt import main; main()", "-o", "soft"]
        assert b"is an input" in subprocess.run(command, stdin=source, capture_output=True).stderr
    Path("out").write_text("Anything.")
    for name in ("out", "new.model", "new.model"):
        vyrec_opt("norm.mlir", "-o", name)
    assert Path("norm.mlir").read_text() == NORM and "nn.rms_norm" in Path("out").read_text()


def test_a_trace_replaces_a_trace_or_an_empty_file():
    (path := Path("trace.json")).touch()
    for worker in ("first", "second"):
        write_trace(path, {}, [], [worker])
        assert worker in path.read_text()
    with pytest.raises(ConfigError, match="is not a trace"):
        check_trace(Path("norm.mlir"))


def test_an_edited_reproducer_keeps_its_name(cli):
    for _ in range(2):
        assert (path := reproducer.free_place("m")) == Path("m.reproducer.mlir")
        write_reproducer(path, reproducer.FLAG, "vyrec check", NORM)
    assert "is an input" in cli("check", path, "--reproducer", path, code=1).stderr
    path.write_text(path.read_text() + "// Mine.\n")
    assert reproducer.free_place("m") == Path("m.2.reproducer.mlir")
    assert "is edited" in cli("check", "norm.mlir", "--reproducer", path, code=1).stderr


def test_piped_ir_is_read_as_a_file_is(cli):
    result = CliRunner().invoke(opt.main, [], input=NORM.encode().replace(b'"y"', b'"\xff"'))
    assert result.exit_code == 1 and "not UTF-8" in result.stderr
    text = cli("compile", "norm.mlir", "--emit", "exec").stdout
    assert "ok" in cli("kernel", "-", stdin=f"\ufeff{text}".replace("\n", "\r\n").encode()).stdout

"""`vyrec compile --library`, as far as it can be seen without a C compiler. test/examples runs the code."""

import errno
import os
from pathlib import Path

import pytest
from support.tiny_runs import SIZES

from vyrec.passes.generate_interface.features import BITS
from vyrec.targets.cpu import KNOWN_FEATURES

EM_AARCH64 = 183


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_every_feature_can_be_checked():
    assert BITS.keys() == frozenset().union(*KNOWN_FEATURES.values())


def test_another_cpu_gets_its_code_and_weights_beside_the_files_of_others(cli, tiny, monkeypatch):
    Path("notes.txt").write_text("mine")
    arguments = ("compile", tiny, "--library", "--pack-weights", "--target", "aarch64", "--prefix", "Arm_1", "-o", ".")
    cli(*arguments)
    files = contents(".")
    assert files.keys() == {"notes.txt", "Arm_1.o", "Arm_1.h", "Arm_1.weights"}
    assert files["Arm_1.o"][18] == EM_AARCH64
    assert f"#define ARM_1_WEIGHTS_BYTES ((size_t){len(files['Arm_1.weights'])})" in files["Arm_1.h"].decode()

    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "posix_fallocate", full)
    assert "No space left" in cli(*arguments, "--context", 7, code=1).stderr
    assert contents(".") == files


def test_a_source_without_weights_gives_only_code(cli):
    Path("sizes.toml").write_text(SIZES)
    assert "no weights to pack" in cli("compile", "sizes.toml", "--library", "--pack-weights", code=1).stderr
    assert os.listdir() == ["sizes.toml"]
    result = cli("compile", "sizes.toml", "--library", "--print-ir-after", "generate-interface")
    assert "not written" in result.stdout and "vec.function @model_feed" in result.stderr
    assert contents("sizes-library").keys() == {"model.o", "model.h"}


def test_the_text_of_a_library_compiles_to_the_same_files(cli, tiny):
    Path("a.mlir").write_text(cli("compile", tiny, "--library", "--emit", "vec").stdout)
    cli("compile", tiny, "--library", "-o", "direct")
    cli("compile", "a.mlir", "--library", "-o", "again")
    assert contents("again") == contents("direct")
    assert "named model" in cli("compile", "a.mlir", "--library", "--prefix", "b", code=1).stderr
    assert "with --library" in cli("compile", "a.mlir", code=1).stderr


@pytest.mark.parametrize("name", ["model.h", "model.o", "model.weights"])
def test_a_file_of_the_user_is_not_replaced(cli, tiny, name):
    Path(name).write_bytes(b"\x7fELF of mine")
    assert (
        "not part of a vyrec library" in cli("compile", tiny, "--library", "--pack-weights", "-o", ".", code=1).stderr
    )
    assert "not a folder" in cli("compile", tiny, "--library", "-o", f"{name}/inside", code=1).stderr
    assert contents(".") == {name: b"\x7fELF of mine"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *((("--prefix", prefix), "cannot start a C name") for prefix in ("", "1a", "a-b", "../a", "_a", "a__b", "é")),
        (("--target", "vulkan"), "cannot be vulkan"),
        (("--emit", "nn"), "no nn stage"),
    ],
)
def test_refusals(cli, tiny, options, message):
    assert message in cli("compile", tiny, "--library", *options, code=1).stderr
    assert os.listdir() == []


@pytest.mark.parametrize("options", [("--pack-weights",), ("--prefix", "a")])
def test_the_options_of_a_library_need_one(cli, tiny, options):
    assert "Add --library" in cli("compile", tiny, *options, code=2).stderr

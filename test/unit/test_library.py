"""`vyrec compile --library`, as far as it can be seen without a C compiler. test/examples runs the code."""

import errno
import os
from pathlib import Path

import pytest
from support.tiny_runs import SIZES

from vyrec.backends.cpu.generate_interface.features import BITS
from vyrec.errors import ArtifactError
from vyrec.targets.cpu import KNOWN_FEATURES
from vyrec.tools.library.folder import publish
from vyrec.tools.library.header import BANNER

EM_AARCH64 = 183
EMPTY_STEP = """
!t = !exec.buffer<[tokens], u32>
builtin.module attributes {vyrec.context = "100"} {
  exec.program @step {inputs = ["tokens", "positions", "tables", "pages", "rows"], outputs = ["logits"],
      bounds = [["tokens", 8], ["outputs", 8], ["page_entries", 99]]}
      (%tokens: !t, %positions: !t, %tables: !t, %pages: !exec.buffer<[page_entries], u32>,
       %rows: !exec.buffer<[outputs], u32>, %logits: !exec.buffer<[outputs, 77], f32>) { exec.barrier }
}
"""


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_every_feature_can_be_checked():
    assert BITS.keys() == frozenset().union(*KNOWN_FEATURES.values())


def test_another_cpu_gets_its_code_and_weights_beside_the_files_of_others(cli, tiny):
    Path("notes.txt").write_text("mine")
    cli("compile", tiny, "--library", "--pack-weights", "--target", "aarch64", "--prefix", "Arm_1", "-o", ".")
    files = contents(".")
    assert files.keys() == {"notes.txt", "Arm_1.o", "Arm_1.h", "Arm_1.weights"}
    assert files["Arm_1.o"][18] == EM_AARCH64
    assert f"#define ARM_1_WEIGHTS_BYTES ((size_t){len(files['Arm_1.weights'])})" in files["Arm_1.h"].decode()


def test_a_failure_leaves_the_old_files_and_no_new_folder(tmp_path):
    def fill_the_disk(file):
        file.write(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    publish(tmp_path, "model", {".h": lambda file: file.write(BANNER.encode())})
    for folder in (tmp_path, tmp_path / "new/inner"):
        with pytest.raises(ArtifactError, match="No space left"):
            publish(folder, "model", {".h": lambda file: file.write(b"new"), ".weights": fill_the_disk})
        assert contents(tmp_path) == {"model.h": BANNER.encode()}


def test_a_source_without_weights_gives_only_code(cli):
    Path("sizes.toml").write_text(SIZES)
    assert "no weights to pack" in cli("compile", "sizes.toml", "--library", "--pack-weights", code=1).stderr
    assert os.listdir() == ["sizes.toml"]
    result = cli("compile", "sizes.toml", "--library", "--print-ir-after", "generate-interface")
    assert "not written" in result.stdout and "vec.function @model_feed" in result.stderr
    assert contents("sizes-library").keys() == {"model.o", "model.h"}


def test_the_text_of_a_library_compiles_to_the_same_files(cli):
    Path("step.mlir").write_text(EMPTY_STEP)
    Path("a.mlir").write_text(cli("compile", "step.mlir", "--library", "--emit", "vec").stdout)
    cli("compile", "step.mlir", "--library", "-o", "direct")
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
    assert "no folder" in cli("compile", tiny, "--library", "-o", f"{name}/inside", code=1).stderr
    assert contents(".") == {name: b"\x7fELF of mine"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *((("--prefix", prefix), "cannot start a C name") for prefix in ("", "1a", "a-b", "../a", "_a", "a__b", "é")),
        (("--target", "vulkan"), "cannot be a GPU"),
        (("--emit", "nn"), "no nn stage"),
    ],
)
def test_refusals(cli, tiny, options, message):
    assert message in cli("compile", tiny, "--library", *options, code=1).stderr
    assert os.listdir() == []


@pytest.mark.parametrize("options", [("--pack-weights",), ("--prefix", "a")])
def test_the_options_of_a_library_need_one(cli, tiny, options):
    assert "Add --library" in cli("compile", tiny, *options, code=2).stderr

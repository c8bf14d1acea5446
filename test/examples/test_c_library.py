"""Libraries, built with `cc` and compared with `vyrec.load` bit for bit."""

import ctypes
import mmap
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from support import VARIANTS, qwen3_5
from support.hub_folder import write_hub
from support.named_outputs import NAMES, write_family
from support.scaled import DTYPES, write_scaled
from support.tensors import random_tensors
from support.tiny_runs import write_tiny

import vyrec
from vyrec.backends.cpu.generate_interface import features
from vyrec.backends.cpu.generate_interface.interface import SEAL_AT, WEIGHTS_AT, Status
from vyrec.cli import main
from vyrec.runtime import pieces

EXAMPLE = Path(__file__).parents[2] / "examples/c/decode.c"
HIDDEN_STATES = EXAMPLE.parents[1] / "hidden-states/vyrec_hidden_states.py"
STRICT = ("-Wall", "-Wextra", "-Werror", "-pedantic")
VOCAB = 101
PROMPT = np.random.default_rng(0).integers(VOCAB, size=700).tolist()
"""Longer than a step."""


def run(*command, code=0):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=60)
    assert result.returncode == code, result.stderr
    return result


def compile_library(source, folder, *options):
    arguments = ["compile", source, "--library", "--pack-weights", "-o", folder, *options]
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def dirty(size, alignment=64):
    """Memory that reads as NaN, as nothing may rely on zeros. To touch what follows it is a crash."""
    end = size + -size % mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + end), mmap.PAGESIZE, 0) == 0
    memory = pages[(end - size) // alignment * alignment :][:size]
    memory[:] = 0xFF
    return memory


def copied(data):
    memory = dirty(len(data))
    memory[:] = data
    return memory


class Library:
    """The functions through ctypes, and the sizes that a C compiler reads in the header."""

    def __init__(self, folder, prefix, longest=1024):
        sizes = f"const size_t sizes[] = {{{prefix.upper()}_ENGINE_BYTES, "
        sizes += "".join(f"{prefix.upper()}_SEQUENCE_BYTES({tokens}), " for tokens in (1, longest)) + "};"
        (folder / "sizes.c").write_text(f'#include "{prefix}.h"\n{sizes}\n')
        run("cc", "-shared", "-fPIC", folder / "sizes.c", folder / f"{prefix}.o", "-o", folder / f"{prefix}.so")
        self.code, self.prefix = ctypes.CDLL(str(folder / f"{prefix}.so")), prefix
        self.engine_bytes, self.short, self.long = (ctypes.c_size_t * 3).in_dll(self.code, "sizes")
        self.weights = copied(np.fromfile(folder / f"{prefix}.weights", np.uint8))

    def call(self, name, *arguments):
        function = getattr(self.code, f"{self.prefix}_{name}")
        function.restype = ctypes.c_char_p if name in ("describe", "output_name", "output_format") else ctypes.c_int64
        return function(*(ctypes.c_int64(a.ctypes.data if isinstance(a, np.ndarray) else a) for a in arguments))

    def engine(self, weights=None, threads=1, status=Status.OK):
        engine, weights = dirty(self.engine_bytes), self.weights if weights is None else weights
        assert self.call("init", engine, len(engine), weights, len(weights), threads) == status
        return engine

    def sequence(self, size=None):
        sequence = dirty(size or self.long)
        assert self.call("start", sequence, len(sequence)) == Status.OK
        return sequence

    def feed(self, engine, sequence, tokens, rows=1, status=Status.OK):
        logits = dirty(4 * VOCAB * max(rows, 0), 4).view(np.float32)
        assert self.call("feed", engine, sequence, np.array(tokens, np.int32), len(tokens), logits, rows) == status
        return logits


@pytest.fixture(scope="module")
def experts(tmp_path_factory):
    """MLA and experts, whose weights are stacked, cut and transposed. Some are FP8, with scales."""
    config = VARIANTS["v2-lite"] | {"moe_intermediate_size": 32}
    tensors = {name: values.astype(DTYPES["bf16"]) for name, values in random_tensors(config, 0).items()}
    folder = tmp_path_factory.mktemp("experts")
    return write_scaled(folder, config, tensors, re.compile("kv_b|down_proj").search, block=(12, 32))[0]


@pytest.fixture(scope="module")
def folder(tiny, experts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    compile_library(tiny, folder, "--context", 1000)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pieces, "PIECE_BYTES", 1)
        compile_library(experts, folder, "--prefix", "vyrec")  # The code's own names start so too.
    return folder


@pytest.fixture(scope="module")
def library(folder):
    return Library(folder, "model")


@pytest.fixture(scope="module")
def decode(folder):
    run("cc", "-std=c99", *STRICT, "-pthread", "-I", folder, EXAMPLE, folder / "model.o", "-o", folder / "decode")
    return folder / "decode"


@pytest.mark.parametrize("threads", [1, 3])
def test_the_example_gives_the_logits_of_python(tiny, folder, decode, tmp_path, threads):
    printed = run(decode, "-t", threads, "-n", 8, "-l", tmp_path / "logits", folder / "model.weights", *PROMPT).stdout
    with vyrec.load(tiny) as model:
        sequence = model.sequence()
        rows = [sequence.feed(PROMPT)]
        for _ in range(7):
            rows.append(sequence.feed([rows[-1].argmax()]))
    assert (tmp_path / "logits").read_bytes() == np.array(rows).tobytes()
    assert printed.split() == [str(row.argmax()) for row in rows]


def test_the_example_says_what_is_wrong(folder, decode):
    assert "not packed for this library" in run(decode, folder / "vyrec.weights", 1, code=1).stderr
    assert "outside the vocabulary" in run(decode, folder / "model.weights", VOCAB, code=1).stderr


@pytest.mark.parametrize("compiler", [("cc", "-std=c99"), ("c++", "-std=c++11", "-x", "c++")])
def test_two_models_link_into_one_program(folder, tmp_path, compiler):
    headers = '#include "model.h"\n#include "vyrec.h"\n#include "model.h"\n'
    (tmp_path / "both.c").write_text(headers + "int main(void) { return model_check_cpu() || vyrec_check_cpu(); }\n")
    run(*compiler, *STRICT, "-I", folder, "-c", tmp_path / "both.c", "-o", tmp_path / "both.o")
    linked = run("cc", tmp_path / "both.o", folder / "model.o", folder / "vyrec.o", "-o", tmp_path / "both")
    assert linked.stderr == ""
    run(tmp_path / "both")


def test_any_number_of_rows_of_a_model_with_experts(experts, folder):
    library = Library(folder, "vyrec")
    with vyrec.load(experts) as model:
        expected = model.sequence().feed(PROMPT, all_logits=True)
    engine, sequence = library.engine(), library.sequence()
    for start, rows in [(0, 700), (0, 300), (3, 0), (3, 1), (650, 50)]:
        assert library.call("truncate", sequence, start) == Status.OK
        assert library.feed(engine, sequence, PROMPT[start:], rows).tobytes() == expected[700 - rows :].tobytes()
        assert library.call("length", sequence) == 700


def test_sliding_caches_follow_any_truncation_fork_and_failure(tmp_path):
    source = write_hub(tmp_path / "v4", "v4", num_hidden_layers=2, compress_ratios=[4, 128])
    compile_library(source, tmp_path)
    library, text = Library(tmp_path, "model"), PROMPT + PROMPT[:324]
    with vyrec.load(source) as model:
        expected = model.sequence().feed(text, all_logits=True)
    engine, sequence = library.engine(), library.sequence()

    def check(sequence, start, end):
        assert library.call("truncate", sequence, start) == Status.OK
        assert library.feed(engine, sequence, text[start:end], end - start).tobytes() == expected[start:end].tobytes()
        assert library.call("length", sequence) == end

    check(sequence, 0, 1024)
    library.feed(engine, sequence, [3], status=Status.CONTEXT_FULL)
    for start, end in [(1023, 1024), (512, 513), (511, 1024), (3, 131), (127, 128), (128, 600), (88, 89), (86, 515)]:
        check(sequence, start, end)
    fork = copied(sequence)
    library.feed(engine, sequence, [7] * 509)  # The rings go round, over the rows from before 512.
    check(sequence, 512, 520)
    check(sequence, 300, 1024)
    check(fork, 515, 700)
    spoiled = library.engine(damaged := copied(library.weights))
    damaged[WEIGHTS_AT:-8] = 0xFF
    library.call("truncate", sequence, 200)
    library.feed(spoiled, sequence, PROMPT, status=Status.NOT_FINITE)
    check(sequence, 200, 260)
    check(short := library.sequence(library.short), 0, 512)
    library.feed(engine, short, [3], status=Status.CONTEXT_FULL)


def test_a_recurrent_state_follows_any_truncation_fork_and_failure(tmp_path):
    """The state is so large that each checkpoint has room in four periods."""
    sizes = {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
    sizes |= {"linear_key_head_dim": 128, "linear_value_head_dim": 64, "max_position_embeddings": 4200}
    compile_library(source := qwen3_5.write_hub(tmp_path / "qwen", "dense", **sizes), tmp_path)
    assert "run up to 2047 of them again" in (tmp_path / "model.h").read_text()
    library, text = Library(tmp_path, "model", 4200), PROMPT * 6
    with vyrec.load(source) as model:
        expected = model.sequence().feed(text, all_logits=True)
    engine, sequence = library.engine(), library.sequence()

    def check(sequence, start, end):
        assert library.call("truncate", sequence, start) == Status.OK
        assert library.feed(engine, sequence, text[start:end], end - start).tobytes() == expected[start:end].tobytes()

    for start, end in [(0, 4200), (4199, 4200), (4096, 4097), (4097, 4098), (4095, 4100), (3, 2047), (2047, 2048)]:
        check(sequence, start, end)
    check(sequence, 2048, 2100)
    fork = copied(sequence)
    library.feed(engine, sequence, [7] * 2100)
    check(sequence, 2100, 4150)
    check(fork, 2100, 2101)
    spoiled = library.engine(damaged := copied(library.weights))
    damaged[WEIGHTS_AT:-8] = 0xFF
    for length, count in [(4150, 1), (4096, 1), (4095, 1), (2300, 1800), (0, 5)]:
        library.call("truncate", sequence, length)
        library.feed(spoiled, sequence, [3] * count, status=Status.NOT_FINITE)
        check(sequence, length, length + 9)
    check(short := library.sequence(library.short), 0, 512)
    library.feed(engine, short, [3], status=Status.CONTEXT_FULL)


def test_a_copy_of_a_sequence_goes_on_in_another_engine(library, tiny_logits):
    engine, sequence = library.engine(), library.sequence()
    library.feed(engine, sequence, [1, 2])
    fork = copied(sequence)
    library.feed(engine, sequence, [9, 9])
    assert library.feed(library.engine(), fork, [3]).tobytes() == tiny_logits.tobytes()


def test_a_refused_feed_changes_nothing(library, tiny_logits):
    engine, sequence = library.engine(), library.sequence(library.short)
    library.feed(engine, sequence, [1, 2])
    for tokens, rows, status in [
        ([3, VOCAB], 1, Status.BAD_TOKEN),
        ([-1, 3], 1, Status.BAD_TOKEN),
        ([3] * 63, 1, Status.CONTEXT_FULL),
        ([], 0, Status.BAD_ARGUMENT),
        ([3], 2, Status.BAD_ARGUMENT),
        ([3], -1, Status.BAD_ARGUMENT),
    ]:
        library.feed(engine, sequence, tokens, rows, status)
    assert library.feed(engine, sequence, [3]).tobytes() == tiny_logits.tobytes()
    library.feed(engine, sequence, [3] * 61)


def test_more_memory_does_not_lengthen_the_context(library):
    engine, sequence = library.engine(), library.sequence()
    library.feed(engine, sequence, [3] * 1000)
    library.feed(engine, sequence, [3], status=Status.CONTEXT_FULL)


def test_memory_is_checked(library):
    engine, sequence, weights = library.engine(), library.sequence(), library.weights
    tokens, logits, spare = np.ones(1, np.int32), np.ones(VOCAB, np.float32), dirty(library.engine_bytes + 8)
    for call in [
        ("init", 0, len(engine), weights, len(weights), 1),
        ("init", spare[8:], len(engine), weights, len(weights), 1),
        ("init", spare, len(engine) - 1, weights, len(weights), 1),
        ("init", spare, len(engine), 0, len(weights), 1),
        ("init", spare, len(engine), weights, len(weights), 0),
        ("start", spare, library.short - 1),
        ("feed", spare, sequence, tokens, 1, logits, 1),
        ("feed", engine, spare, tokens, 1, logits, 1),
        ("feed", engine, sequence, 0, 1, logits, 1),
        ("feed", engine, sequence, tokens, 1, 0, 1),
        ("truncate", sequence, 1),
        ("truncate", sequence, -1),
        ("length", spare),
        ("stop", 0),
    ]:
        assert library.call(*call) == Status.BAD_ARGUMENT, call
    assert library.call("feed", engine, sequence, tokens, 1, 0, 0) == Status.OK
    assert library.call("describe", 1) == b"unknown status"


def test_wrong_weights_are_refused(library):
    library.engine(library.weights[:-1], status=Status.WRONG_WEIGHTS)
    for place in (0, 8, -8):
        weights = copied(library.weights)
        weights[place] ^= 1
        library.engine(weights, status=Status.WRONG_WEIGHTS)


def test_a_hole_in_the_weights_is_refused_unless_they_have_no_seal(library):
    weights = copied(library.weights)
    weights[len(weights) // 2 :][: len(weights) // 100] = 0
    library.engine(weights, status=Status.WRONG_WEIGHTS)
    weights[SEAL_AT:WEIGHTS_AT] = 0  # As earlier releases wrote them.
    library.engine(weights)


def test_logits_that_are_not_finite_leave_the_sequence_usable(library, tiny_logits):
    damaged, sequence = copied(library.weights), library.sequence()
    engine = library.engine(damaged)
    damaged[WEIGHTS_AT:-8] = 0xFF
    library.feed(engine, sequence, PROMPT, status=Status.NOT_FINITE)
    damaged[:] = library.weights
    assert library.feed(engine, sequence, [1, 2, 3]).tobytes() == tiny_logits.tobytes()


def test_an_engine_takes_one_feed_at_a_time(library):
    engine, tokens, seen = library.engine(), np.array(PROMPT, np.int32), set()

    def feed_until_refused():
        sequence = library.sequence()
        for _ in range(2000):
            if Status.BUSY not in seen:
                seen.add(library.call("feed", engine, sequence, tokens, len(tokens), 0, 0))
                library.call("truncate", sequence, 0)

    with ThreadPoolExecutor() as pool:
        for feeder in [pool.submit(feed_until_refused) for _ in range(2)]:
            feeder.result()
    assert seen == {Status.OK, Status.BUSY}


def test_a_helper_learns_whether_to_come_back(library):
    engine = library.engine(threads=2)
    assert library.call("help", engine) == 1
    assert library.call("stop", engine) == Status.OK
    assert library.call("help", engine) == 0


def test_weights_can_be_packed_later(library, tmp_path, tiny, tiny_logits, cli):
    """By another run, for another context, and from a fine-tune."""
    tuned = write_tiny(tmp_path / "tuned", seed=1)
    compile_library(tuned, tmp_path)
    weights = copied(np.fromfile(tmp_path / "model.weights", np.uint8))
    with vyrec.load(tuned) as model:
        expected = model.sequence().feed([1, 2, 3]).tobytes()
    assert library.feed(library.engine(weights), library.sequence(), [1, 2, 3]).tobytes() == expected
    assert expected != tiny_logits.tobytes()

    library.feed(library.engine(), sequence := library.sequence(), [1])
    library.feed(library.engine(weights), sequence, [2], status=Status.WRONG_WEIGHTS)
    assert "model.weights was packed from other" in cli("compile", tiny, "--library", "-o", tmp_path, code=1).stderr
    cli("compile", tuned, "--library", "-o", tmp_path)


@pytest.fixture(scope="module")
def foreign(tmp_path_factory):
    """A library for another config, and for a CPU with reserved bits that none sets."""
    folder = tmp_path_factory.mktemp("foreign")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(features.BITS, "fma", {features.BASIC: (16,)})
        patch.setitem(features.BITS, "neon", {("hwcap", ()): (62,)})
        compile_library(write_tiny(folder / "source", rms_norm_eps=0.5), folder)
    return Library(folder, "model")


def test_weights_of_another_config_are_refused_though_their_shapes_agree(library, foreign):
    weights = foreign.weights
    assert len(weights) == len(library.weights)
    library.engine(weights, status=Status.WRONG_WEIGHTS)


def test_a_cpu_that_lacks_a_feature_is_refused(foreign):
    foreign.engine(status=Status.UNSUPPORTED_CPU)


def feed_outputs(library, engine, sequence, tokens, rows, wanted):
    """The bytes of each of the `wanted` outputs, by number. Each has just the room that the library asks for."""
    found = {number: dirty(library.call("output_bytes", number, len(tokens), rows), 4) for number in wanted}
    pointers = np.array([found[number].ctypes.data if number in found else 0 for number in range(2)], np.int64)
    arguments = np.array(tokens, np.int32), len(tokens), dirty(4 * VOCAB * rows, 4), rows, pointers
    assert library.call("feed_outputs", engine, sequence, *arguments) == Status.OK
    return [memory.tobytes() for memory in found.values()]


def test_other_outputs_are_listed_and_are_those_of_python(tmp_path):
    source, plugin = write_family(tmp_path)
    compile_library(source, tmp_path / "library", "--plugin", plugin)
    library = Library(tmp_path / "library", "model")
    assert [library.call("output_name", number) for number in range(3)] == [b"first", b"last", None]
    assert (library.call("output_format", 1), library.call("output_bytes", 2, 1, 1)) == (b"f32", Status.BAD_ARGUMENT)
    assert "#define MODEL_OUTPUT_LAST 1 " in (tmp_path / "library/model.h").read_text()
    with vyrec.load(source, plugins=plugin) as model:
        logits, first, last = model.sequence().feed(PROMPT, all_logits=True, outputs=NAMES).values()
    engine = library.engine()
    for rows in (1, 200, 700):
        found = feed_outputs(library, engine, library.sequence(), PROMPT, rows, [0, 1])
        assert found == [first.tobytes(), last[-rows:].tobytes()]
    assert feed_outputs(library, engine, sequence := library.sequence(), PROMPT[:9], 0, [0]) == [first[:9].tobytes()]
    assert feed_outputs(library, engine, sequence, PROMPT[9:11], 2, [1]) == [last[9:11].tobytes()]
    assert library.feed(engine, sequence, PROMPT[11:]).tobytes() == logits[-1].tobytes()


def test_tokens_that_run_again_give_no_rows(tmp_path):
    source, plugin = write_hub(tmp_path / "v4", "v4", num_hidden_layers=1, compress_ratios=[0]), HIDDEN_STATES
    compile_library(source, tmp_path, "--plugin", plugin, "--pass", spelling := "hidden-states{layer=0}")
    with vyrec.load(source, plugins=plugin, passes=spelling) as model:
        hidden = model.sequence().feed(PROMPT, outputs=["hidden"])["hidden"]
    library = Library(tmp_path, "model")
    library.feed(engine := library.engine(), sequence := library.sequence(), PROMPT)
    library.call("truncate", sequence, 100)
    assert feed_outputs(library, engine, sequence, PROMPT[100:], 1, [0]) == [hidden[100:].tobytes()]

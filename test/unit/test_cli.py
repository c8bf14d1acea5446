"""The `vyrec` command."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal
from support.tiny_runs import SIZES, imports_xdsl

import vyrec
from vyrec.runtime.artifact import read_artifact

GREEDY = ("--temperature", 0, "--max-tokens", 6)


def answer(folder, prompt, **options):
    return "".join(vyrec.load(folder).generate(prompt, **{"temperature": 0, "max_tokens": 6} | options))


def user(text):
    return {"role": "user", "content": text}


def test_help_does_not_import_the_compiler():
    assert not imports_xdsl("from vyrec.cli import main; main(['run', '--help'], standalone_mode=False)")


def test_compile_writes_an_artifact_named_after_its_source(cli, tiny, tiny_logits):
    report = cli("compile", tiny, "--context", 9).stdout
    assert "step" in report and "kernels" in report and "wrote tiny-1.5.vyrec in" in report
    model = vyrec.load("tiny-1.5.vyrec")
    assert (model.context, vyrec.load(tiny).context) == (9, 1024)
    assert_array_equal(model.sequence().feed([1, 2, 3]), tiny_logits)
    assert "only machine code" in cli("compile", "tiny-1.5.vyrec", "--emit", "nn", code=1).stderr


@pytest.mark.parametrize("output", ["mine", "mine/manifest.json"])
def test_compile_destroys_nothing(cli, tiny, output):
    Path("mine").mkdir()
    Path("mine/manifest.json").write_text("{}")
    assert "not a vyrec artifact" in cli("compile", tiny, "-o", output, code=1).stderr
    assert Path("mine/manifest.json").read_text() == "{}"


def test_sizes_compile_to_all_programs_and_bench_on_random_weights(cli):
    Path("small.toml").write_text(SIZES)
    report = cli("compile", "small.toml").stdout
    names = [program.name for program in vyrec.build_forward_graph(vyrec.Ds4FlashConfig())]
    assert [line.split()[0] for line in report.splitlines()[1:10]] == [*names, "softmax_top_k", "step"]
    for source in ("small.toml", "small.vyrec"):
        assert "has no weights" in cli("run", source, "--prompt", "a", code=1).stderr
        result = cli("bench", source, "--json", "--rounds", 1)
        report = json.loads(result.stdout)
        assert report["random_weights"] and "random" in result.stderr
        assert (report["prefill"]["tokens"], report["decode"]["tokens"]) == (128, 64)
    attention = 32 * (2 * 24 + 24 + 2 * 16) + 2 * 2 * 16 * 16
    experts = 4 * 32 + (2 + 1) * 3 * 32 * 32
    assert report["operations_per_token"] == pytest.approx(2 * (attention + experts), rel=0.02)


@pytest.mark.parametrize("level", ["nn", "exec"])
def test_printed_ir_compiles_to_the_same_model(cli, tiny, tiny_logits, level):
    Path("model.mlir").write_text(cli("compile", tiny, "--emit", level).stdout)
    cli("compile", "model.mlir")
    assert_array_equal(vyrec.load("model.vyrec").sequence().feed([1, 2, 3]), tiny_logits)
    assert read_artifact(Path("model.vyrec")).manifest.context == 1024


def test_options_win_over_ir_text_only_at_the_nn_level(cli, tiny):
    for level in ("nn", "exec"):
        Path(level).write_text(cli("compile", tiny, "--emit", level, "--precision", "exact").stdout)
    assert 'precision = "exact"' in cli("compile", "nn", "--emit", "nn").stdout
    assert 'precision = "fast"' in cli("compile", "nn", "--emit", "nn", "--precision", "fast").stdout
    assert "already lowered for precision exact" in cli("compile", "exec", "--precision", "fast", code=1).stderr


@pytest.mark.parametrize(
    ("arguments", "blamed"),
    [
        (("run", "--target", "cpu", "--device", 0), "device picks a GPU"),
        (("compile", "--target", "vulkan", "--emit", "llvm"), "Use --target cpu"),
        (("compile", "--target", "avx2", "--emit", "spirv"), "Use --target vulkan"),
        (("run", "--context", 4, "--prompt", "hello"), "context holds 4"),
    ],
)
def test_a_failure_is_one_message(cli, tiny, arguments, blamed):
    result = cli(*arguments, tiny, code=1)
    assert blamed in result.stderr and (result.stderr.count("\n"), result.stdout, os.listdir()) == (1, "", [])


@pytest.mark.parametrize(
    "arguments",
    [
        ("compile", "--emit", "c"),
        ("compile", "--emit", "nn", "-o", "x"),
        ("run", "--raw"),
        ("run", "--prompt", ""),
        ("run", "--temperature", "nan"),
        ("run", "--threads", 0),
        ("bench", "--rounds", 0),
    ],
    ids=str,
)
def test_wrong_usage_exits_with_2(cli, tiny, arguments):
    assert cli(*arguments, tiny, code=2).stdout == ""


def test_run_prints_the_answer_alone(cli, tiny):
    result = cli("run", tiny, "--prompt", "Hi", *GREEDY)
    assert (result.stdout, result.stderr) == (answer(tiny, [user("Hi")]) + "\n", "")
    sampled = cli("run", tiny, "--raw", "--prompt", "Hi", "--max-tokens", 6, "--seed", 3, "--top-k", 5).stdout
    assert sampled == answer(tiny, "Hi", temperature=0.7, seed=3, top_k=5) + "\n"


def test_a_chat_remembers_its_turns(cli, tiny):
    first = answer(tiny, [user("one")])
    second = answer(tiny, [user("one"), {"role": "assistant", "content": first}, user("two")])
    assert cli("run", tiny, *GREEDY, stdin="one\r\n\ntwo").stdout == f"{first}\n{second}\n"


def test_a_full_chat_forgets_its_oldest_turn(cli, tiny):
    result = cli("run", tiny, *GREEDY, "--context", 30, stdin="one\ntwo\n")
    assert result.stdout == f"{answer(tiny, [user('one')])}\n{answer(tiny, [user('two')])}\n"
    assert "forgotten" in result.stderr


def test_bench_profiles_each_kernel(cli, tiny):
    report = json.loads(cli("bench", tiny, "--json", "--profile").stdout)
    assert not report["random_weights"] and report["bytes_per_token"] > 0
    for phase in (report["prefill"], report["decode"]):
        assert phase["tokens_per_second"] > 0 and sum(phase["kernels"].values()) == pytest.approx(1)
    assert "decode, by kernel" in cli("bench", tiny, "--profile").stdout


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGPIPE])
def test_ctrl_c_and_a_closed_pipe_are_quiet(tiny, ending):
    command = [sys.executable, "-m", "vyrec", "run", tiny, "--raw", "--prompt", "a", "--context", "1000000"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job inherits it ignored.
    ) as process:
        try:
            process.stdout.read(1)
            process.send_signal(ending) if ending == signal.SIGINT else process.stdout.close()
            assert (process.wait(30), process.stderr.read()) == (128 + ending, b"")
        finally:
            process.kill()

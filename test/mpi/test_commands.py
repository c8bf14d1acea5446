"""`vyrec run`, `bench` and `serve` under mpirun, and how their jobs end."""

import json
import os
import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from support import write_hub
from support.serving import client_for, serving, wait_until
from support.tiny_runs import write_tiny

import vyrec

GREEDY = ("--temperature", 0, "--max-tokens", 8)


def command(*arguments):
    return ("-m", "vyrec", *arguments)


def test_a_chat_is_that_of_one_process(mpirun, layered, cli):
    arguments, turns = ("run", layered, *GREEDY), "Hello\nAnd then?\n"
    output, errors = mpirun(*[command(*arguments)] * 2).end(stdin=turns)
    assert output == cli(*arguments, stdin=turns).stdout
    assert re.findall(r"rank \d has (layers? [\d-]+)", errors) == ["layers 0-1", "layers 2-3"]


def test_each_rank_loads_a_share_that_follows_its_memory(mpirun, layered):
    script = f"""
import sys, vyrec
from vyrec.runtime.weights import StoredWeights
layers, locate = set(), StoredWeights.locate
StoredWeights.locate = lambda self, piece: layers.add(piece.weight.layer_number) or locate(self, piece)
vyrec.load_on_ranks({str(layered)!r}, memory=sys.argv[1])  # Rank 0 leaves it open, which must not hang the job.
sys.stdout.write(f"{{sys.argv[1]}} {{sorted(layers - {{None}})}}\\n")
"""
    output, _ = mpirun(("-c", script, "100MB"), ("-c", script, "300MB")).end()
    assert sorted(output.splitlines()) == ["100MB [0]", "300MB [1, 2, 3]"]


def test_bench_reports_once(mpirun, layered):
    arguments = ("bench", layered, "--prefill", 100, "--decode", 4, "--sequences", 3, "--rounds", 1, "--json")
    report = json.loads(mpirun(*[command(*arguments, "--memory", "1GB")] * 2).end()[0])
    assert (report["prefill"]["tokens"], report["decode"]["tokens"]) == (100, 12)


def answers_of(client):
    def answer(number):
        prompt = "Shared start. " * 6 + f"{number} and more, " * (9 * number)
        options = {"max_tokens": 5 + 3 * number, "seed": number, "logprobs": 1, "echo": number == 2}
        choice = client.completions.create(model="any", prompt=prompt, **options).choices[0]
        return choice.text, choice.logprobs.token_logprobs

    with ThreadPoolExecutor(7) as pool:
        return list(pool.map(answer, range(7)))


def test_a_server_answers_as_one_process_does_and_ends_on_sigterm(mpirun, layered):
    job = mpirun(*[command("serve", layered, "--port", 0, "--parallel", 4)] * 3)
    with vyrec.load(layered) as model, serving(model) as alone:
        expected = answers_of(alone.client)
    leader = job.process_of(0)
    with client_for(job.hear(r"http://127.0.0.1:(\d+)")[1]) as client:
        assert answers_of(client) == expected
    os.kill(leader, signal.SIGTERM)
    job.end()


def test_a_killed_rank_ends_the_job(mpirun, layered):
    job = mpirun(*[command("serve", layered, "--port", 0)] * 2)
    leader, follower = job.process_of(0), job.process_of(1)
    os.kill(follower, signal.SIGKILL)
    assert re.search("rank 1 .* signal 9", "".join(job.end(128 + signal.SIGKILL)))
    wait_until(lambda: not psutil.pid_exists(leader) or psutil.Process(leader).status() == psutil.STATUS_ZOMBIE)


def test_a_silent_rank_ends_the_job(mpirun, layered):
    impatient = "from vyrec.runtime.ranks import ring; ring.SILENCE_SECONDS = 2; from vyrec.cli import main; main()"
    job = mpirun(("-c", impatient, "run", layered), command("run", layered))
    os.kill(job.process_of(1), signal.SIGSTOP)
    job.hear(r"error: rank 1 on \S+ has not answered for 2 seconds")
    job.end(1)


def test_a_rank_whose_experts_change_fails_the_model_but_not_the_job(mpirun, tmp_path):
    script = """
import os, sys, vyrec
if model := vyrec.load_on_ranks(sys.argv[1], passes="place-experts{mapped=1}"):
    os.truncate(sys.argv[1] + "/model.safetensors", 0)
    try:
        model.sequence().feed([1])
    except vyrec.CheckpointError:
        print(model.failure)
"""
    source = write_hub(tmp_path, "granitemoe", num_hidden_layers=2)
    assert re.match(r"rank 1 on \S+: .*model.safetensors has changed", mpirun(*[("-c", script, source)] * 2).end()[0])


def test_a_different_checkpoint_is_refused(mpirun, layered, tmp_path):
    other = write_tiny(tmp_path / "other", num_hidden_layers=4, seed=1)
    _, errors = mpirun(command("run", layered), command("run", other)).end(1)
    assert re.search(r"Rank 1 on \S+ \(.*other/config.json\) has a different checkpoint than rank 0", errors)


def test_a_rank_that_cannot_load_ends_a_script(mpirun, layered, tmp_path):
    script = "import sys, vyrec; vyrec.load_on_ranks(sys.argv[1])"
    _, errors = mpirun(("-c", script, layered), ("-c", script, tmp_path / "gone.gguf")).end(1)
    assert re.search(r"rank 1 on \S+: .*gone.gguf", errors)


def test_more_ranks_than_layers_are_refused(mpirun, tiny):
    assert "too few for 2 ranks. Start fewer ranks." in mpirun(*[command("run", tiny)] * 2).end(1)[1]


@pytest.mark.parametrize("name", ["run", "bench", "serve"])
def test_without_mpi4py_the_error_names_the_extra(name, tiny, cli, monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    assert "pip install 'vyrec[mpi]'" in cli(name, tiny, code=1).stderr


def test_a_job_under_a_launcher_may_stand_alone(tiny, cli, monkeypatch):
    arguments = ("run", tiny, "--prompt", "Hello", *GREEDY)
    expected = cli(*arguments).stdout
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    monkeypatch.setenv("VYREC_NO_RANKS", "1")
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    assert cli(*arguments).stdout == expected

"""Whatever happens to a file that vyrec wrote, reading it gives a right result or a vyrec.Error."""

import json
import lzma
import re
from pathlib import Path
from random import Random

import pytest
from support.mutations import CASES, mutated_bytes, mutated_json, mutated_value, survives
from support.restarts import TEXT, after_restart, cold, files_in
from unit.test_mutated_ir import is_accepted, mutated

import vyrec
from vyrec.dialects.upgrade import CURRENT_OPS, MATMUL_NEEDS, OLD_OPS, OP_NAMES
from vyrec.driver import tuned
from vyrec.driver.loading.artifacts import DEFAULTS
from vyrec.driver.placement.routing_counts import read_counts, write_counts
from vyrec.driver.sources.opening import open_source
from vyrec.runtime.disk_cache.parts import BLOCK
from vyrec.tools.tune.recompiler import Recompiler

TESTS = Path(__file__).parents[1]


def test_routing_counts(tmp_path):
    write_counts(path := tmp_path / "counts.json", {1: [5, 0, 2], 3: [9, 1]})

    def read(path):
        counts = read_counts(str(path), {1: 3, 3: 2})
        assert {layer: len(each) for layer, each in counts.items()} == {1: 3, 3: 2}
        assert all(type(count) is int and count >= 0 for each in counts.values() for count in each)

    survives(path, path, mutated_json, read)


def test_a_damaged_store_gives_only_legal_schedules(tiny, own_cache):
    tunables = Recompiler(*open_source(tiny, DEFAULTS, download=False)).tunables
    last = {each.key: {name: values[-1] for name, values in each.space.knobs.items()} for each in tunables}
    winners = {each.key: tuned.Winner(kernel="k", target=each.target, settings=last[each.key]) for each in tunables}
    tuned.update(tuned.cpu_name(), winners)
    (path,), outcomes = tuned.files(), set()
    original = path.read_bytes()
    for seed in range(5 * CASES):
        rng, store = Random(seed), json.loads(original)
        winner = rng.choice(list(store["winners"].values()))
        winner["settings"] = mutated_value(rng, winner["settings"])
        path.write_bytes(json.dumps(store).encode() if seed % 2 else mutated_json(rng, original))
        outcomes.add(bool(found := tuned.tuned_for(DEFAULTS)))
        for tunable in tunables:
            tunable.apply({})
            found(tunable)
            stated = found.winners[tunable.key].settings if tunable.key in found.winners else {}
            assert tunable.first.schedule.data in (tunable.tilings(stated) or tunable.defaults), seed
    assert outcomes == {True, False}


def test_a_damaged_disk_cache_never_changes_an_answer(tiny, tmp_path):
    prompt, restored = TEXT[: 2 * BLOCK + 40], set()
    with vyrec.load(tiny) as model:
        expected = cold(model, prompt)
        after_restart(model, tmp_path, prompt)
        for seed in range(CASES):
            path = (rng := Random(seed)).choice(files_in(tmp_path))
            header, end, content = (data := path.read_bytes()).partition(b"\n")
            match rng.randrange(4):
                case 0:
                    path.write_bytes(mutated_bytes(rng, header) + end + content)
                case 1:
                    path.rename(rng.choice(files_in(tmp_path)).with_name(path.name))
                case _:
                    path.write_bytes(mutated_bytes(rng, data))
            found = after_restart(model, tmp_path, prompt)
            assert found.updates == expected, seed
            restored.add(found.restored_tokens)
    assert restored >= {0, BLOCK, 2 * BLOCK}


def old_texts():
    """Short modules that need the upgrade."""
    texts = re.sub(r"(?m)^\s*//(?! -----).*\n", "", (TESTS / "filecheck/dialects/upgrade.mlir").read_text())
    texts = texts.split("// -----")
    for path in sorted(TESTS.glob("releases/*/exec.mlir.xz")):
        head, _, body = lzma.decompress(path.read_bytes()).decode().partition("\n")
        texts += [f"{head}\n{symbol}\n}}\n" for symbol in re.findall(r"(?ms)^  exec\.kernel.*?^  }", body)]
    old = re.compile("|".join(map(re.escape, [*OP_NAMES, *OLD_OPS.keys() - CURRENT_OPS.keys(), *MATMUL_NEEDS])))
    return [text for text in texts if old.search(text)]


@pytest.mark.filterwarnings("error")
def test_damaged_text_of_an_earlier_release_is_upgraded_or_refused_with_a_place():
    texts, outcomes = old_texts(), set()
    for seed in range(2 * CASES):
        text = mutated((rng := Random(seed)).choice(texts), rng)
        try:
            outcomes.add(is_accepted(text))
        except Exception as error:
            error.add_note(f"with seed {seed}:\n{text}")
            raise
    assert outcomes == {True, False}

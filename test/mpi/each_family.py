"""Three ranks run this. For each case in a folder's `cases.json`, it saves the logits of one and of several of them."""

import json
import sys
from pathlib import Path

import numpy as np
from mpi4py import MPI

import vyrec
from vyrec.driver.loading.artifacts import artifact_for, manifest_for
from vyrec.driver.loading.load import opened
from vyrec.driver.options import Options
from vyrec.runtime.ranks.ring import gathered

TOKENS = np.random.default_rng(0).integers(0, 101, 200).tolist()
SPLITS = {2: "split-layers{starts=2}", 3: "split-layers{starts=1,2}"}


def counts_for(name):
    """Three ranks have every kind of share: the first, one between and the last."""
    return (2, 3) if name in ("v3", "v4-fast") else (3,)


def logits_of(model):
    """From prompts of several pieces, several sequences, feeds that overlap, a fork, a rewind and drafts."""
    first, second = model.sequence(), model.sequence()
    found = [first.feed(TOKENS[:137], all_logits=True)]
    found += model.feed({second: TOKENS[100:], first: [5]}).values()
    fork = first.fork(70)
    waits = [model.start({sequence: [7]}) for sequence in (fork, first, second)]
    found += [logits for wait in waits for logits in wait().values()]
    first.truncate(33)
    found += model.feed({first: TOKENS[:40], fork: [1, 2], second: [3]}, all_logits=True).values()
    assert second.reserve_drafts(5) == 5
    found.append(second.feed(TOKENS[:6], all_logits=True))
    assert second.resumable(len(second) - 3) == len(second) - 3
    second.truncate(len(second) - 3)
    found.append(second.feed([9]))
    return np.vstack(found)


def main(folder):
    world, cases = MPI.COMM_WORLD, json.loads((folder / "cases.json").read_text())
    # Each rank would compile every split, so they first share that work.
    for name, options in list(cases.items())[world.rank :: world.size]:
        with vyrec.load(**options) as model:
            np.save(folder / f"{name}-1.npy", logits_of(model))
        for split in (SPLITS[ranks] for ranks in counts_for(name)):
            source = opened(options["source"], Options.checked(precision=options["precision"], passes=split), None)
            manifest_for(*source)
            artifact_for(*source)
    gathered(world, None)
    for comm in (world, world.Split(0 if world.rank < 2 else MPI.UNDEFINED)):
        for name, options in cases.items() if comm else ():
            if comm.size not in counts_for(name):
                continue
            if model := vyrec.load_on_ranks(comm=comm, passes=SPLITS[comm.size], **options):
                with model:
                    np.save(folder / f"{name}-{model.depth}.npy", logits_of(model))


main(Path(sys.argv[1]))

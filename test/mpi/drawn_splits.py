"""Three ranks run this, with a folder and seeds. A split model must give the bits of one process."""

import sys
from dataclasses import replace
from pathlib import Path
from random import Random

from mpi4py import MPI
from support.fuzzing.builds import Tally, draw_build
from support.fuzzing.model_cases import TEXTS, ModelCases
from support.fuzzing.models import draw_model
from support.targets import RUNNABLE

import vyrec
from vyrec.runtime.ranks.ring import gathered


def alone(drawn, folder, tally):
    """Its cases, with texts and their logits."""
    folder.mkdir()
    cases = ModelCases(drawn, folder, tally)
    cases.write(cases.write_plain(), seed=0)
    with vyrec.load(cases.source, threads=1, **cases.options) as model:
        start = cases.text(cases.draw.randrange(drawn.longest))
        return cases, *zip(*(cases.against_reference(model, start) for _ in range(TEXTS)), strict=True)


def split(seed, folder, world, tally):
    drawn, draw = draw_model(replace(draw_build(seed, RUNNABLE), spreads=False)), Random(f"split {seed}")
    if (layers := drawn.config["num_hidden_layers"]) < 2:
        return
    starts = sorted(draw.sample(range(1, layers), min(draw.randint(1, 2), layers - 1)))
    if world.rank == 0:
        print(f"seed {seed}, split at {starts}: {drawn}", flush=True)
        cases, texts, logits = alone(drawn, folder / str(seed), tally)
    source, options = gathered(world, (cases.source, cases.options) if world.rank == 0 else None)[0]
    passes = [*options["passes"], f"split-layers{{starts={','.join(map(str, starts))}}}"]
    comm = world.Split(0 if world.rank <= len(starts) else MPI.UNDEFINED)
    if comm and (model := vyrec.load_on_ranks(source, comm, threads=1, **options | {"passes": passes})):
        with model:
            for _ in range(TEXTS):
                cases.against_itself(model, texts, logits)
            if options["speculate"] != "off":
                cases.speculation(model)
        tally["splits"] += 1
    gathered(world, None)


def main(folder, *seeds):
    tally = Tally()
    for seed in map(int, seeds):
        split(seed, Path(folder), MPI.COMM_WORLD, tally)
    if MPI.COMM_WORLD.rank == 0:
        print(f"{tally['splits']} splits passed: {dict(tally)}")


main(*sys.argv[1:])

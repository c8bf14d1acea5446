"""Runs the cases of one seed."""

from support.fuzzing.builds import Tally, running
from support.fuzzing.graph_cases import GraphCases
from support.fuzzing.model_cases import ModelCases
from support.fuzzing.models import draw_model

MODEL_EVERY = 5
"""The other seeds draw graphs, which compile several times as fast."""


def is_model(seed):
    return seed % MODEL_EVERY == 0


def run_seed(build, folder):
    """Gives its counts of compiles and cases."""
    tally, kind = Tally(), "models" if is_model(build.seed) else "graphs"
    with running(build, folder, tally, kind):
        if is_model(build.seed):
            print(drawn := draw_model(build), flush=True)
            ModelCases(drawn, folder, tally).run()
        else:
            print(build, flush=True)
            GraphCases(build, tally).run()
    tally[f"seeds on {build.target}"] += 1
    return dict(+tally)

"""The cases of a drawn graph: other counts of rows, inputs and counts of threads."""

from random import Random

import numpy as np
from numpy.testing import assert_array_equal

from support.fuzzing.builds import THREADS, guarding
from support.fuzzing.families import size
from support.fuzzing.graphs import RandomGraph
from support.small_programs import Suite
from vyrec.targets.gpu import SMALL_BATCH

USUAL_ERROR, GPU_FAST_ERROR, WORST_ERROR = 1e-4, 1e-2, 0.2
"""Of an output's largest value."""
CASES_A_LOAD, RETRIES = 4, 8


class GraphCases:
    def __init__(self, build, tally):
        self.build, self.tally, self.rng = build, tally, np.random.default_rng(build.seed)
        self.draw = Random(f"graph {build.seed}")
        self.bound = self.draw.choice([17, 33, 64, 100, 300])
        builders = {f"seed{build.seed}": self.fill}
        self.suite = Suite(builders, without=build.disabled, bound=self.bound, precision=build.precision)

    def fill(self, g):
        self.graph = RandomGraph(g, self.build.seed)
        return self.graph.build(self.draw.randint(2, 5))

    def run(self):
        print(self.suite.built[0], flush=True)
        rows = [self.draw.randint(1, SMALL_BATCH), size(self.draw, 2, self.bound), self.bound]
        rows += [1, *(self.draw.randint(2, most) for most in (SMALL_BATCH, 16, self.bound, self.bound))]
        with guarding(self.build):
            for load, threads in enumerate(self.draw.sample(THREADS, len(rows) // CASES_A_LOAD)):
                with self.suite.load(*self.suite.builders, self.build.target, threads) as program:
                    for count in rows[load * CASES_A_LOAD :][:CASES_A_LOAD]:
                        self.tally.case("graphs", f"{count} rows on {threads} threads")
                        self.in_other_batch(program, count, *self.against_reference(program, count))

    def inputs(self, program, count):
        drawn = {}
        for buffer in (buffer for buffer in program.entry.buffers if buffer.role == "input"):
            shape, limit = [count if n == "n" else n for n in buffer.shape], self.graph.limits.get(buffer.name)
            values = (
                self.rng.integers(0, count if limit == "n" else limit, shape) if limit else self.rng.normal(size=shape)
            )
            drawn[buffer.name] = values.astype(buffer.dtype)
        return drawn

    def against_reference(self, program, count):
        """A rounding that falls the other way does so elsewhere with other inputs, but a fault stays in its place."""
        tolerance = GPU_FAST_ERROR if self.build.is_gpu and self.build.precision == "fast" else USUAL_ERROR
        interpreter = program.unrounded if program.unrounded and count > SMALL_BATCH else program.interpreter
        least = {}
        for _ in range(1 + RETRIES):
            found = program.run(n=count, **(inputs := self.inputs(program, count)))
            for name, expected in interpreter(**inputs).items():
                errors = np.abs(found[name] - expected) / max(np.abs(expected).max(), 1e-3)
                assert errors.max() < WORST_ERROR, f"{name} is off by {errors.max():.2g}"
                least[name] = np.minimum(least.get(name, np.inf), errors)
            if not (wrong := {name: each.max() for name, each in least.items() if each.max() > tolerance}):
                return inputs, {name: found[name] for name in least}
            self.tally["retries with other inputs"] += 1
        raise AssertionError(f"off in the same places with any inputs, by {wrong}")

    def in_other_batch(self, program, count, inputs, outputs):
        if self.graph.mixes_rows or (self.build.is_gpu and count > SMALL_BATCH):
            return
        rows = self.draw.sample(range(count), self.draw.randint(1, count))
        by_rows = {buffer.name for buffer in program.entry.buffers if buffer.shape[0] == "n"}
        found = program.run(**{name: values[rows] if name in by_rows else values for name, values in inputs.items()})
        for name, expected in outputs.items():
            assert_array_equal(found[name], expected[rows], f"{name}, in a batch of {len(rows)} of its rows")

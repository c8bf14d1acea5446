"""Runs the reference in lock-step with the compiled code.

Each value that the reference computes is looked for among the buffers that the kernels wrote. One that is there, up to
rounding, is taken over. So errors never add up, both sides round and route alike, and nothing needs to know what the
passes did. Passes may invent or remove any value, except the residual stream and the outputs: those must be found.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from xdsl.ir import Operation, SSAValue

from vyrec.dialects import nn
from vyrec.dialects.locations import layer_of
from vyrec.errors import CheckpointError
from vyrec.formats.catalogue import A8_FORMATS, A16
from vyrec.formats.encoding import Format
from vyrec.passes.exec import form_kernels
from vyrec.reference import Interpreter
from vyrec.reference.matrix import Tensors
from vyrec.reference.numbers import Array, round_result, steps_of
from vyrec.reference.ops.experts import route, router_scores
from vyrec.reference.paging import Cache, rows_seen
from vyrec.runtime.abi import QUERIES_A_KEY
from vyrec.tools.check.calls import Call
from vyrec.tools.check.difference import Accepted, Difference, error_of, slack_of
from vyrec.tools.check.layers import Depths
from vyrec.tools.check.tracing import Written

NEAR_TIE = 1e-6
"""Float32 may rank two experts either way whose scores are this close."""
NEAR_HALF = 1e-4
"""And may round an 8-bit quant either way that is this close to a half."""
FLIP_ALLOWANCE = 4
"""Times the tolerance, after such a quant that a kernel keeps to itself."""
WEIGHT_STEPS = {"q4_0": 2**-3, "q8_0": 2**-7, "bf16": 2**-7, "f16": 2**-10}
"""The step between a format's values, as a fraction of the largest one."""
MIXING_FLOOR = 2**-6
"""Mixing streams rounds the whole residual again, so a branch counts as at least this fraction of it."""


def is_stream(op: Operation) -> bool:
    """Whether the op gives the residual stream as a layer reads it. Sums on the way to that may be reordered."""
    if isinstance(op, nn.RepeatOp | nn.MixStreamsOp):
        return True
    return isinstance(op, nn.AddOp | nn.EmbedOp) and not all(
        isinstance(use.operation, nn.AddOp | nn.MapOp | nn.MixStreamsOp) for use in op.result.uses
    )


def could_flip(values: Array, format: Format) -> bool:
    quants = np.abs(values) / np.fmax(steps_of(format, values), 1e-32)
    return bool((np.abs(quants % 1 - 0.5) < NEAR_HALF).any())


def weight_flip_error(op: Operation) -> float:
    """Float32 may round a value of a computed weight the other way. This is what that can change of the op's result."""
    computed = [x for x in op.operands if isinstance(x.owner, nn.WeightOp) and x.owner.inputs]
    step = max((WEIGHT_STEPS.get(nn.format_of(x).name, 0.0) for x in computed), default=0.0)
    if not step or isinstance(op, nn.EmbedOp):
        return step
    return step * min(1, 8 / math.sqrt(nn.shape_of(computed[0])[-1]))  # One term of a sum, at 8 deviations.


def not_right_behind(written: Written) -> list[Written]:
    """This buffer, and those from which no right one leads to it, the earliest first."""
    found, seen = [written], {written}
    for each in found:
        found += (fresh := [source for source in each.sources if not source.is_right and source not in seen])
        seen.update(fresh)
    return sorted(found, key=lambda each: each.order)


class LockStep:
    """The reference's side of one call."""

    def __init__(self, call: Call, interpreter: Interpreter, tolerance: float) -> None:
        self.call, self.interpreter, self.tolerance = call, interpreter, tolerance
        self.values: dict[SSAValue, Any] = interpreter.bind(dict(call.inputs))
        self.written: list[Written] = []
        self.by_row = dict[int, list[Written]]()
        """The same buffers, by the values in a row."""
        self.errors = dict[Written, float]()
        """How near each buffer came to a value that was not found."""
        self.leeway = dict[SSAValue, Array]()
        """For indexer scores that were not found, how far each token's may be off."""
        self.allowance, self.largest, self.depth = 1, Accepted(0.0, tolerance), 0
        takes = (op for op in interpreter.program.body.block.ops if isinstance(op, nn.TakeRowsOp))
        self.taken = {nn.shape_of(op.rows)[0]: self.values[op.rows] for op in takes if op.rows in self.values}

    def receive(self, fresh: list[Written], depth: int) -> None:
        """Take the buffers of one more stage, and free those that are far behind."""
        for old in (each for each in self.written if each.depth < depth - 1 and not each.output):
            old.sources, old.values = [], np.empty(0)
        self.written, self.by_row = [each for each in self.written if each.values.size] + fresh, {}
        for written in self.written:
            self.by_row.setdefault(written.values[0].size, []).append(written)

    def step(self, op: Operation) -> Difference | None:
        results = self.interpreter.evaluate(op, self.values)
        self.values.update(results)
        if isinstance(op, nn.ViewOp | nn.ConstantOp | nn.CacheOp):
            return None
        if isinstance(op, nn.IndexerScoresOp):
            self.follow_scores(op)
            return None
        if isinstance(op, nn.RouteOp) and op.table is None:
            self.follow_routing(op)
        elif isinstance(op, nn.TopKIndicesOp):
            self.follow_top_k(op)
        for result in op.results:
            if isinstance(op, nn.SortByExpertOp):
                self.accept_sorting(op)
            elif not self.follow(op, result) and is_stream(op) and (rival := self.rival(result)):
                return self.difference(rival, op)
        self.allowance = 1 if is_stream(op) else self.allowance
        return None

    def candidates(self, value: SSAValue) -> Iterator[tuple[Written, Any]]:
        """The buffers that could hold a value, each with the rows of it that it would hold."""
        format, shape = nn.format_of(value), np.shape(np.asarray(self.values[value]))
        formats = (format, A16) if format in A8_FORMATS else (format,)
        a_row = math.prod(shape[1:])
        for written in self.by_row.get(a_row, ()):
            if abs(written.depth - self.depth) <= 1 and written.layout.format in formats:
                first = written.layout.shape[0]
                written.has_counterpart |= written.layout.shape[1:] == nn.shape_of(value)[1:]
                if first == nn.shape_of(value)[0]:
                    yield written, slice(None)
                elif first in self.taken and self.taken[first].max() < shape[0]:
                    yield written, self.taken[first]  # The rows that want no logits were dropped early.

    @np.errstate(invalid="ignore")
    def follow(self, op: Operation, value: SSAValue) -> bool:
        """Take over the compiled code's version of a value, if it has one."""
        held, format = self.values[value], nn.format_of(value)
        if isinstance(held, Cache):  # The last pages may be those of a sliding-window cache, or of another.
            held.grow(np.array([self.call.cache_pages - 1]), held.data.shape[1:])
        expected = np.array(held)
        branch, errors = self.baseline(op, expected), []
        for written, rows in self.candidates(value):
            found, wanted = written.values.reshape(-1, *expected.shape[1:]), expected[rows]
            # Most candidates are other values altogether, which their first row shows.
            if found.shape == wanted.shape and not np.abs(found[0] - wanted[0]).max() > np.abs(wanted[0]).max() / 2:
                errors.append((error_of(found, wanted, written.layout.format, branch[rows]), written, rows, found))
        slack = max(slack_of(op), math.ceil(weight_flip_error(op) / self.tolerance))
        tolerance = self.tolerance * max(self.allowance, slack)
        right = [each for each in errors if each[0] <= tolerance]
        if right:
            error, _, rows, found = min(right, key=lambda each: each[0])
            expected[rows] = np.where(np.isnan(expected[rows]), np.nan, found) if isinstance(held, Cache) else found
            self.largest = max(self.largest, Accepted(error, tolerance))
            for _, written, _, _ in right:
                written.is_right = True
        else:
            self.errors |= {each: min(error, self.errors.get(each, np.inf)) for error, each, _, _ in errors}
            if format in A8_FORMATS and self.call.sizes.get(QUERIES_A_KEY, 1) > 1:
                format = A16  # Expanded MLA has no such value, and rounds its own no further.
            if format in A8_FORMATS and could_flip(expected, format):
                self.allowance = FLIP_ALLOWANCE
            self.allowance = max(self.allowance, slack)
            expected = round_result(format, expected)
        if isinstance(held, Cache):
            held.data = expected
        else:
            self.values[value] = expected
        return bool(right)

    def baseline(self, op: Operation, expected: Array) -> Array:
        """What an error in each row is measured against: for a residual, its branch."""
        if isinstance(op, nn.MixStreamsOp):
            return np.concatenate([self.values[op.branch], MIXING_FLOOR * expected], 1)
        return expected - self.values[op.residual] if isinstance(op, nn.AddOp) else expected

    def follow_scores(self, op: nn.IndexerScoresOp) -> None:
        """Only the specified scores count. Heads may cancel, so errors are measured against the sum of their sizes."""
        ranks, width = self.values[op.result], rows_seen(self.values[op.positions].max(), op.ratio.data)
        if np.isnan(expected := ranks[:, :width]).all():
            for written, _ in self.candidates(op.result):  # Whatever is made from the keys is right.
                reads_cache = any(source.layout.is_paged for source in written.sources)
                written.is_right |= reads_cache and written.layout.shape == nn.shape_of(op.result)
            return
        unsigned = {operand: self.values[operand] for operand in op.operands}
        unsigned[op.weights] = np.abs(unsigned[op.weights])
        sizes = self.interpreter.evaluate(op, unsigned)[op.result][:, :width]
        self.leeway[op.result] = self.tolerance * np.fmax.reduce(sizes, 1)
        for written, rows in self.candidates(op.result):
            found = written.values.reshape(len(written.values), -1)[:, :width]
            if (error := error_of(found, expected[rows], written.layout.format, sizes[rows])) <= self.tolerance:
                expected[rows], written.is_right = np.where(np.isnan(expected[rows]), np.nan, found), True
                self.largest = max(self.largest, Accepted(error, self.tolerance))
                self.leeway.pop(op.result)
                return
            self.errors[written] = min(error, self.errors.get(written, np.inf))

    def follow_top_k(self, op: nn.TopKIndicesOp) -> None:
        """Without the compiled code's scores, take its rows if none is clearly worse than one that it left out."""
        if (leeway := self.leeway.pop(op.ranks, None)) is None:
            return
        own, ranks, positions = (self.values[value] for value in (op.result, op.ranks, op.positions))
        for written, rows in self.candidates(op.result):
            if written.is_right or written.values.shape != own[rows].shape:
                continue
            for token, chosen in zip(np.arange(len(own))[rows], written.values.astype(np.int64), strict=True):
                seen = ranks[token, : rows_seen(positions[token], op.ratio.data)]
                is_valid = len(seen) > max(len(chosen), chosen[-1]) and (np.diff(chosen) > 0).all()
                if is_valid and seen[chosen].min() + leeway[token] >= np.delete(seen, chosen).max():
                    own[token] = chosen

    def follow_routing(self, op: nn.RouteOp) -> None:
        """Choose the compiled code's experts where a nudge to their scores makes them the best."""
        logits, bias = self.values[op.logits], self.values.get(op.bias, 0)  # type: ignore[arg-type]
        settings = {name: setting.data for name, setting in op.settings().items()}  # type: ignore[attr-defined]
        settings["expert_scales"] = op.expert_scales and self.values[op.expert_scales]
        scores = router_scores(logits, settings["scoring"])
        own = self.values[op.experts]
        for written, rows in self.candidates(op.experts):
            tokens = np.arange(len(own))[rows]
            if written.is_right or written.values.shape != own[rows].shape or written.values.max() >= logits.shape[1]:
                continue
            for token, experts in zip(tokens, written.values, strict=True):
                if (experts != own[token]).any():
                    nudge = np.zeros(logits.shape[1])
                    nudge[experts] = NEAR_TIE * np.abs(scores[token] + bias).max() * np.arange(len(experts), 0, -1)
                    routed = route(logits[token][None], bias + nudge, **settings)
                    if (routed["experts"][0] != experts).any():
                        break
                    own[token], self.values[op.result][token] = experts, routed["result"][0]

    def accept_sorting(self, op: nn.SortByExpertOp) -> None:
        """Any order that groups the token-expert pairs will do. Later products show whether the offsets fit it."""
        for written, rows in self.candidates(op.result):
            experts, order = self.values[op.experts][rows].ravel(), written.values.ravel()
            is_whole = np.array_equal(np.sort(order), np.arange(len(experts)))
            if is_whole and np.count_nonzero(np.diff(experts[order])) == len(set(experts)) - 1:
                for sibling in self.written:
                    sibling.is_right |= sibling.dispatch is written.dispatch

    def rival(self, value: SSAValue) -> Written | None:
        """The buffer that is nearest to a value, of those that nothing explains."""
        expected = self.values[value]
        distances = {
            each: np.nan_to_num(np.abs(each.values.ravel() - expected[rows].ravel()).mean(), nan=np.inf)
            for each, rows in self.candidates(value)
            if not each.is_right and each.depth <= self.depth and each.values.size == expected[rows].size
        }
        return min(distances, key=lambda each: distances[each], default=None)

    def compare_outputs(self, output: Operation) -> Difference | None:
        program = self.interpreter.program
        for name, value in zip(program.outputs.data, output.operands, strict=True):
            expected = np.asarray(self.values[value])
            written = next((each for each in reversed(self.written) if each.output == name), None)
            if written is None or written.values.size != expected.size:
                return Difference(program.sym_name.data, self.call.name, None, None, f"no kernel writes {name}")
            error = error_of(written.values.reshape(expected.shape), expected, written.layout.format)
            if error > self.tolerance * self.allowance:
                self.errors[written] = error
                return self.difference(written, output)
        return None

    def difference(self, written: Written, op: Operation) -> Difference:
        if not all(np.isfinite(self.values[value]).all() for value in op.results or op.operands):
            raise CheckpointError(
                f"The reference's results are not finite in {layer_of(op) or 'the program'}, so nothing can be "
                "compared. Check that the weights are undamaged."
            )
        known = (each for each in not_right_behind(written) if each.has_counterpart or each in self.errors)
        first = next(known, written)
        error = self.errors.get(first, np.inf)
        if not np.isfinite(first.values).all() and not first.layout.is_paged:
            problem = "its result is not finite"
        elif error < 0.5:
            problem = f"its result is off by {error:.2%}, where {self.tolerance:.2%} is allowed"
        else:
            problem = "its result is like no value of the reference"
        if unchecked := dict.fromkeys(each.dispatch.callee.data for each in not_right_behind(first)[:-1]):
            problem += f". It reads from @{' and @'.join(unchecked)}, whose results the reference does not have"
        program, layer = self.interpreter.program.sym_name.data, layer_of(first.dispatch) or layer_of(op) or None
        return Difference(
            program, self.call.name, first.dispatch.callee.data, layer, problem, error if error < 0.5 else None
        )


def compare(
    reference: nn.ProgramOp,
    depths: Depths,
    calls: Sequence[Call],
    weights: Tensors,
    stages: Iterator[list[list[Written]]],
    tolerance: float,
) -> tuple[Difference | None, Accepted]:
    """The first difference, and the largest error before it. All calls take each op in turn, to read a weight once."""
    interpreter = Interpreter(reference, weights, rounds=False)
    lock_steps = [LockStep(call, interpreter, tolerance) for call in calls]
    ops = live_ops(reference)
    readers, depth, reached = Counter(operand for op in ops for operand in op.operands), 0, -1
    for op in (op for op in ops if not isinstance(op, nn.WeightOp)):
        is_output = isinstance(op, nn.OutputOp)
        depth = max(depth, depths.of(op))
        while (reached <= depth or is_output) and (stage := next(stages, None)):
            for lock_step, fresh in zip(lock_steps, stage, strict=True):
                lock_step.receive(fresh, depth)
                reached = max([reached, *(each.depth for each in fresh)])
        loaded = dict[SSAValue, Any]()
        for weight in {operand.owner for operand in op.operands if isinstance(operand.owner, nn.WeightOp)}:
            loaded |= interpreter.evaluate(weight, {})
        readers.subtract(op.operands)
        for lock_step in lock_steps:
            lock_step.depth = depth
            lock_step.values |= loaded
            if difference := lock_step.compare_outputs(op) if is_output else lock_step.step(op):
                return difference, lock_step.largest
            for operand in op.operands:
                if operand in loaded or not readers[operand]:
                    lock_step.values.pop(operand, None)
    return None, max(lock_step.largest for lock_step in lock_steps)


def live_ops(program: nn.ProgramOp) -> list[Operation]:
    output = program.body.block.last_op
    assert output is not None
    return [*form_kernels.live_ops(output), output]

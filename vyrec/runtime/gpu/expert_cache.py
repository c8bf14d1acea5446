"""Lets the experts that a GPU keeps follow the routing. Its choices depend only on the tokens that it has seen."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from vyrec.runtime.gpu.context import Context
from vyrec.runtime.gpu.host_calls import HostCall, Sizes
from vyrec.runtime.gpu.memory import Place
from vyrec.runtime.gpu.streaming import Slice
from vyrec.runtime.gpu.upload import Upload
from vyrec.runtime.manifest import Constant, Entry, Weight
from vyrec.runtime.steady_time import one_off

PERIOD, HALF_LIFE = 32, 256
"""In tokens: between looks at the counts, and until a use counts half."""
DEVIATIONS = 3
"""By so many an expert must lead one that it replaces, so that even routing causes no copies."""
SWAPPED_SHARE = 1 / 8
"""The most of a layer's hot experts that one look replaces."""


@dataclass(eq=False)
class Layer:
    place: Place
    """Of its ranks."""
    first_ranks: np.ndarray
    hot: list[Weight]
    slices: list[tuple[Slice, int, Weight]]
    """Both with the `picks` that go with the first ranks."""
    order: np.ndarray
    """Its experts by rank."""
    uses: np.ndarray
    stale: set[int] = field(default_factory=set)
    """The hot ranks whose experts the device may not have yet."""

    def now(self, weight: Weight) -> Weight:
        return weight.model_copy(update={"picks": tuple(self.order[self.first_ranks[list(weight.picks)]].tolist())})

    def swap(self) -> None:
        """The least used of the hot experts, for the most used of the others."""
        count, uses = len(self.hot[0].picks), self.uses[self.order]
        worst, best = np.argsort(uses[:count], kind="stable"), count + np.argsort(-uses[count:], kind="stable")
        for hot, cold in zip(worst[: max(int(count * SWAPPED_SHARE), 1)].tolist(), best.tolist(), strict=False):
            if uses[cold] - uses[hot] > DEVIATIONS * np.sqrt(uses[cold] + uses[hot]):
                self.stale.add(hot)
                self.order[[hot, cold]] = self.order[[cold, hot]]


class ExpertCache:
    def __init__(
        self, context: Context, upload: Upload, entry: Entry, places: Mapping[int, Place], slices: Iterable[Slice]
    ) -> None:
        """`entry` covers the programs that share its memory, and `slices` are those of them all."""
        self._queue, self._upload, self._tokens, self._seen = context.queue, upload, 0, list[np.ndarray]()
        constants, slices = [constant for constant in entry.constants if constant.ranks_of], list(slices)
        self._most = max(len(constant.values) for constant in constants)

        def layer_of(constant: Constant) -> Layer:
            def is_own(weight: Weight) -> bool:
                return weight.host_program == constant.ranks_of

            ranks, hot = np.array(constant.values, np.intp), [w for w in entry.weights if w.is_held and is_own(w)]
            own = [(each, n, weight) for each in slices for n, weight in enumerate(each.weights) if is_own(weight)]
            return Layer(places[constant.offset], ranks, hot, own, np.argsort(ranks), np.zeros(len(ranks)))

        self._layers = {constant.ranks_of: layer_of(constant) for constant in constants}
        self._staging = context.host_buffer("The ranks of experts", 4 * self._most * len(constants))

    def counter(self, calls: Sequence[HostCall], sizes: Sizes) -> Callable[[], None] | None:
        """To call after a step with these calls. The host was sent each token's experts, the hot ones too."""
        numbers, sent = {name: number for number, name in enumerate(self._layers)}, list[tuple[int, np.ndarray]]()
        for call in (call for call in calls if call.program.entry.name in numbers):
            experts = next(each for each in call.transfers if each.buffer.format == "u32")
            sent.append(
                (numbers[call.program.entry.name], experts.staging.bytes[: experts.buffer.size(sizes)].view(np.uint32))
            )
        if not sent:
            return None
        views, tokens = [view for _, view in sent], sizes.get("tokens", 1)
        starts = np.concatenate([np.full(len(view), 2 * self._most * number) for number, view in sent])

        def count() -> None:
            self._seen.append(np.concatenate(views) + starts)
            self._tokens += tokens

        return count

    def adapt(self) -> None:
        """Before a step. After a failure it must be called again, and then finishes its copies."""
        if self._tokens >= PERIOD:
            seen, decay, self._seen, self._tokens = self._seen, 0.5 ** (self._tokens / HALF_LIFE), [], 0
            counts = np.bincount(np.concatenate(seen), minlength=2 * self._most * len(self._layers))
            for layer, own in zip(self._layers.values(), counts.reshape(len(self._layers), -1), strict=True):
                layer.uses = layer.uses * decay + own[: 2 * len(layer.uses)].reshape(2, -1).sum(0)
                layer.swap()
        if stale := [layer for layer in self._layers.values() if layer.stale]:
            self._refill(stale)

    @one_off()
    def _refill(self, layers: list[Layer]) -> None:
        upload, batches = self._upload, []
        for layer in layers:
            batches += upload.batches_of(map(layer.now, layer.hot), layer.order[list(layer.stale)].tolist())
            for each, number, weight in layer.slices:
                each.weights[number], each.batches = layer.now(weight), None
        upload.run(batches)
        with self._queue.at_once() as commands:
            for number, layer in enumerate(layers):
                ranks, start = np.argsort(layer.order).astype(np.float32).view(np.uint8), 4 * self._most * number
                self._staging.bytes[start:][: len(ranks)] = ranks
                commands.copy(self._staging.start.plus(start), layer.place, len(ranks))
        for layer in layers:
            layer.stale.clear()

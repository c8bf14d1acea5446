"""What a placed model keeps where, read off its manifest."""

from dataclasses import dataclass
from itertools import groupby

from vyrec.runtime.budget import host_bytes
from vyrec.runtime.machine import show_bytes
from vyrec.runtime.manifest import Entry, Manifest


@dataclass(frozen=True)
class Residency:
    """Of one rank, or of the only process. Sizes are in bytes."""

    layers: list[int]
    host_layers: list[int]
    """Whose routed experts a GPU leaves to the CPU."""
    mapped_layers: list[int]
    """Whose routed experts are read in place."""
    device_bytes: int
    """Weights and scratch memory, without the KV cache."""
    host_bytes: int
    mapped_bytes: int
    batch: int
    stream_from: int | None
    """The tokens in a step from which the GPU computes the CPU-offloaded experts itself."""
    hot_experts: int = 0
    """Of each of the `host_layers`, so many stay on the GPU too."""

    @classmethod
    def of(cls, manifest: Manifest, step: Entry) -> "Residency":
        offloaded = [entry for entry in manifest.offloaded_by(step) if not all(w.is_table for w in entry.weights)]
        mapped = [w for entry in (step, *offloaded) for w in entry.weights if w.mapped and not w.is_table]
        streams = any(weight.streamed_for for entry in (step, *manifest.sharing(step)) for weight in entry.weights)
        return cls(
            layers=sorted({w.layer_number for w in step.weights if w.layer_number is not None}),
            host_layers=sorted({w.layer_number or 0 for entry in offloaded for w in entry.weights}),
            mapped_layers=sorted({weight.layer_number or 0 for weight in mapped}),
            device_bytes=step.weight_bytes + step.arena_bytes,
            host_bytes=host_bytes(offloaded),
            mapped_bytes=sum(weight.size for weight in mapped),
            batch=step.bounds.get("tokens", 0),
            stream_from=1 + max(offloaded[0].bounds.values()) if offloaded and streams else None,
            hot_experts=max((len(weight.picks) for weight in step.weights if weight.is_held), default=0),
        )

    def remarks(self) -> list[str]:
        offloaded, mapped = show_layers(self.host_layers), show_layers(self.mapped_layers)
        streamed = f", or through the GPU from {self.stream_from:,} tokens on" if self.stream_from else ""
        in_place = f"({show_bytes(self.mapped_bytes)}) are read in place from the checkpoint, as they are stored"
        return [
            *[f"the routed experts of {offloaded} run on the CPU{streamed}"] * bool(self.host_layers),
            *[f"the GPU keeps and computes {self.hot_experts} of each such layer's experts"] * bool(self.hot_experts),
            *[f"the routed experts of {mapped} {in_place}"] * bool(self.mapped_layers),
        ]


def show_layers(numbers: list[int]) -> str:
    """As `layers 0, 3-59`."""
    runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    spans = ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
    return f"layer{'s' * (len(numbers) != 1)} {spans}"

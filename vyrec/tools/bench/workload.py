"""What `vyrec bench` times, and `vyrec plan` forecasts."""

from dataclasses import dataclass, replace

from vyrec.errors import ContextError


@dataclass(frozen=True)
class Workload:
    prefill: int = 512
    """Tokens in the prompt."""
    decode: int = 64
    """Tokens that each sequence is fed one at a time."""
    depth: int = 0
    """Tokens in the KV cache before each of those."""
    sequences: int = 1
    """Decoded together."""

    def within(self, context: int) -> "Workload":
        if (room := context - self.depth) < 1:
            raise ContextError(
                f"--depth {self.depth:,} fills the context of {context:,}. Lower it, or raise --context."
            )
        return replace(self, prefill=min(self.prefill, room), decode=min(self.decode, room))

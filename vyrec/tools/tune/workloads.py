"""The steps on which schedules are judged."""

from typing import NamedTuple

PROMPT, DEPTH = 512, 4096
BATCHES = (2, 4, 8, 32, 128)
"""Of drafts, of sequences that are served together, or of short prompts."""
SCALES = {1: 1, 8: 4, 128: 32}


class Workload(NamedTuple):
    tokens: int
    """In a step."""
    depth: int
    """Tokens that are in the KV cache before it."""
    weight: float
    """What a gain in it counts."""

    @property
    def name(self) -> str:
        kind = "decode" if self.tokens == 1 else f"{'prefill' if self.is_prompt else 'step'} of {self.tokens:,}"
        return f"{kind}, {self.depth:,} cached" if self.depth else kind

    @property
    def scale(self) -> int:
        """The size that stands for it in a first look."""
        return next((size for most, size in SCALES.items() if self.tokens <= most), PROMPT)

    @property
    def is_prompt(self) -> bool:
        """Otherwise each token gets logits."""
        return self.tokens > 32


def workloads_for(prompt: int, largest: int, depth: int) -> list[Workload]:
    """`largest` is the most tokens in a step."""
    deep = [depth] if depth else []
    return [
        *(Workload(1, each, 0.5 if each else 1) for each in (0, *deep)),
        *(Workload(tokens, 0, 0.15) for tokens in BATCHES if tokens < prompt),
        *(Workload(prompt, each, 0.5 if each else 1) for each in (0, *deep) if prompt > 1),
        *([Workload(largest, 0, 0.5)] if largest > prompt else []),
    ]

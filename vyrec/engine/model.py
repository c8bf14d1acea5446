"""What the engine needs of a model."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Protocol

from vyrec.runtime.device import Progress
from vyrec.runtime.results import Fed
from vyrec.runtime.sequence import Sequence
from vyrec.speculation.speculator import Speculator
from vyrec.text.language_model import LanguageModel


class EngineModel(LanguageModel, Protocol):
    speculator: Speculator | None

    @property
    def depth(self) -> int: ...

    @property
    def step_tokens(self) -> int: ...

    def sequence(self) -> Sequence: ...

    def submit(
        self,
        tokens: Mapping[Sequence, Iterable[int]],
        *,
        all_logits: bool,
        remaining: Mapping[Sequence, int],
        outputs: Collection[str],
        candidates: bool,
        progress: Progress | None,
    ) -> Callable[[], dict[Sequence, Fed]]: ...

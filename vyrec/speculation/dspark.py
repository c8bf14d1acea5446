"""Drafts by a model's DSpark layers. The step keeps their window in its KV cache, so nothing is kept here."""

from collections.abc import Mapping

import numpy as np

from vyrec.formats.draft_tensors import DSPARK
from vyrec.runtime.model import TokenModel
from vyrec.speculation.drafter import Draft, DraftContext, Drafter


class DsparkDrafter(Drafter):
    def __init__(self, model: TokenModel) -> None:
        self.longest = int(model.programs[DSPARK].outputs["drafts"].shape[1])
        self._known = np.eye(self.longest, 1, dtype=np.float32)
        """Only the anchor is."""

    @classmethod
    def suits(cls, model: TokenModel) -> bool:
        return DSPARK in model.programs

    def propose(self, wanted: Mapping[DraftContext, int]) -> dict[DraftContext, Draft]:
        """It always takes a whole block, whose tokens all see each other."""
        model = next(iter(wanted)).sequence.model
        contexts = [context for context in wanted if len(context.sequence) + self.longest <= model.context]
        blocks = {each.sequence: {"tokens": each.tokens[-1:] * self.longest, "known": self._known} for each in contexts}
        found = model.call(DSPARK, blocks, outputs=("drafts", "confidences")) if blocks else {}
        return {
            context: Draft(
                *(found[context.sequence][name][: wanted[context]].tolist() for name in ("drafts", "confidences"))
            )
            for context in contexts
        }

"""Checks what a model's own drafter drafts in the engine. A wrong draft never changes the text."""

from support.speculation import Rigged
from vyrec.speculation.drafter import DraftContext


def own_drafter(model):
    (drafter,) = (drafter for drafter in model.speculator.drafters if not drafter.is_cheap)
    return drafter


def fresh_draft(model, tokens, length):
    """By a new drafter, on a new sequence that is fed at once."""
    drafter = type(own_drafter(model))(model)
    with model.sequence() as sequence:
        context = DraftContext(sequence, tokens, len(tokens))
        # With all logits, no layer is skipped.
        outputs = sequence.feed(tokens[:-1], all_logits=not drafter.outputs, outputs=drafter.outputs)
        if outputs:
            context.add_outputs(outputs)
        return drafter.propose({context: length})[context]


class Watched(Rigged):
    """It notes what `real` drafts, and then offers its own rigged drafts. `real` sits out the rounds without any."""

    def __init__(self, real, texts, rounds):
        super().__init__(texts, rounds)
        self.real, self.outputs, self.longest, self.drafts = real, real.outputs, 3, []
        self.resumable, self.catch_up = real.resumable, real.catch_up
        self.serves, self.release = real.serves, real.release

    def propose(self, wanted):
        rigged = super().propose(wanted)
        if asked := {context: len(draft.tokens) for context, draft in rigged.items() if draft.tokens}:
            found = self.real.propose(asked)
            self.drafts += [(list(context.tokens), length, found[context]) for context, length in asked.items()]
        return rigged

    def check(self, model):
        """Confidences show any difference in the logits."""
        assert self.drafts
        for tokens, length, draft in self.drafts:
            assert draft == fresh_draft(model, tokens, length), f"after {len(tokens)} tokens"

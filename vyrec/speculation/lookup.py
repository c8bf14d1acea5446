"""Drafters with no weights: they find the last tokens in a text, and propose what follows there."""

from collections.abc import Mapping
from itertools import cycle, islice

from vyrec.speculation.drafter import Draft, DraftContext, Drafter
from vyrec.speculation.matching import LONGEST_MATCH, Matcher

EVEN_ODDS = 4
"""The length of a match that goes on about half of the time."""
CONFIDENCES = [length / (length + EVEN_ODDS) for length in range(3 * LONGEST_MATCH)]
TRUSTED = 16
"""A prediction that has been right from its start counts as a match that is longer by so much."""


class LookupDrafter(Drafter):
    """Prompt lookup. The text is the context itself: the prompt, and the answer so far."""

    longest, is_cheap = LONGEST_MATCH, True

    def propose(self, wanted: Mapping[DraftContext, int]) -> dict[DraftContext, Draft]:
        drafts = {}
        for context, most in wanted.items():
            matcher = context.state = context.state or Matcher(context.tokens)
            if match := matcher.match(context.tokens):
                count = draft_length(match.length, most)
                # A match that ends near the anchor is a loop, so its draft goes round it again.
                tokens = list(islice(cycle(context.tokens[match.end : match.end + count]), count))
                drafts[context] = Draft(tokens, CONFIDENCES[match.length : match.length + count])
        return drafts


class PredictionDrafter(Drafter):
    """Predicted outputs. The text is what the user expects the answer to resemble."""

    longest, is_cheap = LONGEST_MATCH, True

    def serves(self, context: DraftContext) -> bool:
        return bool(context.prediction)

    def propose(self, wanted: Mapping[DraftContext, int]) -> dict[DraftContext, Draft]:
        drafts = {}
        for context, most in wanted.items():
            matcher = context.state = context.state or Matcher(context.prediction, -context.prompt_length)
            if match := matcher.match(context.tokens):
                length = match.length + TRUSTED * (match.length == match.end)
                tokens = context.prediction[match.end : match.end + draft_length(length, most)]
                drafts[context] = Draft(tokens, CONFIDENCES[length : length + len(tokens)])
        return drafts


def draft_length(matched: int, most: int) -> int:
    """Later tokens would be too unlikely to verify."""
    return min(2 * matched + 2, most)

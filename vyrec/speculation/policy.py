"""How many tokens a round drafts, and how many it verifies."""

from collections import defaultdict
from collections.abc import Callable
from itertools import accumulate

from vyrec.runtime.steady_time import steady_time
from vyrec.speculation.costs import Costs

Chances = list[float]
"""For each token of one completion's draft, that it and all before it are accepted. They add up to its worth."""

MARGIN = 1.04
"""The least speed-up that is worth the risk of a wrong estimate."""
PROBE_SHARE = 0.01
"""Of the time, for probes: longer drafts than seem to pay, to learn whether they have begun to."""
LEAST_PROBE = 0.04
"""What a probe is taken to lose at least, in plain steps."""
LONG_IDLE = 8
"""After so many rounds without a draft, a drafter has to catch up."""
BACK_OFF = 64
"""The rounds for which a drafter that does not pay is left out, and after which one that reads outputs catches up.

Even weighing it would slow a GPU's step. Its probes come together after that, and so find it warm.
"""


class Policy:
    """Drafts and verifies all that fits. Lists have an item for each completion of the round."""

    def __init__(self, clock: Callable[[], float] = steady_time) -> None:
        self.clock = clock

    def allows_drafts(self, batch: int) -> bool:
        return True

    def considers(self, drafter: object) -> bool:
        return True

    def to_draft(self, drafter: object, expected: list[Chances], held: list[Chances], room: int) -> list[int]:
        """The lengths to ask of a drafter that takes time. `held` are the drafts that others have made."""
        return [min(len(chances), room) for chances in expected]

    def to_verify(self, drafts: list[Chances], room: int) -> list[int]:
        """How many tokens of each draft the step takes. They add up to at most `room`."""
        return likeliest_first(drafts, room)

    def drafted(self, drafter: object, batch: int, length: int, seconds: float) -> None:
        pass

    def stepped(self, batch: int, drafts: int, seconds: float) -> None:
        pass

    def prefilled(self) -> None:
        pass


class AdaptivePolicy(Policy):
    """Chooses the lengths that promise the most tokens a second. If none beats plain steps, they are zero."""

    def __init__(self, clock: Callable[[], float] = steady_time) -> None:
        super().__init__(clock)
        self._costs = defaultdict[int, Costs](Costs)
        self._probe_debt = 0.0
        """The steps' worth of time that probes have lost beyond their share."""
        self._idle_rounds = 0
        """Since a drafter that takes time was last asked."""
        self._backed_off = set[object]()

    def allows_drafts(self, batch: int) -> bool:
        return not self._costs[batch].needs_plain_step

    def considers(self, drafter: object) -> bool:
        return drafter not in self._backed_off

    def to_draft(self, drafter: object, expected: list[Chances], held: list[Chances], room: int) -> list[int]:
        costs, worths = self._costs[len(held)].drafting[drafter].costs, list(map(sum, held))
        plans, gains = [[0] * len(held)], [max(self._best(held, room)[0], MARGIN)]
        for length in range(1, min(max(map(len, expected)), room, len(costs) - 1) + 1):
            better = [own[:length] * (sum(own[:length]) > worth) for own, worth in zip(expected, worths, strict=True)]
            plans.append(list(map(len, better)))
            drafts = [own or other for own, other in zip(better, held, strict=True)]
            gains.append(self._best(drafts, room, costs[length])[0])
        length = gains.index(best := max(gains))
        if self._probe_debt > 0 or length + 1 == len(plans):
            if not length and best == MARGIN:
                self._backed_off.add(drafter)
            return plans[length]
        longer = max(range(length + 1, len(gains)), key=gains.__getitem__)
        tokens = 1 + sum(sum(chances[:longer]) for chances in expected) / len(expected)
        self._probe_debt += max(tokens / gains[longer] - tokens / best, LEAST_PROBE)
        return [min(len(chances), longer) for chances in expected]

    def to_verify(self, drafts: list[Chances], room: int) -> list[int]:
        gain, count = self._best(drafts, room)
        return likeliest_first(drafts, count if gain > MARGIN else 0)

    def drafted(self, drafter: object, batch: int, length: int, seconds: float) -> None:
        costs = self._costs[batch]
        usual = costs.drafting[drafter].cost_of(length)
        if self._idle_rounds > LONG_IDLE and 0 < usual < (cost := costs.in_steps(seconds) or 0):
            self._probe_debt += cost - usual  # It had to catch up, which tells nothing about other rounds.
        else:
            costs.record_drafting(drafter, length, seconds)
        self._idle_rounds = 0

    def stepped(self, batch: int, drafts: int, seconds: float) -> None:
        self._costs[batch].record_step(drafts, seconds)
        self._idle_rounds += 1
        self._probe_debt = max(self._probe_debt - PROBE_SHARE, -PROBE_SHARE * BACK_OFF)
        if self._idle_rounds % BACK_OFF == 0:
            self._backed_off.clear()

    def prefilled(self) -> None:
        """The batch has other contexts from now on, so a plain step takes another time."""
        self._backed_off.clear()
        for costs in list(self._costs.values()):
            costs.forget_plain_steps()

    def _best(self, drafts: list[Chances], room: int, drafting: float = 0) -> tuple[float, int]:
        """The greatest speed-up over plain steps, and the number of draft tokens that gives it."""
        batch, chances = len(drafts), sorted([chance for draft in drafts for chance in draft], reverse=True)
        pairs = zip(accumulate(chances[:room], initial=batch), self._costs[batch].verifying.costs, strict=False)
        gains = [tokens / batch / max(cost + drafting, 1) for tokens, cost in pairs]
        return (best := max(gains)), gains.index(best)


def likeliest_first(drafts: list[Chances], count: int) -> list[int]:
    """Shares `count` tokens out among the drafts."""
    lengths = [0] * len(drafts)
    ranked = sorted((-chance, place, own) for own, draft in enumerate(drafts) for place, chance in enumerate(draft))
    for _, _, own in ranked[:count]:
        lengths[own] += 1
    return lengths

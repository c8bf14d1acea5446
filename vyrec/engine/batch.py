"""Runs many prompts on an engine of their own, in the caller's thread."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import closing
from functools import partial
from numbers import Integral
from typing import Any

from vyrec.engine.answers import Answer
from vyrec.engine.engine import Engine, SchedulerConfig
from vyrec.engine.keywords import RequestMaker, check_callback
from vyrec.engine.model import EngineModel
from vyrec.engine.requests import Update
from vyrec.errors import Error, InputError
from vyrec.text.chats.chat import Messages
from vyrec.text.prompts import Prompt, TokenIds
from vyrec.text.sampling import check_option

PARALLEL = 32


def generate_batch(
    model: EngineModel,
    prompts: Iterable[str | TokenIds | Messages],
    *,
    parallel: int = PARALLEL,
    return_exceptions: bool = False,
    finished: Callable[[int, Any], object] | None = None,
    **keywords: Any,
) -> list[Any]:
    """The answers that `generate` would give one after another. All prompts are checked before the first one runs."""
    check_option("parallel", parallel, Integral, lambda count: count > 0, "an integer from 1 up")
    check_callback("finished", finished, "an index and an answer")
    if isinstance(prompts, str | bytes | Mapping | set) or not isinstance(prompts, Iterable):
        raise InputError(f"prompts is {prompts!r:.60}. Give a list of prompts, or use generate for one.")
    maker, checked = RequestMaker(model, keywords), dict[int, Prompt]()
    outcomes: dict[int, Answer | Exception] = {}

    def end(index: int, outcome: Answer | Exception) -> None:
        if isinstance(outcome, Exception) and not (return_exceptions and isinstance(outcome, Error)):
            raise blaming(index, outcome)
        outcomes[index] = outcome
        if finished:
            finished(index, outcome)

    for index, given in enumerate(prompts):
        try:
            checked[index] = maker.prompt(given)
        except Error as error:
            end(index, error)
    with closing(run_together(model, maker, checked, parallel)) as ended:
        for index, outcome in ended:
            end(index, outcome)
    return [outcomes[index] for index in range(len(outcomes))]


def run_together(
    model: EngineModel, maker: RequestMaker, prompts: Mapping[int, Prompt], parallel: int
) -> Generator[tuple[int, Answer | Exception], None, None]:
    """Gives each answer as it ends. A request is made only when its turn nears, since a constraint's state is large."""
    # The last sequence is kept, so that a prefix which the prompts share outlives those that end in one step.
    engine = Engine(model, SchedulerConfig(parallel, prefix_cache_tokens=1))
    unstarted, ended = deque(prompts.items()), deque[tuple[int, Answer | Exception]]()

    def receive(index: int, answer: Answer, outcome: Update | Exception) -> None:
        if isinstance(outcome, Exception):
            ended.append((index, outcome))
        else:
            answer.add(outcome)
            if outcome.finish_reason:
                ended.append((index, answer))

    try:
        while unstarted or engine.waiting or engine.running:
            while unstarted and len(engine.waiting) + len(engine.running) < parallel:
                index, prompt = unstarted.popleft()
                request = maker.request(prompt)
                request.deliver = partial(receive, index, Answer(request, maker.parse))
                engine.submit([request])
            if engine.admit():
                engine.step()
            while ended:
                yield ended.popleft()
    finally:
        engine.abandon()
        while engine.prefix_cache.evict_oldest():
            pass


def blaming(index: int, error: Exception) -> Exception:
    if isinstance(error, Error):
        error.args = (f"prompts[{index}]: {error}",)
    return error

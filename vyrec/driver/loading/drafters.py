"""Gives a model the drafters that `speculate` and `draft` ask for."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from vyrec.driver.loading.artifacts import manifest_for
from vyrec.driver.loading.model import Model
from vyrec.driver.loading.text_check import TextCheck
from vyrec.driver.options import SPECULATIONS, Options
from vyrec.driver.placement.experts import LEAST_CONTEXT
from vyrec.driver.plugins.plugin import plugins_for
from vyrec.driver.sources.kinds import CheckpointSource, Source
from vyrec.driver.sources.opening import backend_named_by, find_source
from vyrec.driver.terminal import notify
from vyrec.errors import ConfigError, Error, account_of, did_you_mean
from vyrec.formats.draft_tensors import DSPARK, MTP
from vyrec.runtime.budget import pages_for
from vyrec.runtime.device import Device
from vyrec.runtime.machine import show_bytes
from vyrec.runtime.manifest import Entry
from vyrec.runtime.step import step_of
from vyrec.speculation.drafter import Drafter
from vyrec.speculation.dspark import DsparkDrafter
from vyrec.speculation.lookup import LookupDrafter, PredictionDrafter
from vyrec.speculation.mtp import MtpDrafter
from vyrec.speculation.smaller_model import SmallerModelDrafter
from vyrec.speculation.speculator import Speculator

if TYPE_CHECKING:
    from vyrec.text.tokenizer import Tokenizer

OWN_DRAFTERS: dict[str, type[Drafter]] = {DSPARK: DsparkDrafter, MTP: MtpDrafter}
"""Those that are compiled with the model, by their names in `speculate`. `auto` takes the first that suits it."""
SAME_VOCABULARY = "Use a model of the same family, with the same tokenizer."


class Drafters:
    """What can fail does so here, before the model itself is compiled. A smaller model is loaded here too."""

    def __init__(
        self, source: Source, options: Options, load: Callable[[str, Options], Model], text: TextCheck | None
    ) -> None:
        self._source, self._draft, self._name = source, options.draft, options.speculate or "auto"
        self._kind = OWN_DRAFTERS.get(self._name) if self._name in SPECULATIONS else plugin_drafter(self._name, options)
        self._smaller: Model | None = None
        self._is_compared = False
        if self._name == "model" and not options.draft:
            raise ConfigError("speculate is model, but there is no draft. Name the smaller model with --draft.")
        if name := smaller_model_in(options):
            with blaming_draft(name):
                self._smaller = load(name, options_of_draft(source, options))
        if self._smaller and isinstance(source, CheckpointSource):
            from vyrec.text.tokenizer import load_tokenizer  # Slow to import.

            self._compare_tokenizers(self._smaller, text.tokenizer if text else load_tokenizer(source.checkpoint))

    def within_rest(self, options: Options) -> Options:
        """The smaller model's weights and KV cache are taken out of a stated budget."""
        if (smaller := self._smaller) is None:
            return options
        step = step_of(smaller.manifest)
        name = "gpu_memory" if step.launches else "memory"
        if (budget := getattr(options, name)) is None:
            return options
        whole = manifest_for(self._source, replace(options, context=None))
        smaller.limit_cache(cache := share_of_cache(step, whole.stages or [step_of(whole)], smaller.device, budget))
        taken = smaller.device.memory_for(step) + cache
        notify(f"the draft takes {show_bytes(taken)} of the budget of {show_bytes(budget)}, with its KV cache.")
        rest = max(budget - taken, 1)
        return replace(options, gpu_memory=rest) if step.launches else replace(options, memory=rest)

    def hand_to(self, model: Model) -> Model:
        try:
            if self._name != "off":
                model.speculator = Speculator([PredictionDrafter(model), *self._chosen_for(model)])
        except BaseException:
            model.close()
            raise
        return model

    def _chosen_for(self, model: Model) -> list[Drafter]:
        lookup: list[Drafter] = [LookupDrafter(model)] if self._name in ("auto", "lookup") else []
        if self._smaller:
            self._compare_sizes(self._smaller, model)
            return [*lookup, SmallerModelDrafter(self._smaller, (self._smaller.tokenizer or self._smaller).vocab_size)]
        if self._name == "auto":
            return lookup + [kind(model) for kind in OWN_DRAFTERS.values() if kind.suits(model)][:1]
        if self._kind and (drafter := made_for(model, self._kind)):
            return [drafter]
        if not lookup:
            raise ConfigError(
                f"speculate is {self._name}, but {self._source.name} lacks that drafter's outputs or programs. "
                "Use auto, or a checkpoint that has them."
            )
        return lookup

    def _compare_tokenizers(self, smaller: Model, theirs: "Tokenizer | None") -> None:
        if theirs is None or (own := smaller.tokenizer) is None:
            return
        self._is_compared = True
        if (token := own.first_difference(theirs)) is not None:
            first, second = (each.token_bytes(token).decode(errors="replace") for each in (own, theirs))
            raise ConfigError(
                f"The draft {self._draft} has another vocabulary than {self._source.name}: its token {token} is "
                f"{first!r}, not {second!r}. {SAME_VOCABULARY}"
            )

    def _compare_sizes(self, smaller: Model, model: Model) -> None:
        """Heads are padded, so their sizes count only if there are no tokenizers to compare."""
        if not isinstance(self._source, CheckpointSource):
            self._compare_tokenizers(smaller, model.tokenizer)
        if not self._is_compared and smaller.vocab_size != model.vocab_size:
            raise ConfigError(
                f"The draft {self._draft} has a vocabulary of {smaller.vocab_size:,} tokens, but {self._source.name} "
                f"has {model.vocab_size:,}. {SAME_VOCABULARY}"
            )


def made_for(model: Model, kind: type[Drafter]) -> Drafter | None:
    """None if it does not suit the model. It may be a plugin's."""
    try:
        return kind(model) if kind.suits(model) else None
    except Exception as error:
        account = account_of(error, lambda frame: frame.filename != __file__)
        raise ConfigError(f"The drafter {kind.__name__} failed{account}") from error


def smaller_model_in(options: Options) -> str | None:
    """Once a drafter that is compiled with the model has been taken out of them."""
    return options.draft if options.speculate in (None, "auto", "model") else None


@contextmanager
def blaming_draft(name: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise ConfigError(f"The draft {name} cannot be loaded. {error}") from None


def remark_on_smaller_model(options: Options, remark: Callable[[str], None]) -> None:
    """For a command that does not load it."""
    if name := smaller_model_in(options):
        with blaming_draft(name):
            find_source(name, Options(), weights=False)
        remark(f"the draft {name} is left out, as a model of its own. Give --draft to the command that runs it.")


def share_of_cache(draft: Entry, model: list[Entry], device: Device, budget: int) -> int:
    """The draft's bytes, so that both hold as many tokens. If not all weights fit, experts make a little room."""
    own, *others = (pages_for(step, LEAST_CONTEXT) * step.page_bytes for step in (draft, *model))
    spare = budget - sum(map(device.memory_for, (draft, *model)))
    return spare * own // (own + sum(others)) if spare > 0 else min(own, budget // 16)


def options_of_draft(source: Source, options: Options) -> Options:
    """It runs where and how the model does. Passes, plugins and adapters are the model's alone."""
    return Options(
        target=backend_named_by(source) or options.target,
        device=options.device,
        precision=options.precision,
        weights=options.weights,
        kv_cache=None if options.kv_cache == "fp4" else options.kv_cache,  # Only the model was trained for that.
        threads=options.threads,
        memory=options.memory,
        gpu_memory=options.gpu_memory,
        speculate="off",
        tuned=options.tuned,
    )


def plugin_drafter(name: str, options: Options) -> type[Drafter]:
    """Of those with one name, the first plugin's wins."""
    marked = (each for plugin in plugins_for(options.plugins)[::-1] for each in plugin.extensions())
    kinds: dict[str, type[Drafter]] = {mark.details["name"]: kind for kind, mark in marked if mark.kind == "drafter"}
    if name not in kinds:
        known = [*SPECULATIONS, *kinds]
        raise ConfigError(f"speculate is {name!r:.60}. Use one of {', '.join(known)}.{did_you_mean(name, known)}")
    return kinds[name]

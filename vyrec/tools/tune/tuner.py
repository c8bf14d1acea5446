"""Loads a model, searches its schedules, and stores what is confirmed."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from vyrec.driver import tuned
from vyrec.driver.loading.load import load_model
from vyrec.driver.options import Options
from vyrec.driver.sources.kinds import ArtifactSource
from vyrec.driver.sources.opening import find_source
from vyrec.driver.terminal import notify, progress_bar
from vyrec.errors import ConfigError
from vyrec.passes.spaces import Tunable
from vyrec.tools.seeded_weights import SeededWeights
from vyrec.tools.tune.budget import Budget, OutOfTime
from vyrec.tools.tune.compilers import Compilers
from vyrec.tools.tune.recompiler import Choices, Recompiler
from vyrec.tools.tune.search import Outcome, Search
from vyrec.tools.tune.testbed import Testbed

BAR = "{desc} {bar} {n:.0f}/{total:.0f} s{postfix}"


@dataclass(frozen=True)
class Report:
    device: str
    threads: int
    seconds: float
    outcome: Outcome
    winners: list[tuned.Winner]
    is_interrupted: bool


def tune(name: str, options: Options, seconds: float) -> Report:
    """The budget starts once the model is loaded, which it is only once."""
    if isinstance(find_source(name, options, weights=True)[0], ArtifactSource):
        raise ConfigError(f"{name} is already compiled. Tune its source, and then compile that again.")
    tuned.check_writable()
    untuned = replace(options, tuned=False)
    with load_model(name, untuned, progress=True, stand_in=SeededWeights(), adapts=False) as model:
        assert model.compiled_from
        source, options = model.compiled_from
        assert not isinstance(source, ArtifactSource)
        if model.checkpoint is None:
            notify(f"{name} has no weights, so it runs on seeded random ones.")
        budget, outcome, is_interrupted = Budget(seconds), Outcome(), False
        options = replace(options, target=model.manifest.target)
        if not (tunables := Recompiler(source, options).tunables):
            raise ConfigError(f"{name} has no schedules left to choose. Tune a model, or IR text of the nn level.")
        stored = stored_for(tunables, replace(options, tuned=None))
        with (
            closing(Compilers(source, options)) as compilers,
            progress_bar("tuning", total=seconds, bar_format=BAR) as bar,
            suppress(OutOfTime),
        ):

            def show() -> None:
                bar.set_postfix_str(f"{outcome.stage}, {outcome.candidates:,} candidates timed", refresh=False)
                bar.update(min(budget.spent, seconds) - bar.n)

            def keep(choices: Choices) -> None:
                store(tunables, options, choices)
                bar.clear()
                if choices:
                    notify(
                        f"after {budget.spent:.0f} s, the schedules of {len(choices)} kernels are confirmed and stored."
                    )
                else:
                    notify("the schedules that were stored lose in this model, so they are dropped.")

            budget.on_check = show
            try:
                with closing(Search(Testbed(model, budget), compilers, tunables, budget, outcome, keep)) as search:
                    search.run(stored)
            except KeyboardInterrupt:
                is_interrupted = True
        device = tuned.device_name(model.manifest.target, options.device) or model.device.name
        winners = list(winners_of(tunables, outcome.choices).values())
        return Report(device, model.device.host.threads, budget.spent, outcome, winners, is_interrupted)


def stored_for(tunables: Sequence[Tunable], options: Options) -> Choices:
    winners = tuned.tuned_for(options).winners
    found = ((each, winners[each.key].settings) for each in tunables if each.key in winners)
    return {tunable.key: settings for tunable, settings in found if settings and tunable.tilings(settings)}


def winners_of(tunables: Sequence[Tunable], choices: Choices) -> dict[str, tuned.Winner]:
    return {
        each.key: tuned.Winner(kernel=each.first.sym_name.data, target=each.target, settings=dict(choices[each.key]))
        for each in tunables
        if each.key in choices
    }


def store(tunables: Sequence[Tunable], options: Options, choices: Choices) -> None:
    """This model's other kernels get their defaults back, as they had in the confirmation."""
    for target in {tunable.target for tunable in tunables}:
        own = [tunable for tunable in tunables if tunable.target == target]
        device = tuned.device_name(target, options.device)
        assert device
        tuned.update(device, winners_of(own, choices), dropped={tunable.key for tunable in own})

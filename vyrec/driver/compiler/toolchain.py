"""The compiler as some options shape it: with their plugins, and their passes added and removed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from vyrec.dialects import upgrade
from vyrec.dialects.diagnostics import blaming_text
from vyrec.dialects.module import LEVELS, setting
from vyrec.driver.options import Options, pointing_at
from vyrec.driver.pipelines import split_insertion_point
from vyrec.driver.plugins.extensions import extensions_of, registry_entries
from vyrec.driver.plugins.imports import watched
from vyrec.driver.plugins.pass_specs import RegisteredPass, read_pipeline
from vyrec.driver.plugins.plugin import Plugin, plugins_for
from vyrec.driver.terminal import notify
from vyrec.driver.tuned import tuned_for
from vyrec.errors import ConfigError
from vyrec.passes.exec.tuning import Tuner, tuning
from vyrec.passes.insertion import ExtraPass, plan_with, usual_insertion_point
from vyrec.passes.instruments import Instruments
from vyrec.passes.pipeline import PASSES
from vyrec.passes.runner import first_unfinished, lower, suspecting


@dataclass(frozen=True)
class Toolchain:
    options: Options = Options()
    instruments: Instruments = field(default_factory=Instruments)
    tuned: Tuner | None = None
    """What changes the default schedules. With None, the stored winners do."""

    @cached_property
    def plugins(self) -> list[Plugin]:
        return plugins_for(self.options.plugins)

    @cached_property
    def registered_passes(self) -> dict[str, RegisteredPass]:
        registered_passes = {name: RegisteredPass(kind, usual_insertion_point(name)) for name, kind in PASSES.items()}
        for plugin, kind, insertion_point in extensions_of(self.plugins, "pass"):
            other = registered_passes.setdefault(
                kind.name, RegisteredPass(kind, upgrade.placement(insertion_point), plugin)
            )
            # A named file wins over its own installed copy.
            if other.kind is not kind and not (other.plugin and other.plugin.is_named and not plugin.is_named):
                owner = f"the plugin {other.plugin.name}" if other.plugin else "vyrec"
                raise ConfigError(f"The plugin {plugin.name} has a pass '{kind.name}', as {owner} does. Rename it.")
        return registered_passes

    def registered_pass(self, name: str) -> RegisteredPass:
        if (name := upgrade.pass_name(name)) not in self.registered_passes:
            known = ", ".join(self.registered_passes)
            raise ConfigError(f"unknown pass '{name}'. Name its plugin with --plugin, or use one of {known}.")
        return self.registered_passes[name]

    @cached_property
    def extra_passes(self) -> list[ExtraPass]:
        """Those of the named plugins, then those asked for. To ask for one of the former sets its options."""
        asked = []
        for text in self.options.passes:
            pipeline, insertion_point = split_insertion_point(text)
            with pointing_at(text):
                specs = read_pipeline(pipeline)
                asked += [
                    self.registered_pass(spec.name).inserted(spec, **upgrade.placement(insertion_point))
                    for spec in specs
                ]
        extra = []
        for name, registered in self.registered_passes.items():
            if registered.plugin and registered.plugin.is_named:
                first = next((number for number, inserted in enumerate(asked) if inserted.name == name), None)
                extra.append(registered.inserted() if first is None else asked.pop(first))
        return extra + asked

    @property
    def plan(self) -> dict[str, list[ModulePass | ExtraPass]]:
        return plan_with(self.extra_passes, self.disabled)

    @cached_property
    def disabled(self) -> list[str]:
        """A plugin's pass may be disabled whether or not it would run."""
        running = {inserted.name for inserted in self.extra_passes}
        for name in self.options.disable_passes:
            with pointing_at(name):
                plan_with([], [self.registered_pass(name).kind.name])
        registered_passes = map(self.registered_pass, self.options.disable_passes)
        return [
            registered.kind.name
            for registered in registered_passes
            if registered.plugin is None or registered.kind.name in running
        ]

    def without(self, *names: str) -> "Toolchain":
        return Toolchain(replace(self.options, disable_passes=(*self.options.disable_passes, *names)))

    @contextmanager
    def active(self) -> Iterator[None]:
        """While it lasts, the compiler in this thread knows the plugins' ops, formats, families and schedules."""
        with blaming_text(), watched([plugin.imports for plugin in self.plugins]), ExitStack() as stack:
            for registry, entries in self.additions if self.plugins else ():
                stack.enter_context(registry.extended(entries))
            for plugin in reversed(self.plugins):  # A family's or a format's code runs in too many places to wrap.
                stack.enter_context(plugin.blamed())
            yield

    @cached_property
    def additions(self) -> list[tuple[Any, dict[Any, Any]]]:
        return registry_entries(self.plugins)

    @contextmanager
    def translating(self) -> Iterator[None]:
        """While it lasts, a failure of the back end names the plugins' passes."""
        ran = [step for step in self.extra_passes if step.name not in self.options.disable_passes]
        with blaming_text(), suspecting(lambda: [step.title for step in ran if step.plugin]):
            yield

    def lower(self, module: ModuleOp, until: str = "vec") -> None:
        plan = self.plan
        for level in LEVELS[: first_unfinished(module)]:
            for step in (step for step in plan[level] if isinstance(step, ExtraPass)):
                notify(f"the pass '{step.name}' does not run: the IR has finished the {level} level (vyrec.stage).")
        chosen = [
            f"the schedule {choose.__name__} of the plugin {plugin.name}"
            for plugin, choose, _ in extensions_of(self.plugins, "schedule")
            if plugin.is_named
        ]
        tuned = tuned_for(replace(self.options, target=setting(module, "target"))) if self.tuned is None else self.tuned
        with (
            self.active(),
            tuning(tuned),
            suspecting(lambda: chosen if setting(module, "stage") in ("exec", "loop") else []),
        ):
            lower(module, until, self.extra_passes, self.disabled, self.instruments)

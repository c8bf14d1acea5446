"""The compiler as some options shape it: with their plugins, and their passes added and removed."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, get_args, get_type_hints

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.utils.arg_spec import ArgSpec, parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

from vyrec.dialects.diagnostics import blaming_text
from vyrec.dialects.module import LEVELS, setting
from vyrec.dialects.text import OPS, new_context
from vyrec.driver.options import Options, pointing_at
from vyrec.driver.plugin_imports import watched
from vyrec.driver.plugins import Plugin, plugins_for
from vyrec.driver.terminal import notify
from vyrec.errors import ConfigError
from vyrec.formats.catalogue import FORMATS, WEIGHT_FORMATS
from vyrec.kernels import KERNELS
from vyrec.passes.exec.choose_schedule import OVERRIDES
from vyrec.passes.instruments import Instruments
from vyrec.passes.pipeline import PASSES, Placed, plan_with, usual_place
from vyrec.passes.runner import first_unfinished, lower, suspecting

PLACE = re.compile(r"@(?:(before|after):)?([\w.-]+)\s*$")


@dataclass(frozen=True)
class Offer:
    """A pass that can be asked for by name."""

    kind: type[ModulePass]
    placement: dict[str, Any]
    plugin: Plugin | None = None

    def placed(self, spec: ArgSpec | None = None, **placement: Any) -> Placed:
        try:
            pass_ = self.kind() if spec is None or not spec.parameters else self.kind.from_spec(self.with_floats(spec))
        except Exception as error:  # A plugin's constructor can fail in any way.
            cure = f"Give its options as in --pass '{self.kind.name}{{name=value}}'."
            raise ConfigError(f"cannot set up the pass '{self.kind.name}': {str(error).rstrip('.')}. {cure}") from None
        return Placed(pass_, **placement or self.placement, plugin=self.plugin.name if self.plugin else None)

    def with_floats(self, spec: ArgSpec) -> ArgSpec:
        """xDSL refuses `2` for an option that is a float."""
        hints, parameters = get_type_hints(self.kind), dict(spec.normalize_parameter_names().parameters)
        for name in parameters.keys() & hints.keys():
            if float in (types := types_in(hints[name])) and int not in types:
                parameters[name] = tuple(float(each) if type(each) is int else each for each in parameters[name])
        return ArgSpec(spec.name, parameters)


def types_in(hint: Any) -> list[Any]:
    return [hint, *(inner for argument in get_args(hint) for inner in types_in(argument))]


def read_pipeline(text: str) -> list[ArgSpec]:
    """`a,b{option=1}`, which may stand in `builtin.module(...)` as it does for mlir-opt."""
    nested = re.fullmatch(r"\s*(?:builtin\.module|any)\((.*)\)\s*", text, re.DOTALL)
    if inner := re.search(r"(?:^|,)\s*(\w+\.\w+)\(", nested[1] if nested else text):
        raise ConfigError(f"cannot read the pipeline: every pass runs on the whole module. Leave out {inner[1]}(...).")
    try:
        return list(parse_pipeline(re.sub(r"\s*,\s*", ",", nested[1] if nested else text).strip()))
    except ArgSpecParseError as error:
        raise ConfigError(f"cannot read the pipeline: {str(error).rstrip()}") from None


@dataclass(frozen=True)
class Toolchain:
    options: Options = Options()
    instruments: Instruments = field(default_factory=Instruments)

    @cached_property
    def plugins(self) -> list[Plugin]:
        return plugins_for(self.options.plugins)

    def parts(self, kind: str) -> Iterator[tuple[Plugin, Any, dict[str, Any]]]:
        for plugin in self.plugins:
            yield from ((plugin, part, mark.details) for part, mark in plugin.parts() if mark.kind == kind)

    @cached_property
    def offers(self) -> dict[str, Offer]:
        offers = {name: Offer(kind, usual_place(name)) for name, kind in PASSES.items()}
        for plugin, kind, placement in self.parts("pass"):
            other = offers.setdefault(kind.name, Offer(kind, placement, plugin))
            # A named file wins over its own installed copy.
            if other.kind is not kind and not (other.plugin and other.plugin.is_named and not plugin.is_named):
                owner = f"the plugin {other.plugin.name}" if other.plugin else "vyrec"
                raise ConfigError(f"The plugin {plugin.name} has a pass '{kind.name}', as {owner} does. Rename it.")
        return offers

    def offer(self, name: str) -> Offer:
        if name not in self.offers:
            raise ConfigError(
                f"unknown pass '{name}'. Name its plugin with --plugin, or use one of {', '.join(self.offers)}."
            )
        return self.offers[name]

    @cached_property
    def extra_passes(self) -> list[Placed]:
        """Those of the named plugins, then those asked for. To ask for one of the former sets its options."""
        asked = []
        for text in self.options.passes:
            place = PLACE.search(text)
            placement = {place[1] or "level": place[2]} if place else {}
            with pointing_at(text):
                specs = read_pipeline(PLACE.sub("", text))
                asked += [self.offer(spec.name).placed(spec, **placement) for spec in specs]
        extra = []
        for name, offer in self.offers.items():
            if offer.plugin and offer.plugin.is_named:
                first = next((number for number, placed in enumerate(asked) if placed.name == name), None)
                extra.append(offer.placed() if first is None else asked.pop(first))
        return extra + asked

    @property
    def plan(self) -> dict[str, list[ModulePass | Placed]]:
        return plan_with(self.extra_passes, self.disabled)

    @cached_property
    def disabled(self) -> list[str]:
        """A plugin's pass may be disabled whether or not it would run."""
        running = {placed.name for placed in self.extra_passes}
        for name in self.options.disable_passes:
            with pointing_at(name):
                plan_with([], [self.offer(name).kind.name])
        return [name for name in self.options.disable_passes if self.offer(name).plugin is None or name in running]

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
        """Of parts with one name, that of the first plugin wins. Only a named plugin replaces a family of vyrec's."""
        from vyrec.models.families import FAMILIES  # These two would double vyrec-opt's time to start.
        from vyrec.reference.meanings import MEANINGS

        ops, formats, families = (list(self.parts(kind))[::-1] for kind in ("op", "format", "family"))
        by_name = {format.name: format for _, format, _ in formats}
        by_key = {(own["files"], own["name"]): (family, plugin.is_named) for plugin, family, own in families}
        for plugin, op, _ in ops:
            if new_context().get_optional_op(op.name) not in (None, op):
                raise ConfigError(f"The plugin {plugin.name} has an op {op.name}, as vyrec does. Rename it.")
        schedules = [
            (details["op"], plugin.blamed(f"the schedule {choose.__name__}")(choose))
            for plugin, choose, details in self.parts("schedule")
            if plugin.is_named
        ]
        return [
            (OPS, {op.name: op for _, op, _ in ops}),
            (KERNELS, {op: plugin.blamed(f"the kernel of {op.name}")(own["kernel"]) for plugin, op, own in ops}),
            (MEANINGS, {op: plugin.blamed(f"the meaning of {op.name}")(own["meaning"]) for plugin, op, own in ops}),
            # A format that vyrec has since gained wins, so that the plugin keeps working.
            (FORMATS, by_name | FORMATS.own),
            (WEIGHT_FORMATS, by_name | WEIGHT_FORMATS.own),
            (
                FAMILIES,
                {key: family for key, (family, is_named) in by_key.items() if is_named or key not in FAMILIES.own},
            ),
            (OVERRIDES, {op: [choose for kind, choose in schedules if kind is op] for op, _ in schedules}),
        ]

    @contextmanager
    def translating(self) -> Iterator[None]:
        """While it lasts, a failure of the back end names the plugins' passes."""
        ran = [step for step in self.extra_passes if step.name not in self.options.disable_passes]
        with blaming_text(), suspecting(lambda: [step.title for step in ran if step.plugin]):
            yield

    def lower(self, module: ModuleOp, until: str = "vec") -> None:
        plan = self.plan
        for level in LEVELS[: first_unfinished(module)]:
            for step in (step for step in plan[level] if isinstance(step, Placed)):
                notify(f"the pass '{step.name}' does not run: the IR has finished the {level} level (vyrec.stage).")
        chosen = [
            f"the schedule {choose.__name__} of the plugin {plugin.name}"
            for plugin, choose, _ in self.parts("schedule")
            if plugin.is_named
        ]
        with self.active(), suspecting(lambda: chosen if setting(module, "stage") in ("exec", "loop") else []):
            lower(module, until, self.extra_passes, self.disabled, self.instruments)

"""From the text of a pipeline to passes with their options."""

import re
from dataclasses import dataclass
from typing import Any, get_args, get_type_hints

from xdsl.passes import ModulePass
from xdsl.utils.arg_spec import ArgSpec, parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

from vyrec.driver.pipelines import bare_pipeline
from vyrec.driver.plugins.plugin import Plugin
from vyrec.errors import ConfigError
from vyrec.passes.insertion import ExtraPass


@dataclass(frozen=True)
class RegisteredPass:
    """A pass that can be asked for by name."""

    kind: type[ModulePass]
    insertion_point: dict[str, Any]
    plugin: Plugin | None = None

    def inserted(self, spec: ArgSpec | None = None, **insertion_point: Any) -> ExtraPass:
        try:
            pass_ = self.kind() if spec is None or not spec.parameters else self.kind.from_spec(self.with_floats(spec))
        except Exception as error:  # A plugin's constructor can fail in any way.
            cure = f"Give its options as in --pass '{self.kind.name}{{name=value}}'."
            raise ConfigError(f"cannot set up the pass '{self.kind.name}': {str(error).rstrip('.')}. {cure}") from None
        return ExtraPass(
            pass_, **insertion_point or self.insertion_point, plugin=self.plugin.name if self.plugin else None
        )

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
    if inner := re.search(r"(?:^|,)(\w+\.\w+)\(", text := bare_pipeline(text)):
        raise ConfigError(f"cannot read the pipeline: every pass runs on the whole module. Leave out {inner[1]}(...).")
    try:
        return list(parse_pipeline(text))
    except ArgSpecParseError as error:
        raise ConfigError(f"cannot read the pipeline: {str(error).rstrip()}") from None

"""Writes the smallest IR text on which a difference shows again, with no checkpoint."""

import os
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from vyrec.dialects.text import parse, show
from vyrec.driver.options import Options
from vyrec.formats.stamps import is_unedited
from vyrec.tools.check.difference import Difference
from vyrec.tools.check.reduction import alone, narrowed
from vyrec.tools.reproducers import portable_name

SUFFIX, FLAG = ".reproducer.mlir", "--reproducer"


@dataclass(frozen=True)
class Reproducer:
    path: str
    command: str


def free_place(stem: str) -> Path:
    """Where one goes unless the user names a file. An edited one keeps its name."""
    paths = (Path(f"{stem}{number}{SUFFIX}") for number in chain([""], map(".{}".format, count(2))))
    return next(path for path in paths if not os.path.lexists(path) or is_unedited(path))


def candidates(module: ModuleOp, difference: Difference) -> Iterator[str]:
    """Smallest first. A fault may need its layer's true sizes, or its place among the layers."""
    module = module.clone()
    module.attributes.pop("vyrec.checkpoint", None)
    layer, whole = alone(module, difference.program, difference.layer or "layers.0"), alone(module, difference.program)
    yield from dict.fromkeys(map(show, (narrowed(layer), layer, narrowed(whole), whole)))


def command_for(path: Path, options: Options, seed: int, full_size: bool) -> str:
    """The text itself carries the target, the precision and the weights' format."""
    plugins = list(map(portable_name, options.plugins))
    repeated = {"--plugin": plugins, "--pass": options.passes, "--disable-pass": options.disable_passes}
    repeated |= {"--device": [options.device] if options.device else [], "--seed": [str(seed)] if seed else []}
    repeated |= {"--threads": [str(options.threads)] if options.threads else []}
    flags = [word for flag, values in repeated.items() for value in values for word in (flag, value)]
    return shlex.join(["vyrec", "check", str(path), *flags, *["--full-size"] * full_size])


def smallest_failing(module: ModuleOp, difference: Difference, fails: Callable[[ModuleOp], bool]) -> ModuleOp | None:
    return next(filter(fails, map(parse, candidates(module, difference))), None)

"""Scales a model without weights down to a size that the reference can run."""

from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import Rewriter

from vyrec.driver.compiler import checked_sizes
from vyrec.driver.sources.kinds import Compilable, SizesSource
from vyrec.errors import ConfigError
from vyrec.models import per_layer_programs, router_program
from vyrec.tools.check import reduction
from vyrec.tools.check.reference_ir import (
    programs_of,
)

HUGE = 20_000_000
"""A program without weights that needs more values than this is scaled down."""
SMALL_SIZES = {"vocab_size": 256, "hidden_dim": 96, "num_heads": 4, "kv_lora_rank": 64, "shared_expert_hidden_dim": 160}


def is_huge(module: ModuleOp, limit: int = HUGE) -> bool:
    return any(reduction.size_of(program) > limit for program in programs_of(module).values())


def scaled_down(source: Compilable, module: ModuleOp, notes: list[str]) -> ModuleOp:
    """It adds to the `notes` what it has done."""
    small = reduction.narrowed(module)
    if isinstance(source, SizesSource):
        config = checked_sizes(source)
        config = replace(config, **{key: min(getattr(config, key), size) for key, size in SMALL_SIZES.items()})
        for program in (*per_layer_programs(config), router_program(config)):
            Rewriter.replace_op(programs_of(small)[program.sym_name.data], program)
    before, after = (
        {name: reduction.size_of(op) for name, op in programs_of(each).items()} for each in (module, small)
    )
    if stuck := [name for name in after if after[name] == before[name] > HUGE]:
        if "step" in stuck or len(stuck) == len(after):
            raise ConfigError(
                f"{source.name}: @{stuck[-1]} is huge, and cannot be scaled down. Make it smaller, or use --full-size."
            )
        notes.append(f"Not checked, being huge and not scalable: {', '.join(stuck)}. --full-size includes them.")
        for name in stuck:
            Rewriter.erase_op(programs_of(small)[name])
    name = "step" if "step" in before else max(before.keys() - stuck, key=lambda name: before[name])
    notes.insert(
        0,
        f"The model is scaled down from {before[name]:,} parameters to {after[name]:,}: every layer stays, but "
        "narrower and with fewer heads and experts.",
    )
    return small

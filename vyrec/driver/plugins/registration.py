"""What a plugin calls to register its extensions. A call only marks an object; a compile collects those."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from vyrec.errors import ConfigError
from vyrec.formats.encoding import Format

Marked = TypeVar("Marked")
MARK = "vyrec_marks"
REPEATABLE = ("family", "schedule", "space")


@dataclass(frozen=True)
class Mark:
    kind: str
    details: dict[str, Any]


def marked(thing: Marked, kind: str, **details: Any) -> Marked:
    # A family may have several names, and a schedule several ops. Otherwise the last mark counts.
    mark = Mark(kind, details)
    kept = [each for each in marks_of(thing) if each != mark and kind in REPEATABLE]
    # Formats are frozen, and classes refuse `object.__setattr__`.
    (setattr if isinstance(thing, type) else object.__setattr__)(thing, MARK, (*kept, mark))
    return thing


def marks_of(thing: Any) -> tuple[Mark, ...]:
    """A subclass does not inherit them."""
    marks = getattr(thing, "__dict__", {}).get(MARK)
    return marks if isinstance(marks, tuple) else ()


def require_subclass(thing: Any, base: type, what: str) -> None:
    if not (isinstance(thing, type) and issubclass(thing, base)):
        raise ConfigError(f"{thing!r} is not {what}. Derive it from {base.__module__}.{base.__name__}.")


def register_pass(
    misplaced: None = None,
    /,
    *,
    level: str | None = None,
    before: str | None = None,
    after: str | None = None,
    changes_results: bool = False,
) -> Callable[[Marked], Marked]:
    """Mark a `ModulePass` to run at the end of `level`, or before or after a named pass.

    It runs in the loads that name its plugin, or name it in `passes`. With `changes_results`, `vyrec check` takes what
    it leaves as the program's meaning.
    """
    insertion_point = {"level": level, "before": before, "after": after}
    if misplaced is not None or sum(place is not None for place in insertion_point.values()) != 1:
        raise ConfigError('register_pass takes one of level, before and after, as in @register_pass(level="nn").')

    def mark(kind: Any) -> Any:
        from xdsl.passes import ModulePass

        require_subclass(kind, ModulePass, "a pass")
        if not isinstance(getattr(kind, "name", None), str):
            raise ConfigError(f'The pass {kind.__name__} has no name. Give it one, as in name = "my-pass".')
        if changes_results:
            kind.changes_results = True
        return marked(kind, "pass", **insertion_point)

    return mark


def register_op(
    *, meaning: Callable[..., Any], kernel: Callable[..., None] | None = None, block: Callable[..., Any] | None = None
) -> Callable[[Marked], Marked]:
    """Mark an `nn.NnOp`, with its algorithm for every target and its reference implementation in NumPy.

    `kernel(k, op, **refs)` lays out tasks and stores the result. An elementwise op gives `block(k, op, at, **refs)`
    instead, which returns the block of the result at `at`, so that it can fuse into the kernel of an operand.
    `meaning` takes the op's operands and attributes by name.
    """
    if (kernel is None) == (block is None):
        raise ConfigError("register_op takes either a kernel or, for an elementwise op, a block.")

    def mark(kind: Any) -> Any:
        from xdsl.irdl import traits_def

        from vyrec.dialects.nn import Elementwise, NnOp

        require_subclass(kind, NnOp, "an nn op")
        if "get_irdl_definition" not in vars(kind):
            raise ConfigError(f"{kind.__name__} is not defined yet. Put @irdl_op_definition under @register_op.")
        if block is None and kind.has_trait(Elementwise):
            raise ConfigError(f"{kind.__name__} is elementwise, so give register_op its block, not a kernel.")
        if block is not None:
            kind.traits = traits_def(*kind.traits, Elementwise())
        return marked(kind, "op", kernel=kernel, block=block, meaning=meaning)

    return mark


def register_format(format: Format) -> Format:
    """Mark a weight format, named as GGUF or safetensors names it but in lower case. Keep it in a global variable."""
    if not isinstance(format, Format):
        raise ConfigError(f"{format!r:.60} is not a format. Describe it with vyrec.formats.encoding.Format.")
    return marked(format, "format")


def register_family(name: str, *, files: str = "hub") -> Callable[[Marked], Marked]:
    """Mark the config class of the models whose `model_type`, or with `files="gguf"` whose architecture, is `name`.

    Repeat it for each name. A multimodal checkpoint goes by the `model_type` outside its `text_config`.
    """
    if not isinstance(name, str) or files not in ("hub", "gguf"):
        raise ConfigError('register_family takes a name, and files="hub" or "gguf", as in @register_family("qwen3").')

    def mark(kind: Any) -> Any:
        from vyrec.models.config import Config

        require_subclass(kind, Config, "a model's config")
        return marked(kind, "family", name=name, files=files)

    return mark


def register_drafter(name: str) -> Callable[[Marked], Marked]:
    """Mark a `Drafter`, which then drafts in the loads that give its `name` as `speculate`."""
    from vyrec.driver.options import SPECULATIONS
    from vyrec.speculation.drafter import Drafter

    if not isinstance(name, str) or not name or name != name.lower() or name in SPECULATIONS:
        raise ConfigError('register_drafter takes a new name in lower case, as in @register_drafter("medusa").')

    def mark(kind: Any) -> Any:
        require_subclass(kind, Drafter, "a drafter")
        return marked(kind, "drafter", name=name)

    return mark


def register_schedule(op: type) -> Callable[[Marked], Marked]:
    """Mark `choose(op, target, tiling)`, which may replace the `Tiling` chosen for a kernel of that kind of op.

    It gives another, or None. Like a pass, it applies in the loads that name its plugin.
    """
    from vyrec.dialects.syntax import Op

    require_subclass(op, Op, "an op")
    return lambda choose: marked(choose, "schedule", op=op)


def register_space(op: type) -> Callable[[Marked], Marked]:
    """Mark `state(op, target, tiling)`, which says what `vyrec tune` may try for a kernel of that kind of op.

    It gives other values for fields of the `Tiling`, as `{"columns": [32, 64]}`, or None. Any of them must go together,
    and keep the results' bits.
    """
    from vyrec.dialects.syntax import Op

    require_subclass(op, Op, "an op")
    return lambda state: marked(state, "space", op=op)

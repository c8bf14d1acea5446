"""Takes a module from the level that it is at to a later one."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.utils.exceptions import DiagnosticException

from vyrec.dialects import exec, nn
from vyrec.dialects.diagnostics import Diagnostic, diagnose
from vyrec.dialects.module import LEVELS, configure, setting, without_host
from vyrec.dialects.text import OPS, new_context, new_verifier, verify
from vyrec.dialects.traversal import children
from vyrec.errors import CompileError, ConfigError, Error, account_of
from vyrec.passes.insertion import ExtraPass, level_number, plan_with
from vyrec.passes.instruments import Instruments
from vyrec.passes.pipeline import PLACING, WITH_HOST


def lower(
    module: ModuleOp,
    until: str = "vec",
    extra: Sequence[ExtraPass] = (),
    disabled: Collection[str] = (),
    instruments: Instruments | None = None,
) -> None:
    """Take `module`, in place, through the levels that it has not finished, up to and including `until`."""
    plan, ctx, instruments = plan_with(extra, disabled), new_context(), instruments or Instruments()
    first, last = first_unfinished(module), level_number(until, "cannot lower the module")
    if first > last + 1:
        raise ConfigError(f"the module is already past the {until} level. Ask for {LEVELS[first - 1]} or later.")
    instruments.check_names([step.name for level in LEVELS[first : last + 1] for step in plan[level]])
    suspects, verifier = list[str](), new_verifier()
    for level in LEVELS[first : last + 1]:
        for step in plan[level]:
            with nullcontext() if isinstance(step, ExtraPass) else suspecting(suspects.copy):
                run_watched(step, ctx, module, instruments)
            if isinstance(step, ExtraPass) and step.plugin:
                suspects.append(step.title)
        if plan[level]:  # Layers that no pass has touched stay open to a later compile's plugins.
            configure(module, stage=level)
        # What vyrec's own passes make of valid IR needs only the quick check.
        is_trusted = not (suspects or OPS or instruments.verify_each or instruments.verify_levels)
        with instruments.timing("verifying"), suspecting(suspects.copy):
            verify(
                module,
                f"invalid IR at the {level} level",
                show_op=not is_trusted,
                verifier=verifier if is_trusted else None,
            )


def run_watched(step: ModulePass | ExtraPass, ctx: Context, module: ModuleOp, instruments: Instruments) -> None:
    with instruments.guarding(step.pass_ if isinstance(step, ExtraPass) else step, module):
        with instruments.watching(step.name, module):
            run_pass(step, ctx, module)
        if instruments.verify_each and not isinstance(step, ExtraPass):
            verify(module, f"after {step.name}")


@contextmanager
def suspecting(suspects: Callable[[], Sequence[str]]) -> Iterator[None]:
    """A plugin can leave IR that verifies and still cannot be compiled, so a later failure names its passes."""
    try:
        yield
    except (ConfigError, OSError, MemoryError):
        raise
    except Exception as error:
        if not (titles := suspects()):
            raise
        cause = error if isinstance(error, Error) else diagnose(error, f"{type(error).__name__}: {error}")
        line = cause.line if isinstance(cause, Diagnostic) else None
        raise Diagnostic(f"{cause}\n  after {' and '.join(titles)}", line) from error


def run_pass(step: ModulePass | ExtraPass, ctx: Context, module: ModuleOp) -> None:
    """An extra pass is blamed for whatever goes wrong in it, and verified at once."""
    if not isinstance(step, ExtraPass):
        try:
            return apply_to_each_target(step, ctx, module)
        except Diagnostic:
            raise
        except (CompileError, DiagnosticException) as error:
            raise diagnose(error, str(error)) from None
    try:
        apply_to_each_target(step.pass_, ctx, module)
    except (Exception, SystemExit) as error:
        if isinstance(error, Error) and step.name in PLACING:
            raise
        file = step.pass_.apply.__code__.co_filename
        message = f"{step.title} failed{account_of(error, lambda frame: frame.filename == file)}"
        raise diagnose(error, message, show_op=True) from error
    verify(module, f"{step.title} left invalid IR", show_op=True)


def apply_to_each_target(pass_: ModulePass, ctx: Context, module: ModuleOp) -> None:
    if getattr(pass_, "name", None) in WITH_HOST:
        return pass_.apply(ctx, module)
    with without_host(module) as host:
        for part in filter(None, (module, host)):
            pass_.apply(ctx, part)


def first_unfinished(module: ModuleOp) -> int:
    """The number of the first level whose passes must still run. Without `vyrec.stage`, the ops tell."""
    if stage := setting(module, "stage"):
        return level_number(stage, "the module's vyrec.stage") + 1
    if any(isinstance(op, nn.ProgramOp) for op in module.ops):
        return 0
    dialects = {op.dialect_name() for op in module.walk()}
    is_scheduled = all(op.schedule is not None for op in children(module, exec.KernelOp))
    finished = "vec" if "vec" in dialects else "loop" if "loop" in dialects else "exec" if is_scheduled else "nn"
    return LEVELS.index(finished) + 1

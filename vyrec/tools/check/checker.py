"""From a source to a verdict."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from vyrec.dialects.module import LEVELS, setting
from vyrec.dialects.text import show
from vyrec.driver.compiler import is_lowered, module_from
from vyrec.driver.compiler.manifest.programs import build_manifest
from vyrec.driver.compiler.toolchain import Toolchain
from vyrec.driver.loading.fitting import within_budget
from vyrec.driver.loading.own_drafter import with_drafter_in_budget
from vyrec.driver.options import Options
from vyrec.driver.sources.kinds import ArtifactSource, CheckpointSource, Compilable
from vyrec.driver.sources.opening import default_artifact_name, open_source
from vyrec.driver.terminal import status
from vyrec.errors import ArtifactError, CompileError, ConfigError, Error
from vyrec.formats.checkpoint import Checkpoint
from vyrec.formats.sources import open_checkpoint
from vyrec.passes.insertion import ExtraPass, changes_results
from vyrec.passes.pipeline import REQUIRED
from vyrec.passes.target import target_of
from vyrec.runtime.garbage import without_collection
from vyrec.tools.check import reduction, reproducer
from vyrec.tools.check.bisection import bisect_passes
from vyrec.tools.check.difference import Difference, tolerance_of
from vyrec.tools.check.lowered_text import reference_for, source_of
from vyrec.tools.check.observer import Observer
from vyrec.tools.check.reference_ir import (
    Declared,
    plugin_steps,
    programs_of,
    reference_layers,
    steps_for,
    wrong_decomposition,
)
from vyrec.tools.check.scaling import is_huge, scaled_down
from vyrec.tools.check.trial import Subject
from vyrec.tools.reproducers import check_place, write_reproducer

HUGE_TEXT = 2_000_000_000
UNCOMPARED = "with it the model must load, run and give finite results, and the others are compared without it"
NO_PROGRAM = "Give a whole module as --emit prints it, or run one kernel with `vyrec kernel`."


@dataclass
class Report:
    source: str
    target: str
    precision: str
    seed: int
    tolerance: float
    """For the value with the largest error."""
    weights: str
    """`checkpoint` or `seeded`."""
    scaled_down: bool = False
    programs: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    changes_results: list[str] = field(default_factory=list)
    ok: bool = True
    kernels: int = 0
    tokens: int = 0
    positions: int = 0
    """The most of each in any step."""
    largest_error: float = 0.0
    difference: Difference | None = None
    guilty_passes: list[str] = field(default_factory=list)
    verdict: str = ""
    reproducer: "reproducer.Reproducer | None" = None


def check(
    name: str,
    options: Options,
    seed: int = 0,
    full_size: bool = False,
    path: Path | None = None,
    against: str | None = None,
) -> Report:
    """`path` is where a reproducer goes. `against` is the source that lowered text came from."""
    if path:
        check_place(path, reproducer.FLAG, Path(os.path.expanduser(name)))
    source, options = with_drafter_in_budget(*open_source(name, options, download=True, runs=True))
    if isinstance(source, ArtifactSource):
        raise ArtifactError(f"{source.name} holds only machine code. Check the source that it came from.")
    if path:
        check_place(path, reproducer.FLAG, Path(source.name))  # A config.toml may have named it.
    toolchain = Toolchain(options := within_budget(source, options))
    with toolchain.active():
        module = whole = module_from(source, options)
        model, text = source, module if is_lowered(module) else None
        if text:
            model = source_of(source.name, text, against, options)
            module = whole = reference_for(source.name, text, model)
        elif against:
            raise ConfigError(f"--against is for exec, loop or vec text, and {source.name} is none. Leave it out.")
        elif not programs_of(module):
            raise CompileError(f"{source.name} has no program, so there is no reference to check against. {NO_PROGRAM}")
        refuse_passes_that_cannot_run(source.name, module, text, toolchain)
        checkpoint = checkpoint_of(model, module)
        weights = "checkpoint" if checkpoint else "seeded"
        report = Report(name, str(target_of(module)), setting(module, "precision"), seed, tolerance_of(module), weights)
        if text:
            if not checkpoint and not full_size and is_huge(module, HUGE_TEXT):
                raise ConfigError(
                    f"{source.name} is huge, and lowered text cannot be scaled down. "
                    "Edit the text of a smaller model, or use --full-size."
                )
            report.notes.append(f"The text is held against {model.name}.")
        elif not checkpoint and not full_size and is_huge(module):
            module, report.scaled_down = scaled_down(source, module, report.notes), True
        report.programs = list(programs_of(module))
        if text or (path is None and source.name.endswith(reproducer.SUFFIX)):  # These are their own reproducers.
            path = None
        elif path is None:
            path = reproducer.free_place(default_artifact_name(name).stem)
        checker = Checker(Subject(module, checkpoint, seed, text, full_size), toolchain, report)
        checker.run(path and path.absolute())
        if report.ok and report.scaled_down:
            checker.try_true_sizes(whole)
    return report


def refuse_passes_that_cannot_run(name: str, module: ModuleOp, text: ModuleOp | None, toolchain: Toolchain) -> None:
    """The verdict would seem to cover them. One that makes the reference for lowered text does run."""
    running = {step.name for step in plugin_steps(text or module, toolchain)}
    running.update(Declared.among(module, toolchain).followed)
    for step in (step for steps in toolchain.plan.values() for step in steps if isinstance(step, ExtraPass)):
        if step.plugin and step.name not in running:
            raise ConfigError(
                f"{step.title} cannot be checked: {name} has finished the level where it runs. "
                f"Check the source that this text came from, or add --disable-pass {step.name}."
            )


def checkpoint_of(source: Compilable, module: ModuleOp) -> Checkpoint | None:
    if isinstance(source, CheckpointSource):
        return source.checkpoint if source.checkpoint.tensors else None
    place = setting(module, "checkpoint")
    if not place or os.path.isabs(place) and not os.path.exists(place):
        return None
    checkpoint = open_checkpoint(place)
    return checkpoint if checkpoint.tensors else None


class Checker:
    def __init__(self, subject: Subject, toolchain: Toolchain, report: Report) -> None:
        self.subject, self.asked, self.report = subject, toolchain, report
        declared = Declared.among(subject.module, toolchain)
        self.toolchain, self.uncompared = toolchain.without(*declared.left_out), declared.left_out
        self.idle = frozenset[str]()
        report.changes_results = declared.followed + declared.left_out
        for name in report.changes_results:
            treatment = "what it leaves is taken as the reference" if name in declared.followed else UNCOMPARED
            report.notes.append(f"The pass '{name}' declares that it changes results: {treatment}.")

    @without_collection()
    def wrongly_decomposed(self, module: ModuleOp) -> tuple[str, Difference] | None:
        return wrong_decomposition(
            reduction.narrowed(reference_layers(module, self.toolchain)), self.toolchain, self.subject.seed
        )

    def run(self, path: Path | None) -> None:
        report = self.report
        if found := self.wrongly_decomposed(self.subject.module):
            name, report.difference = found
            report.ok, report.guilty_passes = False, [name]
            report.verdict = f"Pass bisection blames '{name}', after which the reference itself gives other results."
            self.reproduce(report.difference, path)
            return
        outcome = self.subject.trial(self.toolchain)
        report.kernels, report.tokens, report.positions = outcome.kernels, outcome.tokens, outcome.positions
        if outcome.skipped:
            report.notes.append(
                f"Not checked, being slow: the next tile, in steps of more than {outcome.skipped} tokens. "
                "--full-size includes it."
            )
        if outcome.largest:
            report.largest_error, report.tolerance = outcome.largest
        if outcome.difference:
            report.ok, report.difference = False, outcome.difference
            self.bisect(outcome.difference, self.reproduce(outcome.difference, path))
            return
        if self.uncompared:
            outcome = self.subject.trial(self.asked, compares=False)
        if outcome.difference:
            report.ok, report.difference = False, outcome.difference
            self.bisect_uncompared()
        self.idle = outcome.idle
        report.notes += [f"The pass '{name}' changes nothing in this model." for name in sorted(self.idle)]

    def bisect_uncompared(self) -> None:
        def fails_without(names: frozenset[str]) -> bool:
            return bool(self.subject.trial(self.asked.without(*names), compares=False).difference)

        self.report.guilty_passes = faulty = bisect_passes([], self.uncompared, fails_without)
        self.report.verdict = f"The model does not run with the pass {' and '.join(map(repr, faulty))}."

    @without_collection()
    def try_true_sizes(self, module: ModuleOp) -> None:
        """A plugin's pass may act only on those. The model must load then too, and the pass must have been tried."""
        if not (steps := plugin_steps(module, self.asked)):
            return
        idle = [step for step in steps if step.name in self.idle]
        levels = [level for level, planned in self.asked.plan.items() if any(step in idle for step in planned)]
        observer = Observer(verify_levels=True, idle=set(self.idle))
        with status("lowering the model at its true size"), self.asked.translating():
            lowered = module.clone()
            Toolchain(self.asked.options, observer).lower(lowered, max(["exec", *levels], key=LEVELS.index))
            self.subject.check_loads(build_manifest(lowered))
        if untried := [step for step in idle if step.name not in observer.idle]:
            raise ConfigError(
                f"{untried[0].title} changes this model, but not its scaled-down copy, so it was not checked. "
                "Add --full-size."
            )

    def bisect(self, difference: Difference, small: Subject | None) -> None:
        steps = steps_for(self.subject.text or self.subject.module, self.toolchain)
        optional = {step.name: step for step in steps if step.name not in REQUIRED and not changes_results(step)}
        added = {name: step for name, step in optional.items() if isinstance(step, ExtraPass)}
        needed = set[str]()
        # The reproducer is quicker, but would hide an added pass that spoils another layer.
        subject = self.subject if added or small is None else small

        def fails_without(names: frozenset[str]) -> bool:
            try:
                with status(f"trying without {len(names)} of {len(optional)} passes"):
                    return bool(subject.trial(self.toolchain.without(*names), [difference.program]).difference)
            except CompileError:  # A plugin's pass may be what lowers its op.
                needed.update(names & added.keys())
                return False

        faulty = bisect_passes([name for name in optional if name not in added], list(added), fails_without)
        titles = [added[name].title.removeprefix("the pass ") if name in added else f"'{name}'" for name in faulty]
        self.report.guilty_passes = faulty
        if not faulty and self.subject.text:
            self.report.verdict = (
                "Pass bisection blames no later pass. The text itself does not compute the model, unless it was "
                "lowered with plugins or options that this command lacks."
            )
        elif not faulty:
            self.report.verdict = (
                "Pass bisection blames no optional pass: results are still wrong with all of them off. The fault "
                "is in a plugin's kernel, format or schedule, in a required pass, or in the back end."
            )
        elif needed.intersection(faulty):
            self.report.verdict = f"Suspect the pass {' and '.join(titles)}: the program does not compile without it."
        else:
            self.report.verdict = f"Pass bisection blames {' and '.join(titles)}."

    def reproduce(self, difference: Difference, path: Path | None) -> Subject | None:
        report = self.report
        if path is None:
            return None

        def fails(module: ModuleOp) -> bool:
            try:
                with status("trying a reproducer"):
                    return bool(self.wrongly_decomposed(module) or self.seeded(module).trial(self.toolchain).difference)
            except Error:  # A pass may insist on what was cut away.
                return False

        if (module := reproducer.smallest_failing(self.subject.module, difference, fails)) is None:
            report.notes.append("There is no reproducer: seeded weights do not show the difference.")
            return None
        command = reproducer.command_for(
            path, self.asked.options, report.seed, self.subject.full_size or is_huge(module)
        )
        try:
            write_reproducer(path, reproducer.FLAG, command, show(module))
            report.reproducer = reproducer.Reproducer(str(path), command)
        except ConfigError as error:
            report.notes.append(str(error))
        except OSError as error:
            report.notes.append(f"{path} cannot be written: {error.strerror}. Name another with --reproducer.")
        return self.seeded(module)

    def seeded(self, module: ModuleOp) -> Subject:
        return replace(self.subject, module=module, checkpoint=None)

"""From a source to a verdict."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import Rewriter

from vyrec.dialects.module import setting
from vyrec.driver.compiler import checked_sizes, is_lowered, module_from
from vyrec.driver.loading import within_budget
from vyrec.driver.options import Options
from vyrec.driver.sources import (
    ArtifactSource,
    CheckpointSource,
    Compilable,
    SizesSource,
    default_artifact_name,
    open_source,
)
from vyrec.driver.terminal import status
from vyrec.driver.toolchain import Toolchain
from vyrec.errors import ArtifactError, CompileError, ConfigError, Error
from vyrec.formats.checkpoint import Checkpoint
from vyrec.formats.sources import open_checkpoint
from vyrec.models import router_program, seed_programs
from vyrec.passes.pipeline import REQUIRED, Placed, changes_results
from vyrec.passes.target import target_of
from vyrec.runtime.garbage import without_collection
from vyrec.tools.check import reproducer, shrinking
from vyrec.tools.check.blame import guilty_passes
from vyrec.tools.check.difference import Difference, tolerance_of
from vyrec.tools.check.meaning import Declared, layers_meant, programs_of, steps_for, wrong_spelling
from vyrec.tools.check.trial import Subject

HUGE = 20_000_000
"""A program without weights that needs more values than this is scaled down."""
SMALL_SIZES = {"vocab_size": 256, "hidden_dim": 96, "num_heads": 4, "kv_lora_rank": 64, "shared_expert_hidden_dim": 160}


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
    largest_error: float = 0.0
    difference: Difference | None = None
    guilty_passes: list[str] = field(default_factory=list)
    verdict: str = ""
    reproducer: "reproducer.Reproducer | None" = None


def check(name: str, options: Options, seed: int = 0, full_size: bool = False, path: Path | None = None) -> Report:
    """`path` is where a reproducer goes."""
    if path:
        reproducer.check_place(path, Path(os.path.expanduser(name)))
    source, options = open_source(name, options, download=True, runs=True)
    if isinstance(source, ArtifactSource):
        raise ArtifactError(f"{source.name} holds only machine code. Check the source that it came from.")
    if path:
        reproducer.check_place(path, Path(source.name))  # A config.toml may have named it.
    toolchain = Toolchain(options := within_budget(source, options))
    with toolchain.active():
        module = module_from(source, options)
        if is_lowered(module) or not programs_of(module):
            raise CompileError(
                f"{source.name} has no nn.program, so there is no meaning to check against. "
                "Give the text of --emit nn, or run one kernel with `vyrec kernel`."
            )
        checkpoint = checkpoint_of(source, module)
        weights = "checkpoint" if checkpoint else "seeded"
        report = Report(name, str(target_of(module)), setting(module, "precision"), seed, tolerance_of(module), weights)
        if not checkpoint and not full_size and is_huge(module):
            module = scaled_down(source, module, report)
        report.programs = list(programs_of(module))
        if path is None and not source.name.endswith(reproducer.SUFFIX):  # A reproducer needs no other.
            path = reproducer.free_place(default_artifact_name(name).stem)
        Checker(Subject(module, checkpoint, seed), toolchain, report).run(path and path.absolute())
    return report


def checkpoint_of(source: Compilable, module: ModuleOp) -> Checkpoint | None:
    if isinstance(source, CheckpointSource):
        return source.checkpoint if source.checkpoint.tensors else None
    place = setting(module, "checkpoint")
    if not place or os.path.isabs(place) and not os.path.exists(place):
        return None
    checkpoint = open_checkpoint(place)
    return checkpoint if checkpoint.tensors else None


def is_huge(module: ModuleOp) -> bool:
    return any(shrinking.size_of(program) > HUGE for program in programs_of(module).values())


def scaled_down(source: Compilable, module: ModuleOp, report: Report) -> ModuleOp:
    small = shrinking.narrowed(module)
    if isinstance(source, SizesSource):
        config = checked_sizes(source)
        config = replace(config, **{key: min(getattr(config, key), size) for key, size in SMALL_SIZES.items()})
        for program in (*seed_programs(config), router_program(config)):
            Rewriter.replace_op(programs_of(small)[program.sym_name.data], program)
    before, after = (
        {name: shrinking.size_of(op) for name, op in programs_of(each).items()} for each in (module, small)
    )
    if stuck := [name for name in after if after[name] == before[name] > HUGE]:
        if "step" in stuck or len(stuck) == len(after):
            raise ConfigError(
                f"{source.name}: @{stuck[-1]} is huge, and cannot be scaled down. Make it smaller, or use --full-size."
            )
        report.notes.append(f"Not checked, being huge and not scalable: {', '.join(stuck)}. --full-size includes them.")
        for name in stuck:
            Rewriter.erase_op(programs_of(small)[name])
    name = "step" if "step" in before else max(before.keys() - stuck, key=lambda name: before[name])
    report.scaled_down = True
    report.notes.insert(
        0,
        f"The model is scaled down from {before[name]:,} parameters to {after[name]:,}: every layer stays, but "
        "narrower and with fewer heads and experts.",
    )
    return small


class Checker:
    def __init__(self, subject: Subject, toolchain: Toolchain, report: Report) -> None:
        self.subject, self.asked, self.report = subject, toolchain, report
        declared = Declared.among(subject.module, toolchain)
        self.toolchain = toolchain.without(*declared.left_out)
        report.changes_results = declared.followed + declared.left_out
        for name in report.changes_results:
            treatment = "what it leaves is taken as the meaning" if name in declared.followed else "it is left out"
            report.notes.append(
                f"The pass '{name}' declares that it changes results: {treatment}, and the others are checked."
            )

    @without_collection()
    def misspelt(self, module: ModuleOp) -> tuple[str, Difference] | None:
        return wrong_spelling(
            shrinking.narrowed(layers_meant(module, self.toolchain)), self.toolchain, self.subject.seed
        )

    def run(self, path: Path | None) -> None:
        report = self.report
        if found := self.misspelt(self.subject.module):
            name, report.difference = found
            report.ok, report.guilty_passes = False, [name]
            report.verdict = f"The guilty pass is '{name}', after which the reference itself gives other results."
            self.reproduce(report.difference, path)
            return
        outcome = self.subject.trial(self.toolchain)
        report.kernels = outcome.kernels
        if outcome.largest:
            report.largest_error, report.tolerance = outcome.largest
        if outcome.difference:
            report.ok, report.difference = False, outcome.difference
            self.blame(outcome.difference, self.reproduce(outcome.difference, path))

    def blame(self, difference: Difference, small: Subject | None) -> None:
        steps = steps_for(self.subject.module, self.toolchain)
        optional = {step.name: step for step in steps if step.name not in REQUIRED and not changes_results(step)}
        added = {name: step for name, step in optional.items() if isinstance(step, Placed)}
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

        guilty = guilty_passes([name for name in optional if name not in added], list(added), fails_without)
        titles = [added[name].title.removeprefix("the pass ") if name in added else f"'{name}'" for name in guilty]
        self.report.guilty_passes = guilty
        if not guilty:
            self.report.verdict = (
                "No optional pass is guilty: results are still wrong with all of them off. The fault is in a plugin's "
                "kernel, format or schedule, in a required pass, or in the back end."
            )
        elif needed.intersection(guilty):
            self.report.verdict = f"Suspect the pass {' and '.join(titles)}: the program does not compile without it."
        else:
            self.report.verdict = (
                f"The guilty {'pass is' if len(guilty) == 1 else 'passes are'} {' and '.join(titles)}."
            )

    def reproduce(self, difference: Difference, path: Path | None) -> Subject | None:
        report = self.report
        if path is None:
            return None

        def fails(module: ModuleOp) -> bool:
            try:
                with status("trying a reproducer"):
                    return bool(
                        self.misspelt(module) or Subject(module, None, report.seed).trial(self.toolchain).difference
                    )
            except Error:  # A pass may insist on what was cut away.
                return False

        if (module := reproducer.smallest_failing(self.subject.module, difference, fails)) is None:
            report.notes.append("There is no reproducer: seeded weights do not show the difference.")
            return None
        command = reproducer.command_for(path, self.asked.options, report.seed, is_huge(module))
        try:
            report.reproducer = reproducer.write_reproducer(module, path, command)
        except ConfigError as error:
            report.notes.append(str(error))
        except OSError as error:
            report.notes.append(f"{path} cannot be written: {error.strerror}. Name another with --reproducer.")
        return Subject(module, None, report.seed)

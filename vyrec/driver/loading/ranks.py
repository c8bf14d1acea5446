"""Loads one model across the ranks of an MPI job."""

import os
import socket
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from vyrec.driver.devices import device_of
from vyrec.driver.digests import compiler_digest, digest, digest_config, digest_index, digest_sample
from vyrec.driver.loading.artifacts import artifact_for, manifest_for
from vyrec.driver.loading.drafters import Drafters
from vyrec.driver.loading.fitting import check_fits, fitted
from vyrec.driver.loading.load import PathName, load_model, opened
from vyrec.driver.loading.model import Model
from vyrec.driver.loading.own_drafter import fits_among, with_own_drafter
from vyrec.driver.loading.pending_weights import PendingWeights
from vyrec.driver.loading.text_check import TextCheck
from vyrec.driver.options import Options
from vyrec.driver.placement.layers import split, starts_for
from vyrec.driver.placement.residency import Residency, show_layers
from vyrec.driver.plugins.plugin import plugins_for
from vyrec.driver.sources.kinds import ArtifactSource, Source
from vyrec.driver.sources.weights import has_drafter
from vyrec.driver.targets import adapter_for
from vyrec.driver.terminal import notify
from vyrec.errors import ArtifactError, CheckpointError, ConfigError
from vyrec.runtime import machine
from vyrec.runtime.budget import Budget, plan_budget
from vyrec.runtime.cpu.topology import physical_cores
from vyrec.runtime.machine import show_bytes
from vyrec.runtime.manifest import Entry, Manifest
from vyrec.runtime.ranks.job import ending_together, mpi
from vyrec.runtime.ranks.leader import Leader
from vyrec.runtime.ranks.ring import Ring, gathered
from vyrec.runtime.ranks.stages import Stages, follow, whole_programs
from vyrec.runtime.step import step_of
from vyrec.runtime.weights import StoredWeights, WeightSource

if TYPE_CHECKING:
    from mpi4py import MPI


def load_on_ranks(source: PathName, comm: "MPI.Comm | None" = None, **options: Any) -> Model | None:
    """Split a model's layers among the ranks of `comm`, or of the whole job. Each calls it, with `load`'s options.

    Rank 0 gets the model, and must close it. The others work for it until then, and get None.
    A rank on which it fails ends the whole job as it exits.
    """
    with ending_together():
        return load_stage(source, Options.checked(**options), comm or mpi().COMM_WORLD)


def load_stage(
    name: PathName,
    options: Options,
    comm: "MPI.Comm",
    stand_in: WeightSource | None = None,
    text: TextCheck | None = None,
) -> Model | None:
    if comm.size < 2 or mpi().Query_thread() < mpi().THREAD_MULTIPLE:
        raise ConfigError("A split model needs two ranks or more, and an MPI that allows threads. Use mpirun -n 2.")
    comm = comm.Dup()
    hosts = gathered(comm, socket.gethostname())
    ring = Ring(comm, hosts)  # From here on, a rank that falls silent ends the job.
    source, options = opened(name, options, stand_in, text)
    options, memory_quota = own_resources(options, comm)
    check_alike(comm, hosts, source.name, {"version of vyrec": compiler_digest()})

    def has_room(source: Source, options: Options, whole: Manifest) -> bool:
        memories = gathered(comm, device_of(source, whole, options, memory_quota).available_memory())
        return gathered(comm, fits_among(memories, options, whole))[0]

    source, options = with_own_drafter(source, options, has_room, remark=(lambda _: None) if comm.rank else notify)
    drafting = replace(options, speculate="off") if comm.rank else options  # Only rank 0 runs the engine.
    drafters = Drafters(source, drafting, partial(load_model, progress=False), text)
    options = drafters.within_rest(options)
    whole = manifest_for(source, replace(options, context=None))
    pending = PendingWeights(source, whole, options, stand_in, text)
    if not (downloads := any(gathered(comm, pending.need_download))):
        check_alike(comm, hosts, source.name, {"checkpoint": identity_of(source, pending.fetch())})
    check_alike(
        comm, hosts, source.name, {"precision, --weights, --kv-cache, pass or plugin": settings_of(options, whole)}
    )
    device = device_of(source, whole, options, memory_quota)
    memories = gathered(comm, device.available_memory())
    if not whole.stages:
        if isinstance(source, ArtifactSource):
            raise ArtifactError(f"{source.name} was compiled for one process. Give the ranks its checkpoint instead.")
        # Weights can take other room on another rank, so rank 0's split holds for all.
        options = split(options, gathered(comm, starts_for(step_of(whole), memories))[0])

    def own_step(manifest: Manifest) -> Entry:
        if len(manifest.stages) != comm.size:
            raise ConfigError(f"{source.name} is split for {len(manifest.stages)} ranks, but {comm.size} were started.")
        return manifest.stages[comm.rank]

    parted = manifest_for(source, replace(options, context=None))
    artifact = artifact_for(source, fitted(source, options, parted, device, pending.are_stored, own_step))
    entry = own_step(artifact.manifest)
    budget, residency = (
        plan_budget(entry, device, options.context, artifact.manifest.context),
        Residency.of(artifact.manifest, entry),
    )
    place = f"process {os.getpid()} on {hosts[comm.rank]}, {device.name}, {options.threads} threads"
    summary = f"{show_layers(residency.layers)} ({show_bytes(residency.device_bytes)}) in {place}"
    if downloads:
        check_fits(artifact, entry, device, options.context)
        gathered(comm, None)  # No rank fetches until all have passed their checks.
        check_alike(comm, hosts, source.name, {"checkpoint": identity_of(source, pending.fetch())})
    weights = pending.fetch()
    own = Stages(artifact.manifest, entry, device.load(artifact, entry.name, weights))
    report = list(own.entries.values()), budget, "; ".join([summary, *residency.remarks()])
    stages, budgets, summaries = zip(*gathered(comm, report), strict=True)
    if comm.rank:
        follow(ring, own)
        return None
    for rank, summary in enumerate(summaries):
        notify(f"rank {rank} has {summary}.")
    manifest = artifact.manifest.model_copy(update={"programs": artifact.manifest.programs | whole_programs(stages)})
    least = Budget(**{name: min(getattr(each, name) for each in budgets) for name in vars(budget)})
    leader = Leader(ring, [step for step, *_ in stages], own)
    model = Model(replace(artifact, manifest=manifest), weights, device, loaded=(leader, least))
    return drafters.hand_to(text.hand_to(model) if text else model)


def own_resources(options: Options, comm: "MPI.Comm") -> tuple[Options, int | None]:
    """Ranks on one host divide its cores, its GPUs and its memory, where options do not say how."""
    local, cores = comm.Split_type(mpi().COMM_TYPE_SHARED), os.sched_getaffinity(0)
    affinities, memories = zip(*gathered(local, (cores, machine.available_memory())), strict=True)
    if local.rank == 0 and not options.threads and 2 * len(set().union(*affinities)) < (os.cpu_count() or 0):
        notify("the ranks are bound to few of this host's cores. To use all, give mpirun --bind-to none.")
    threads = options.threads or max(physical_cores() // sum(not cores.isdisjoint(o) for o in affinities), 1)
    options = replace(options, threads=threads)
    if adapter := adapter_for(options, local.rank):
        options = replace(options, device=str(adapter.number))
    sharers = gathered(local, adapter and adapter.number).count(adapter and adapter.number)
    memory = min(memories) // local.size
    local.Free()
    if adapter and sharers > 1 and not options.gpu_memory:
        options = replace(options, gpu_memory=adapter.memory // sharers)
    return options, None if options.memory else memory


def identity_of(source: Source, weights: WeightSource) -> str:
    checkpoint = weights.checkpoint if isinstance(weights, StoredWeights) else getattr(source, "checkpoint", None)
    parts = (digest_config, digest_index, digest_sample)
    return digest([part(checkpoint) for part in parts] if checkpoint else getattr(source, "sizes", None))


def settings_of(options: Options, manifest: Manifest) -> str:
    passes = [text for text in options.passes if not text.startswith("place-experts")]
    plugins = [plugin.digest for plugin in plugins_for(options.plugins)]
    formats = [manifest.precision, manifest.weights, manifest.kv_cache]
    return digest([formats, has_drafter(manifest), passes, sorted(options.disable_passes), plugins])


def check_alike(comm: "MPI.Comm", hosts: list[str], name: str, own: Mapping[str, str]) -> None:
    (first_name, first), *others = gathered(comm, (name, own))
    for rank, (other_name, other) in enumerate(others, 1):
        for subject in (subject for subject in own if other[subject] != first[subject]):
            raise (CheckpointError if subject == "checkpoint" else ConfigError)(
                f"Rank {rank} on {hosts[rank]} ({other_name}) has a different {subject} than rank 0 on {hosts[0]} "
                f"({first_name}). Give all ranks the same."
            )

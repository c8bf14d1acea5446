"""The kernels that a model's profile says are worth tuning."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from vyrec.passes.spaces import Tunable
from vyrec.runtime.manifest import Manifest
from vyrec.runtime.step import step_of
from vyrec.targets import from_text
from vyrec.targets.gpu import SMALL_BATCH
from vyrec.tools.tune.exploration import Explorer
from vyrec.tools.tune.workloads import Workload

LEAST_SHARE = 0.005
"""Of some workload."""
Profiles = Mapping[Workload, np.ndarray]


@dataclass(frozen=True, eq=False)
class HotKernel:
    tunable: Tunable
    explorer: Explorer
    dispatches: np.ndarray
    """Which of the step's hold its time. A GPU's host runs several kernels in one."""
    affected: np.ndarray
    """Those whose times it may change. In a persistent kernel, dispatches overlap and share registers."""
    shares: Mapping[Workload, float]
    """Of each workload that runs it, without tuning."""

    @property
    def key(self) -> str:
        return self.tunable.key

    @property
    def importance(self) -> float:
        return sum(workload.weight * share for workload, share in self.shares.items())


def dispatches_of(tunables: Sequence[Tunable], manifest: Manifest) -> np.ndarray:
    names = {name for tunable in tunables for name in tunable.names}
    on_host = tunables[0].target != manifest.target
    if on_host and manifest.host:
        programs = manifest.host.programs.values()
        names = {entry.name for entry in programs if any(dispatch.kernel in names for dispatch in entry.dispatches)}
    return np.array([each.on_host == on_host and each.kernel in names for each in step_of(manifest).dispatches])


def hot_kernels(
    tunables: Sequence[Tunable], manifest: Manifest, profiles: Profiles, random: np.random.Generator
) -> Iterator[HotKernel]:
    for key in dict.fromkeys(tunable.key for tunable in tunables):
        equal = [tunable for tunable in tunables if tunable.key == key]
        own = affected = dispatches_of(equal, manifest)
        shares = {each: times[own].sum() / times.sum() for each, times in profiles.items() if times[own].any()}
        if from_text(equal[0].target).has_resident_workgroups:
            affected = np.any([own, *(profiles[each] > 0 for each in shares if each.tokens <= SMALL_BATCH)], axis=0)
        if max(shares.values(), default=0) >= LEAST_SHARE:
            yield HotKernel(equal[0], Explorer(equal[0], random), own, affected, shares)


def covering(kernels: Sequence[HotKernel]) -> list[Workload]:
    """Few workloads that run each kernel at each scale. Attention shows only with tokens cached."""
    chosen = list[Workload]()
    for kernel in sorted(kernels, key=lambda kernel: -kernel.importance):
        for scale in sorted({each.scale for each in kernel.shares}):
            if not any(each.scale == scale and each in kernel.shares for each in chosen):
                own = (each for each in kernel.shares if each.scale == scale)
                chosen.append(max(own, key=lambda each: (each.depth, each.weight, each.tokens == scale)))
    return chosen

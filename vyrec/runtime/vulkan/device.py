"""Loads a program: compiles its kernels, gives it memory and uploads its weights."""

from dataclasses import dataclass

from vyrec.runtime import machine
from vyrec.runtime.artifact import Artifact
from vyrec.runtime.device import Progress
from vyrec.runtime.manifest import Entry
from vyrec.runtime.vulkan.adapter import Adapter
from vyrec.runtime.vulkan.api import open_api
from vyrec.runtime.vulkan.context import Context
from vyrec.runtime.vulkan.executable import VulkanExecutable
from vyrec.runtime.vulkan.memory import largest_buffer
from vyrec.runtime.vulkan.pipelines import Pipelines
from vyrec.runtime.vulkan.plan import Plan
from vyrec.runtime.vulkan.probe import free_memory
from vyrec.runtime.vulkan.queue import Queue
from vyrec.runtime.vulkan.regions import place_regions
from vyrec.runtime.vulkan.upload import Upload, upload_constants
from vyrec.runtime.weights import WeightSource
from vyrec.targets import Gpu


@dataclass(frozen=True)
class VulkanDevice:
    adapter: Adapter
    gpu: Gpu

    @property
    def name(self) -> str:
        return self.adapter.name

    @property
    def threads(self) -> int:
        return 1

    def available_memory(self) -> int:
        free = free_memory(open_api(), self.adapter)
        return min(free, machine.available_memory()) if self.adapter.kind == "software" else free

    def largest_cache(self, spare: int) -> int:
        """It is one buffer, and there are two while it grows."""
        return min(spare // 2, largest_buffer(self.adapter))

    def load(
        self, artifact: Artifact, program: str, weights: WeightSource | None = None, progress: Progress | None = None
    ) -> VulkanExecutable:
        programs = artifact.manifest.programs
        entry = programs[program]
        if weights:
            weights.check(entry.weights)
        loaders = {weight.loader: programs[weight.loader] for weight in entry.weights if weights and weight.loader}
        context = Context(self.adapter, self.gpu)
        try:
            queue, pipelines = Queue(context), Pipelines(context, artifact, [entry, *loaders.values()])
            plan = prepare(context, queue, pipelines, entry)
            if weights:
                plans = {name: prepare(context, queue, pipelines, loader) for name, loader in loaders.items()}
                Upload(context, queue, plans, plan.regions["weights"]).run(entry, weights, progress)
            return VulkanExecutable(context, queue, entry, plan)
        except BaseException:
            context.close()
            raise


def prepare(context: Context, queue: Queue, pipelines: Pipelines, entry: Entry) -> Plan:
    regions = place_regions(context, queue, entry)
    upload_constants(context, queue, entry, regions["weights"])
    return Plan(entry, pipelines, regions, context.adapter.most_workgroups)

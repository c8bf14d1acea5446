"""Has the driver compile kernels."""

from collections.abc import Iterable
from contextlib import ExitStack
from ctypes import c_uint32

from vyrec.errors import DeviceError
from vyrec.runtime.artifact import Artifact
from vyrec.runtime.helper_threads import HelperThreads
from vyrec.runtime.machine import usable_cores
from vyrec.runtime.manifest import Entry
from vyrec.runtime.vulkan import binding as vk
from vyrec.runtime.vulkan.api import array_of, chained
from vyrec.runtime.vulkan.logical_device import LogicalDevice
from vyrec.targets.gpu import ARGUMENT_BYTES


class Pipelines:
    """They share a layout of push constants alone."""

    def __init__(self, device: LogicalDevice) -> None:
        self._device, self.layout, self.handles = device, 0, dict[str, int]()
        self._owned = ExitStack()

    def load(self, artifact: Artifact, programs: Iterable[Entry]) -> None:
        device, self._artifact, api = self._device, artifact, self._device.api
        self.kernels = artifact.manifest.kernels
        counts = {
            launch.kernel: len(launch.operands) + len(self.kernels[launch.kernel].sizes)
            for entry in programs
            for launch in entry.launches
            if not launch.on_host
        }
        size = ARGUMENT_BYTES * max([1, *counts.values()])
        if size > device.adapter.push_bytes:
            raise DeviceError(
                f"{max(counts, key=counts.__getitem__)} takes {size} bytes of push constants, but "
                f"{device.adapter.name} has {device.adapter.push_bytes}. Use another --device, or --target cpu."
            )
        pushed = array_of(vk.PushConstantRange, vk.PushConstantRange(vk.SHADER_STAGE_COMPUTE_BIT, 0, size))
        layout = vk.PipelineLayoutCreateInfo(pushConstantRangeCount=1, pPushConstantRanges=pushed)
        self.layout = device.create(api.vkCreatePipelineLayout, api.vkDestroyPipelineLayout, layout)
        self._compile_all(list(counts))

    def others(self, artifact: Artifact) -> "Pipelines":
        """Those of another artifact, which borrow these where the code is the same."""
        others = Pipelines(self._device)
        others.layout, others.handles = self.layout, dict(self.handles)
        others._artifact, others.kernels = artifact, artifact.manifest.kernels
        others._compile_all([name for name in self.handles if not self._artifact.has_same(name, artifact)])
        return others

    def free(self) -> None:
        self._owned.close()

    def _compile_all(self, names: list[str]) -> None:
        with HelperThreads(usable_cores(), "vyrec-pipelines") as threads:  # ctypes releases the GIL.
            self.handles |= zip(names, threads.map(self._compile, names), strict=True)

    def _compile(self, name: str) -> int:
        device, api, kernel = self._device, self._device.api, self.kernels[name]
        words = (c_uint32 * (kernel.code_bytes // 4)).from_buffer_copy(self._artifact.code, kernel.code_offset)
        source = vk.ShaderModuleCreateInfo(codeSize=kernel.code_bytes, pCode=words)
        try:
            module = device.create(api.vkCreateShaderModule, api.vkDestroyShaderModule, source)
            self._owned.callback(device.release, module, api.vkDestroyShaderModule)
            pipeline = vk.ComputePipelineCreateInfo(
                flags=vk.PIPELINE_CREATE_DISPATCH_BASE_BIT,
                stage=self._stage(module),
                layout=self.layout,
                basePipelineIndex=-1,
            )
            handle = device.create(api.vkCreateComputePipelines, api.vkDestroyPipeline, 0, 1, pipeline)
            self._owned.callback(device.release, handle, api.vkDestroyPipeline)
            return handle
        except DeviceError as error:
            raise DeviceError(f"{device.adapter.name} cannot compile {name}. {error}") from None

    def _stage(self, module: int) -> vk.PipelineShaderStageCreateInfo:
        stage = vk.PipelineShaderStageCreateInfo(
            flags=vk.PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT,
            stage=vk.SHADER_STAGE_COMPUTE_BIT,
            module=module,
            pName=b"main",
        )
        if self._device.adapter.most_subgroups is None:
            return stage
        lanes = vk.PipelineShaderStageRequiredSubgroupSizeCreateInfo(requiredSubgroupSize=self._device.gpu.lanes)
        return chained(stage, lanes)

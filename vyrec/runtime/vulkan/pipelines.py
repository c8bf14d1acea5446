"""Has the driver compile SPIR-V."""

from collections.abc import Sequence
from ctypes import c_uint32

from vyrec.errors import DeviceError
from vyrec.runtime.gpu.kernels import Kernels
from vyrec.runtime.manifest import Launch
from vyrec.runtime.vulkan import binding as vk
from vyrec.runtime.vulkan.api import array_of, chained
from vyrec.runtime.vulkan.logical_device import LogicalDevice
from vyrec.targets.gpu import ARGUMENT_BYTES


class Pipelines(Kernels):
    """They share a layout of push constants alone, also with those that are relinked from them."""

    def __init__(self, device: LogicalDevice) -> None:
        super().__init__(device.adapter.name)
        self._device, self.layout = device, 0

    def _prepare(self, launches: Sequence[Launch]) -> list[str]:
        counts = {launch.kernel: len(launch.operands) + len(self.specs[launch.kernel].sizes) for launch in launches}
        self.layout = self.layout or self._new_layout(counts)
        return list(counts)

    def _new_layout(self, argument_counts: dict[str, int]) -> int:
        device, api = self._device, self._device.api
        size = ARGUMENT_BYTES * max([1, *argument_counts.values()])
        if size > device.adapter.push_bytes:
            raise DeviceError(
                f"{max(argument_counts, key=argument_counts.__getitem__)} takes {size} bytes of push constants, but "
                f"{device.adapter.name} has {device.adapter.push_bytes}. Use another --device, or --target cpu."
            )
        pushed = array_of(vk.PushConstantRange, vk.PushConstantRange(vk.SHADER_STAGE_COMPUTE_BIT, 0, size))
        layout = vk.PipelineLayoutCreateInfo(pushConstantRangeCount=1, pPushConstantRanges=pushed)
        return device.create(api.vkCreatePipelineLayout, api.vkDestroyPipelineLayout, layout)

    def _compile(self, name: str) -> int:
        device, api, code = self._device, self._device.api, self._artifact.code_of(name)
        words = (c_uint32 * (len(code) // 4)).from_buffer_copy(code)
        source = vk.ShaderModuleCreateInfo(codeSize=len(code), pCode=words)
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

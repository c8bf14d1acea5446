"""The optional features of Vulkan that kernels and this runtime rely on."""

from collections.abc import Mapping
from ctypes import Structure

from vyrec.runtime.vulkan import binding as vk
from vyrec.runtime.vulkan.api import chained
from vyrec.targets import Gpu

Features = Mapping[type[Structure], tuple[str, ...]]
"""Their names, by the structure that holds them."""

MATRIX_EXTENSION = "VK_KHR_cooperative_matrix"
IMPORT_EXTENSION = "VK_EXT_external_memory_host"
ALWAYS: Features = {
    vk.PhysicalDeviceFeatures: ("shaderInt64",),
    vk.PhysicalDeviceVulkan11Features: ("storageBuffer16BitAccess",),
    vk.PhysicalDeviceVulkan12Features: (
        "bufferDeviceAddress",
        "storageBuffer8BitAccess",
        "timelineSemaphore",
        "vulkanMemoryModel",
    ),
    vk.PhysicalDeviceVulkan13Features: (
        "computeFullSubgroups",
        "shaderIntegerDotProduct",
        "subgroupSizeControl",
        "synchronization2",
    ),
}
WITH_FLOAT16: Features = {
    **ALWAYS,
    vk.PhysicalDeviceVulkan12Features: (*ALWAYS[vk.PhysicalDeviceVulkan12Features], "shaderFloat16"),
}
WITH_MATRICES: Features = {**WITH_FLOAT16, vk.PhysicalDeviceCooperativeMatrixFeaturesKHR: ("cooperativeMatrix",)}
SUBGROUP_OPERATIONS = {
    "basic subgroup operations": vk.SUBGROUP_FEATURE_BASIC_BIT,
    "subgroup shuffles": vk.SUBGROUP_FEATURE_SHUFFLE_BIT,
}


def needed_by(gpu: Gpu) -> Features:
    return WITH_MATRICES if gpu.has_mma else WITH_FLOAT16 if gpu.f16_rte else ALWAYS


class FeatureChain:
    """Structures with the given features turned on: to ask a device for them, or for it to overwrite with its own."""

    def __init__(self, features: Features) -> None:
        self._features = features
        core, *later = (kind(**dict.fromkeys(names, True)) for kind, names in features.items())
        self.head = chained(vk.PhysicalDeviceFeatures2(features=core), *later)
        self._structures = [self.head.features, *later]

    def turned_off(self) -> list[str]:
        groups = zip(self._structures, self._features.values(), strict=True)
        return [name for structure, names in groups for name in names if not getattr(structure, name)]

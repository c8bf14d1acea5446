"""Asks the driver about a physical device."""

from dataclasses import replace

from vyrec.runtime.vulkan import binding as vk
from vyrec.runtime.vulkan import features
from vyrec.runtime.vulkan.adapter import Shape, VulkanAdapter
from vyrec.runtime.vulkan.api import VERSION, Api, chained, listed
from vyrec.runtime.vulkan.heaps import dedicated_bytes, local_heap, memory_properties
from vyrec.targets.gpu import LANE_COUNTS, MATRIX_SIZES

KINDS = {
    vk.PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: "discrete",
    vk.PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU: "integrated",
    vk.PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU: "virtual",
    vk.PHYSICAL_DEVICE_TYPE_OTHER: "other",
    vk.PHYSICAL_DEVICE_TYPE_CPU: "software",
}
COMPUTE = vk.SHADER_STAGE_COMPUTE_BIT
IMPORTERS = (vk.DRIVER_ID_NVIDIA_PROPRIETARY, vk.DRIVER_ID_MESA_LLVMPIPE)


def probe(api: Api, handle: int, number: int) -> VulkanAdapter:
    api.vkGetPhysicalDeviceProperties(handle, basics := vk.PhysicalDeviceProperties())
    memory, name = memory_properties(api, handle), basics.deviceName.decode(errors="replace")
    size, kind = memory.memoryHeaps[local_heap(memory)].size, KINDS.get(basics.deviceType, "other")
    adapter = VulkanAdapter(handle, number, name, kind, size, lacks=("Vulkan 1.3",), dedicated=dedicated_bytes(memory))
    adapter = replace(adapter, driver_version=basics.driverVersion)
    return adapter if basics.apiVersion < VERSION else with_abilities(api, adapter, basics.limits)


def with_abilities(api: Api, adapter: VulkanAdapter, limits: vk.PhysicalDeviceLimits) -> VulkanAdapter:
    handle = adapter.handle
    v11, v12 = vk.PhysicalDeviceVulkan11Properties(), vk.PhysicalDeviceVulkan12Properties()
    v13 = vk.PhysicalDeviceVulkan13Properties()
    offered = listed(api.vkEnumerateDeviceExtensionProperties, vk.ExtensionProperties, handle, None)
    extensions = frozenset(extension.extensionName.decode() for extension in offered)
    imports = vk.PhysicalDeviceExternalMemoryHostPropertiesEXT()
    optional = [imports] if features.IMPORT_EXTENSION in extensions else []
    api.vkGetPhysicalDeviceProperties2(handle, chained(vk.PhysicalDeviceProperties2(), v11, v12, v13, *optional))
    families = listed(api.vkGetPhysicalDeviceQueueFamilyProperties, vk.QueueFamilyProperties, handle)
    computing = [number for number, family in enumerate(families) if family.queueFlags & vk.QUEUE_COMPUTE_BIT]

    varies = v13.minSubgroupSize != v13.maxSubgroupSize
    lane_counts = tuple(count for count in LANE_COUNTS if v13.minSubgroupSize <= count <= v13.maxSubgroupSize)
    operations = v11.subgroupSupportedOperations if v11.subgroupSupportedStages & COMPUTE else 0
    has = {
        **{name: operations & bit for name, bit in features.SUBGROUP_OPERATIONS.items()},
        "a fixed size of subgroup": lane_counts and (not varies or v13.requiredSubgroupSizeStages & COMPUTE),
        "shaderSignedZeroInfNanPreserveFloat32": v12.shaderSignedZeroInfNanPreserveFloat32,
        "a compute queue": computing,
    }
    lacks_for_matrices = (
        lacking(api, handle, features.WITH_MATRICES)
        if features.MATRIX_EXTENSION in extensions
        else (features.MATRIX_EXTENSION,)
    )
    has_only_signed_dot = (
        v13.integerDotProduct4x8BitPackedSignedAccelerated
        and not v13.integerDotProduct4x8BitPackedMixedSignednessAccelerated
    )
    return replace(
        adapter,
        lacks=(*lacking(api, handle, features.ALWAYS), *(name for name, present in has.items() if not present)),
        lacks_for_matrices=lacks_for_matrices,
        extensions=extensions,
        lane_counts=lane_counts,
        most_invocations=min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]),
        most_subgroups=v13.maxComputeWorkgroupSubgroups if varies else None,
        shared=limits.maxComputeSharedMemorySize,
        matrices=() if lacks_for_matrices else matrix_shapes(api, handle),
        has_only_signed_dot=bool(has_only_signed_dot),
        has_f16_rte=bool(v12.shaderRoundingModeRTEFloat16) and not lacking(api, handle, features.WITH_FLOAT16),
        most_workgroups=limits.maxComputeWorkGroupCount[0],
        push_bytes=limits.maxPushConstantsSize,
        allocation_limit=min(v11.maxMemoryAllocationSize, v13.maxBufferSize),
        import_alignment=imports.minImportedHostPointerAlignment,
        imports_weights=v12.driverID in IMPORTERS,
        queue_family=computing[0] if computing else 0,
        timestamp_bits=families[computing[0]].timestampValidBits if computing else 0,
        timestamp_period=limits.timestampPeriod,
    )


def lacking(api: Api, handle: int, wanted: features.Features) -> tuple[str, ...]:
    chain = features.FeatureChain(wanted)
    api.vkGetPhysicalDeviceFeatures2(handle, chain.head)
    return tuple(chain.turned_off())


def matrix_shapes(api: Api, handle: int) -> tuple[Shape, ...]:
    """Of a subgroup's products of float16 matrices into float32 sums."""
    products = listed(api.vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR, vk.CooperativeMatrixPropertiesKHR, handle)
    return tuple(
        (product.MSize, product.NSize, product.KSize)
        for product in products
        if product.AType == product.BType == vk.COMPONENT_TYPE_FLOAT16_KHR
        and product.CType == product.ResultType == vk.COMPONENT_TYPE_FLOAT32_KHR
        and product.scope == vk.SCOPE_SUBGROUP_KHR
        and not product.saturatingAccumulation
        and {product.MSize, product.NSize, product.KSize} <= set(MATRIX_SIZES)
    )

"""The part of Vulkan 1.4.366 that vyrec uses, for 64-bit hosts.

Written by tools/generate_vulkan_binding.py. Do not edit it.
"""

from ctypes import (
    POINTER,
    Structure,
    c_char,
    c_char_p,
    c_float,
    c_int32,
    c_size_t,
    c_uint8,
    c_uint32,
    c_uint64,
    c_void_p,
)
from typing import Any

Handle = c_uint64
Result = c_int32


class Tagged(Structure):
    """A structure that starts with its own type."""

    TAG: int

    def __init__(self, **members: Any) -> None:
        if unknown := members.keys() - {field[0] for field in self._fields_}:
            raise TypeError(f"{type(self).__name__} has no member {min(unknown)}")
        super().__init__(sType=self.TAG, **members)


ACCESS_2_MEMORY_READ_BIT = 32768
ACCESS_2_MEMORY_WRITE_BIT = 65536
ACCESS_2_SHADER_STORAGE_READ_BIT = 8589934592
ACCESS_2_SHADER_STORAGE_WRITE_BIT = 17179869184
BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT = 131072
BUFFER_USAGE_STORAGE_BUFFER_BIT = 32
BUFFER_USAGE_TRANSFER_DST_BIT = 2
BUFFER_USAGE_TRANSFER_SRC_BIT = 1
COMPONENT_TYPE_FLOAT16_KHR = 0
COMPONENT_TYPE_FLOAT32_KHR = 1
DRIVER_ID_MESA_LLVMPIPE = 13
DRIVER_ID_NVIDIA_PROPRIETARY = 4
ERROR_DEVICE_LOST = -4
ERROR_INCOMPATIBLE_DRIVER = -9
ERROR_LAYER_NOT_PRESENT = -6
ERROR_OUT_OF_DEVICE_MEMORY = -2
ERROR_OUT_OF_HOST_MEMORY = -1
EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT = 128
MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT = 2
MEMORY_PROPERTY_DEVICE_LOCAL_BIT = 1
MEMORY_PROPERTY_HOST_CACHED_BIT = 8
MEMORY_PROPERTY_HOST_COHERENT_BIT = 4
MEMORY_PROPERTY_HOST_VISIBLE_BIT = 2
PHYSICAL_DEVICE_TYPE_CPU = 4
PHYSICAL_DEVICE_TYPE_DISCRETE_GPU = 2
PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU = 1
PHYSICAL_DEVICE_TYPE_OTHER = 0
PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU = 3
PIPELINE_BIND_POINT_COMPUTE = 1
PIPELINE_CREATE_DISPATCH_BASE_BIT = 16
PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT = 2
PIPELINE_STAGE_2_ALL_COMMANDS_BIT = 65536
PIPELINE_STAGE_2_ALL_TRANSFER_BIT = 4096
PIPELINE_STAGE_2_COMPUTE_SHADER_BIT = 2048
PIPELINE_STAGE_2_HOST_BIT = 16384
QUERY_RESULT_64_BIT = 1
QUERY_RESULT_WAIT_BIT = 2
QUERY_TYPE_TIMESTAMP = 2
QUEUE_COMPUTE_BIT = 2
SCOPE_SUBGROUP_KHR = 3
SEMAPHORE_TYPE_TIMELINE = 1
SHADER_STAGE_COMPUTE_BIT = 32
SUBGROUP_FEATURE_BASIC_BIT = 1
SUBGROUP_FEATURE_SHUFFLE_BIT = 16
TIMEOUT = 2
WHOLE_SIZE = 18446744073709551615

ERROR_NAMES = {
    -1: "VK_ERROR_OUT_OF_HOST_MEMORY",
    -2: "VK_ERROR_OUT_OF_DEVICE_MEMORY",
    -3: "VK_ERROR_INITIALIZATION_FAILED",
    -4: "VK_ERROR_DEVICE_LOST",
    -5: "VK_ERROR_MEMORY_MAP_FAILED",
    -6: "VK_ERROR_LAYER_NOT_PRESENT",
    -7: "VK_ERROR_EXTENSION_NOT_PRESENT",
    -8: "VK_ERROR_FEATURE_NOT_PRESENT",
    -9: "VK_ERROR_INCOMPATIBLE_DRIVER",
    -10: "VK_ERROR_TOO_MANY_OBJECTS",
    -13: "VK_ERROR_UNKNOWN",
    -1000011001: "VK_ERROR_VALIDATION_FAILED",
    -1000012000: "VK_ERROR_INVALID_SHADER_NV",
    -1000072003: "VK_ERROR_INVALID_EXTERNAL_HANDLE",
    -1000299000: "VK_ERROR_INVALID_VIDEO_STD_PARAMETERS_KHR",
}


class ApplicationInfo(Tagged):
    TAG = 0
    _fields_ = [
        ("sType", c_int32),
        ("pNext", c_void_p),
        ("pApplicationName", c_char_p),
        ("applicationVersion", c_uint32),
        ("pEngineName", c_char_p),
        ("engineVersion", c_uint32),
        ("apiVersion", c_uint32),
    ]


class BufferCopy(Structure):
    _fields_ = [("srcOffset", c_uint64), ("dstOffset", c_uint64), ("size", c_uint64)]


class BufferCreateInfo(Tagged):
    TAG = 12
    _fields_ = [
        ("sType", c_int32),
        ("pNext", c_void_p),
        ("flags", c_uint32),
        ("size", c_uint64),
        ("usage", c_uint32),
        ("sharingMode", c_int32),
        ("queueFamilyIndexCount", c_uint32),
        ("pQueueFamilyIndices", POINTER(c_uint32)),
    ]


class BufferDeviceAddressInfo(Tagged):
    TAG = 1000244001
    _fields_ = [("sType", c_int32), ("pNext", c_void_p), ("buffer", Handle)]


class CommandBufferAllocateInfo(Tagged):
    TAG = 40
    _fields_ = [
        ("sType", c_int32),
        ("pNext", c_void_p),
        ("commandPool", Handle),
        ("level", c_int32),
        ("commandBufferCount", c_uint32),
    ]


class CommandBufferBeginInfo(Tagged):
    TAG = 42
    _fields_ = [("sType", c_int32), ("pNext", c_void_p), ("flags", c_uint32), ("pInheritanceInfo", c_void_p)]


class CommandBufferSubmitInfo(Tagged):
    TAG = 1000314006
    _fields_ = [("sType", c_int32), ("pNext", c_void_p), ("commandBuffer", Handle), ("deviceMask", c_uint32)]


class CommandPoolCreateInfo(Tagged):
    TAG = 39
    _fields_ = [("sType", c_int32), ("pNext", c_void_p), ("flags", c_uint32), ("queueFamilyIndex", c_uint32)]


class PipelineShaderStageCreateInfo(Tagged):
    TAG = 18
    _fields_ = [
        ("sType", c_int32),
        ("pNext", c_void_p),
        ("flags", c_uint32),
        ("stage", c_uint32),
        ("module", Handle),
        ("pName", c_char_p),
        ("pSpecializationInfo", c_void_p),
    ]


class ComputePipelineCreateInfo(Tagged):
    TAG = 29
    _fields_ = [
        ("sType", c_int32),
        ("pNext", c_void_p),
        ("flags", c_uint32),
        ("stage", PipelineShaderStageCreateInfo),
        ("layout", Handle),
        ("basePipelineHandle", Handle),
        ("basePipelineIndex", c_int32),
    ]


class ConformanceVersion(Structure):
    _fields_ = [("major", c_uint8), ("minor", c_uint8), ("subminor", c_uint8), ("patch", c_uint8)]


class CooperativeMatrixPropertiesKHR(Tagged):
    TAG = 1000506001
    _fields_ = [
        ("sType", c_int32),
        ("pNext", c_void_p),
        ("MSize", c_uint32),
        ("NSize", c_uint32),
        ("KSize", c_uint32),
        ("AType", c_int32),
        ("BType", c_int32),
        ("CType", c_int32),
        ("ResultType", c_int32),
        ("saturatingAccumulation", c_uint32),
        ("scope", c_int32),
    ]


class MemoryBarrier2(Tagged):
    TAG = 1000314000
    _fields_ = [
        ("sType", c_int32),
        ("pNext", c_void_p),
        ("srcStageMask", c_uint64),
        ("srcAccessMask", c_uint64),
        ("dstStageMask", c_uint64),
        ("dstAccessMask", c_uint64),
    ]


class DependencyInfo(Tagged):
    TAG = 1000314003
    _fields_ = [
        ("sType", c_int32),
        ("pNext", c_void_p),
        ("dependencyFlags", c_uint32),
        ("memoryBarrierCount", c_uint32),
        ("pMemoryBarriers", POINTER(MemoryBarrier2)),
        ("bufferMemoryBarrierCount", c_uint32),
        ("pBufferMemoryBarriers", c_void_p),
        ("imageMemoryBarrierCount", c_uint32),
        ("pImageMemoryBarriers", c_void_p),
    ]


class DeviceQueueCreateInfo(Tagged):
    TAG = 2
    _fields_ = [
        ("sType", c_int32),
        ("pNext", c_void_p),
        ("flags", c_uint32),
        ("queueFamilyIndex", c_uint32),
        ("queueCount", c_uint32),
        ("pQueuePriorities", POINTER(c_float)),
    ]


class PhysicalDeviceFeatures(Structure):
    _fields_ = [
        ("robustBufferAccess", c_uint32),
        ("fullDrawIndexUint32", c_uint32),
        ("imageCubeArray", c_uint32),
        ("independentBlend", c_uint32),
        ("geometryShader", c_uint32),
        ("tessellationShader", c_uint32),
        ("sampleRateShading", c_uint32),
        ("dualSrcBlend", c_uint32),
        ("logicOp", c_uint32),
        ("multiDrawIndirect", c_uint32),
        ("drawIndirectFirstInstance", c_uint32),
        ("depthClamp", c_uint32),
        ("depthBiasClamp", c_uint32),
        ("fillModeNonSolid", c_uint32),
        ("depthBounds", c_uint32),
        ("wideLines", c_uint32),
        ("largePoints", c_uint32),
        ("alphaToOne", c_uint32),
        ("multiViewport", c_uint32),
        ("samplerAnisotropy", c_uint32),
        ("textureCompressionETC2", c_uint32),
        ("textureCompressionASTC_LDR", c_uint32),
        ("textureCompressionBC", c_uint32),
        ("occlusionQueryPrecise", c_uint32),
        ("pipelineStatisticsQuery", c_uint32),
        ("vertexPipelineStoresAndAtomics", c_uint32),
        ("fragmentStoresAndAtomics", c_uint32),
        ("shaderTessellationAndGeometryPointSize", c_uint32),
        ("shaderImageGatherExtended", c_uint32),
        ("shaderStorageImageExtendedFormats", c_uint32),
        ("shaderStorageImageMultisample", c_uint32),
        ("shaderStorageImageReadWithoutFormat", c_uint32),
        ("shaderStorageImageWriteWithoutFormat", c_uint32),
        ("shaderUniformBufferArrayDynamicIndexing", c_uint32),
        ("shaderSampledImageArrayDynamicIndexing", c_uint32),
        ("shaderStorageBufferArrayDynamicIndexing", c_uint32),
        ("shaderStorageImageArrayDynamicIndexing", c_uint32),
        ("shaderClipDistance", c_uint32),
        ("shaderCullDistance", c_uint32),
        ("shaderFloat64", c_uint32),
        ("shaderInt64", c_uint32),
        ("shaderInt16", c_uint32),
        ("shaderResourceResidency", c_uint32),
        ("shaderResourceMinLod", c_uint32),
        ("sparseBinding", c_uint32),
        ("sparseResidencyBuffer", c_uint32),
        ("sparseResidencyImage2D", c_uint32),
        ("sparseResidencyImage3D", c_uint32),
        ("sparseResidency2Samples", c_uint32),
        ("sparseResidency4Samples", c_uint32),
        ("sparseResidency8Samples", c_uint32),
        ("sparseResidency16Samples", c_uint32),
        ("sparseResidencyAliased", c_uint32),
        ("variableMultisampleRate", c_uint32),
        ("inheritedQueries", c_uint32),
    ]


class DeviceCreateInfo(Tagged):
    TAG = 3
    _fields_ = [
        ("sType", c_int32),
        ("pNext", c_void_p),
        ("flags", c_uint32),
        ("queueCreateInfoCount", c_uint32),
        ("pQueueCreateInfos", POINTER(DeviceQueueCreateInfo)),
        ("enabledLayerCount", c_uint32),
        ("ppEnabledLayerNames", POINTER(c_char_p)),
        ("enabledExtensionCount", c_uint32),
        ("ppEnabledExtensionNames", POINTER(c_char_p)),
        ("pEnabledFeatures", POINTER(PhysicalDeviceFeatures)),
    ]


class ExtensionProperties(Structure):
    _fields_ = [("extensionName", c_char * 256), ("specVersion", c_uint32)]


class Extent3D(Structure):
    _fields_ = [("width", c_uint32), ("height", c_uint32), ("depth", c_uint32)]


class ExternalMemoryBufferCreateInfo(Tagged):
    TAG = 1000072000
    _fields_ = [("sType", c_int32), ("pNext", c_void_p), ("handleTypes", c_uint32)]


class ImportMemoryHostPointerInfoEXT(Tagged):
    TAG = 1000178000
    _fields_ = [("sType", c_int32), ("pNext", c_void_p), ("handleType", c_uint32), ("pHostPointer", c_void_p)]


class InstanceCreateInfo(Tagged):
    TAG = 1
    _fields_ = [
        ("sType", c_int32),
        ("pNext", c_void_p),
        ("flags", c_uint32),
        ("pApplicationInfo", POINTER(ApplicationInfo)),
        ("enabledLayerCount", c_uint32),
        ("ppEnabledLayerNames", POINTER(c_char_p)),
        ("enabledExtensionCount", c_uint32),
        ("ppEnabledExtensionNames", POINTER(c_char_p)),
    ]


class MemoryAllocateFlagsInfo(Tagged):
    TAG = 1000060000
    _fields_ = [("sType", c_int32), ("pNext", c_void_p), ("flags", c_uint32), ("deviceMask", c_uint32)]


class MemoryAllocateInfo(Tagged):
    TAG = 5
    _fields_ = [("sType", c_int32), ("pNext", c_void_p), ("allocationSize", c_uint64), ("memoryTypeIndex", c_uint32)]


class MemoryHeap(Structure):
    _fields_ = [("size", c_uint64), ("flags", c_uint32)]


class MemoryHostPointerPropertiesEXT(Tagged):
    TAG = 1000178001
    _fields_ = [("sType", c_int32), ("pNext", c_void_p), ("memoryTypeBits", c_uint32)]


class MemoryRequirements(Structure):
    _fields_ = [("size", c_uint64), ("alignment", c_uint64), ("memoryTypeBits", c_uint32)]


class MemoryType(Structure):
    _fields_ = [("propertyFlags", c_uint32), ("heapIndex", c_uint32)]


class PhysicalDeviceCooperativeMatrixFeaturesKHR(Tagged):
    TAG = 1000506000
    _fields_ = [
        ("sType", c_int32),
        ("pNext", c_void_p),
        ("cooperativeMatrix", c_uint32),
        ("cooperativeMatrixRobustBufferAccess", c_uint32),
    ]


class PhysicalDeviceExternalMemoryHostPropertiesEXT(Tagged):
    TAG = 1000178002
    _fields_ = [("sType", c_int32), ("pNext", c_void_p), ("minImportedHostPointerAlignment", c_uint64)]


class PhysicalDeviceFeatures2(Tagged):
    TAG = 1000059000
    _fields_ = [("sType", c_int32), ("pNext", c_void_p), ("features", PhysicalDeviceFeatures)]


class PhysicalDeviceLimits(Structure):
    _fields_ = [
        ("maxImageDimension1D", c_uint32),
        ("maxImageDimension2D", c_uint32),
        ("maxImageDimension3D", c_uint32),
        ("maxImageDimensionCube", c_uint32),
        ("maxImageArrayLayers", c_uint32),
        ("maxTexelBufferElements", c_uint32),
        ("maxUniformBufferRange", c_uint32),
        ("maxStorageBufferRange", c_uint32),
        ("maxPushConstantsSize", c_uint32),
        ("maxMemoryAllocationCount", c_uint32),
        ("maxSamplerAllocationCount", c_uint32),
        ("bufferImageGranularity", c_uint64),
        ("sparseAddressSpaceSize", c_uint64),
        ("maxBoundDescriptorSets", c_uint32),
        ("maxPerStageDescriptorSamplers", c_uint32),
        ("maxPerStageDescriptorUniformBuffers", c_uint32),
        ("maxPerStageDescriptorStorageBuffers", c_uint32),
        ("maxPerStageDescriptorSampledImages", c_uint32),
        ("maxPerStageDescriptorStorageImages", c_uint32),
        ("maxPerStageDescriptorInputAttachments", c_uint32),
        ("maxPerStageResources", c_uint32),
        ("maxDescriptorSetSamplers", c_uint32),
        ("maxDescriptorSetUniformBuffers", c_uint32),
        ("maxDescriptorSetUniformBuffersDynamic", c_uint32),
        ("maxDescriptorSetStorageBuffers", c_uint32),
        ("maxDescriptorSetStorageBuffersDynamic", c_uint32),
        ("maxDescriptorSetSampledImages", c_uint32),
        ("maxDescriptorSetStorageImages", c_uint32),
        ("maxDescriptorSetInputAttachments", c_uint32),
        ("maxVertexInputAttributes", c_uint32),
        ("maxVertexInputBindings", c_uint32),
        ("maxVertexInputAttributeOffset", c_uint32),
        ("maxVertexInputBindingStride", c_uint32),
        ("maxVertexOutputComponents", c_uint32),
        ("maxTessellationGenerationLevel", c_uint32),
        ("maxTessellationPatchSize", c_uint32),
        ("maxTessellationControlPerVertexInputComponents", c_uint32),
        ("maxTessellationControlPerVertexOutputComponents", c_uint32),
        ("maxTessellationControlPerPatchOutputComponents", c_uint32),
        ("maxTessellationControlTotalOutputComponents", c_uint32),
        ("maxTessellationEvaluationInputComponents", c_uint32),
        ("maxTessellationEvaluationOutputComponents", c_uint32),
        ("maxGeometryShaderInvocations", c_uint32),
        ("maxGeometryInputComponents", c_uint32),
        ("maxGeometryOutputComponents", c_uint32),
        ("maxGeometryOutputVertices", c_uint32),
        ("maxGeometryTotalOutputComponents", c_uint32),
        ("maxFragmentInputComponents", c_uint32),
        ("maxFragmentOutputAttachments", c_uint32),
        ("maxFragmentDualSrcAttachments", c_uint32),
        ("maxFragmentCombinedOutputResources", c_uint32),
        ("maxComputeSharedMemorySize", c_uint32),
        ("maxComputeWorkGroupCount", c_uint32 * 3),
        ("maxComputeWorkGroupInvocations", c_uint32),
        ("maxComputeWorkGroupSize", c_uint32 * 3),
        ("subPixelPrecisionBits", c_uint32),
        ("subTexelPrecisionBits", c_uint32),
        ("mipmapPrecisionBits", c_uint32),
        ("maxDrawIndexedIndexValue", c_uint32),
        ("maxDrawIndirectCount", c_uint32),
        ("maxSamplerLodBias", c_float),
        ("maxSamplerAnisotropy", c_float),
        ("maxViewports", c_uint32),
        ("maxViewportDimensions", c_uint32 * 2),
        ("viewportBoundsRange", c_float * 2),
        ("viewportSubPixelBits", c_uint32),
        ("minMemoryMapAlignment", c_size_t),
        ("minTexelBufferOffsetAlignment", c_uint64),
        ("minUniformBufferOffsetAlignment", c_uint64),
        ("minStorageBufferOffsetAlignment", c_uint64),
        ("minTexelOffset", c_int32),
        ("maxTexelOffset", c_uint32),
        ("minTexelGatherOffset", c_int32),
        ("maxTexelGatherOffset", c_uint32),
        ("minInterpolationOffset", c_float),
        ("maxInterpolationOffset", c_float),
        ("subPixelInterpolationOffsetBits", c_uint32),
        ("maxFramebufferWidth", c_uint32),
        ("maxFramebufferHeight", c_uint32),
        ("maxFramebufferLayers", c_uint32),
        ("framebufferColorSampleCounts", c_uint32),
        ("framebufferDepthSampleCounts", c_uint32),
        ("framebufferStencilSampleCounts", c_uint32),
        ("framebufferNoAttachmentsSampleCounts", c_uint32),
        ("maxColorAttachments", c_uint32),
        ("sampledImageColorSampleCounts", c_uint32),
        ("sampledImageIntegerSampleCounts", c_uint32),
        ("sampledImageDepthSampleCounts", c_uint32),
        ("sampledImageStencilSampleCounts", c_uint32),
        ("storageImageSampleCounts", c_uint32),
        ("maxSampleMaskWords", c_uint32),
        ("timestampComputeAndGraphics", c_uint32),
        ("timestampPeriod", c_float),
        ("maxClipDistances", c_uint32),
        ("maxCullDistances", c_uint32),
        ("maxCombinedClipAndCullDistances", c_uint32),
        ("discreteQueuePriorities", c_uint32),
        ("pointSizeRange", c_float * 2),
        ("lineWidthRange", c_float * 2),
        ("pointSizeGranularity", c_float),
        ("lineWidthGranularity", c_float),
        ("strictLines", c_uint32),
        ("standardSampleLocations", c_uint32),
        ("optimalBufferCopyOffsetAlignment", c_uint64),
        ("optimalBufferCopyRowPitchAlignment", c_uint64),
        ("nonCoherentAtomSize", c_uint64),
    ]


class PhysicalDeviceMemoryBudgetPropertiesEXT(Tagged):
    TAG = 1000237000
    _fields_ = [("sType", c_int32), ("pNext", c_void_p), ("heapBudget", c_uint64 * 16), ("heapUsage", c_uint64 * 16)]


class PhysicalDeviceMemoryProperties(Structure):
    _fields_ = [
        ("memoryTypeCount", c_uint32),
        ("memoryTypes", MemoryType * 32),
        ("memoryHeapCount", c_uint32),
        ("memoryHeaps", MemoryHeap * 16),
    ]


class PhysicalDeviceMemoryProperties2(Tagged):
    TAG = 1000059006
    _fields_ = [("sType", c_int32), ("pNext", c_void_p), ("memoryProperties", PhysicalDeviceMemoryProperties)]


class PhysicalDeviceSparseProperties(Structure):
    _fields_ = [
        ("residencyStandard2DBlockShape", c_uint32),
        ("residencyStandard2DMultisampleBlockShape", c_uint32),
        ("residencyStandard3DBlockShape", c_uint32),
        ("residencyAlignedMipSize", c_uint32),
        ("residencyNonResidentStrict", c_uint32),
    ]


class PhysicalDeviceProperties(Structure):
    _fields_ = [
        ("apiVersion", c_uint32),
        ("driverVersion", c_uint32),
        ("vendorID", c_uint32),
        ("deviceID", c_uint32),
        ("deviceType", c_int32),
        ("deviceName", c_char * 256),
        ("pipelineCacheUUID", c_uint8 * 16),
        ("limits", PhysicalDeviceLimits),
        ("sparseProperties", PhysicalDeviceSparseProperties),
    ]


class PhysicalDeviceProperties2(Tagged):
    TAG = 1000059001
    _fields_ = [("sType", c_int32), ("pNext", c_void_p), ("properties", PhysicalDeviceProperties)]


class PhysicalDeviceVulkan11Features(Tagged):
    TAG = 49
    _fields_ = [
        ("sType", c_int32),
        ("pNext", c_void_p),
        ("storageBuffer16BitAccess", c_uint32),
        ("uniformAndStorageBuffer16BitAccess", c_uint32),
        ("storagePushConstant16", c_uint32),
        ("storageInputOutput16", c_uint32),
        ("multiview", c_uint32),
        ("multiviewGeometryShader", c_uint32),
        ("multiviewTessellationShader", c_uint32),
        ("variablePointersStorageBuffer", c_uint32),
        ("variablePointers", c_uint32),
        ("protectedMemory", c_uint32),
        ("samplerYcbcrConversion", c_uint32),
        ("shaderDrawParameters", c_uint32),
    ]


class PhysicalDeviceVulkan11Properties(Tagged):
    TAG = 50
    _fields_ = [
        ("sType", c_int32),
        ("pNext", c_void_p),
        ("deviceUUID", c_uint8 * 16),
        ("driverUUID", c_uint8 * 16),
        ("deviceLUID", c_uint8 * 8),
        ("deviceNodeMask", c_uint32),
        ("deviceLUIDValid", c_uint32),
        ("subgroupSize", c_uint32),
        ("subgroupSupportedStages", c_uint32),
        ("subgroupSupportedOperations", c_uint32),
        ("subgroupQuadOperationsInAllStages", c_uint32),
        ("pointClippingBehavior", c_int32),
        ("maxMultiviewViewCount", c_uint32),
        ("maxMultiviewInstanceIndex", c_uint32),
        ("protectedNoFault", c_uint32),
        ("maxPerSetDescriptors", c_uint32),
        ("maxMemoryAllocationSize", c_uint64),
    ]


class PhysicalDeviceVulkan12Features(Tagged):
    TAG = 51
    _fields_ = [
        ("sType", c_int32),
        ("pNext", c_void_p),
        ("samplerMirrorClampToEdge", c_uint32),
        ("drawIndirectCount", c_uint32),
        ("storageBuffer8BitAccess", c_uint32),
        ("uniformAndStorageBuffer8BitAccess", c_uint32),
        ("storagePushConstant8", c_uint32),
        ("shaderBufferInt64Atomics", c_uint32),
        ("shaderSharedInt64Atomics", c_uint32),
        ("shaderFloat16", c_uint32),
        ("shaderInt8", c_uint32),
        ("descriptorIndexing", c_uint32),
        ("shaderInputAttachmentArrayDynamicIndexing", c_uint32),
        ("shaderUniformTexelBufferArrayDynamicIndexing", c_uint32),
        ("shaderStorageTexelBufferArrayDynamicIndexing", c_uint32),
        ("shaderUniformBufferArrayNonUniformIndexing", c_uint32),
        ("shaderSampledImageArrayNonUniformIndexing", c_uint32),
        ("shaderStorageBufferArrayNonUniformIndexing", c_uint32),
        ("shaderStorageImageArrayNonUniformIndexing", c_uint32),
        ("shaderInputAttachmentArrayNonUniformIndexing", c_uint32),
        ("shaderUniformTexelBufferArrayNonUniformIndexing", c_uint32),
        ("shaderStorageTexelBufferArrayNonUniformIndexing", c_uint32),
        ("descriptorBindingUniformBufferUpdateAfterBind", c_uint32),
        ("descriptorBindingSampledImageUpdateAfterBind", c_uint32),
        ("descriptorBindingStorageImageUpdateAfterBind", c_uint32),
        ("descriptorBindingStorageBufferUpdateAfterBind", c_uint32),
        ("descriptorBindingUniformTexelBufferUpdateAfterBind", c_uint32),
        ("descriptorBindingStorageTexelBufferUpdateAfterBind", c_uint32),
        ("descriptorBindingUpdateUnusedWhilePending", c_uint32),
        ("descriptorBindingPartiallyBound", c_uint32),
        ("descriptorBindingVariableDescriptorCount", c_uint32),
        ("runtimeDescriptorArray", c_uint32),
        ("samplerFilterMinmax", c_uint32),
        ("scalarBlockLayout", c_uint32),
        ("imagelessFramebuffer", c_uint32),
        ("uniformBufferStandardLayout", c_uint32),
        ("shaderSubgroupExtendedTypes", c_uint32),
        ("separateDepthStencilLayouts", c_uint32),
        ("hostQueryReset", c_uint32),
        ("timelineSemaphore", c_uint32),
        ("bufferDeviceAddress", c_uint32),
        ("bufferDeviceAddressCaptureReplay", c_uint32),
        ("bufferDeviceAddressMultiDevice", c_uint32),
        ("vulkanMemoryModel", c_uint32),
        ("vulkanMemoryModelDeviceScope", c_uint32),
        ("vulkanMemoryModelAvailabilityVisibilityChains", c_uint32),
        ("shaderOutputViewportIndex", c_uint32),
        ("shaderOutputLayer", c_uint32),
        ("subgroupBroadcastDynamicId", c_uint32),
    ]


class PhysicalDeviceVulkan12Properties(Tagged):
    TAG = 52
    _fields_ = [
        ("sType", c_int32),
        ("pNext", c_void_p),
        ("driverID", c_int32),
        ("driverName", c_char * 256),
        ("driverInfo", c_char * 256),
        ("conformanceVersion", ConformanceVersion),
        ("denormBehaviorIndependence", c_int32),
        ("roundingModeIndependence", c_int32),
        ("shaderSignedZeroInfNanPreserveFloat16", c_uint32),
        ("shaderSignedZeroInfNanPreserveFloat32", c_uint32),
        ("shaderSignedZeroInfNanPreserveFloat64", c_uint32),
        ("shaderDenormPreserveFloat16", c_uint32),
        ("shaderDenormPreserveFloat32", c_uint32),
        ("shaderDenormPreserveFloat64", c_uint32),
        ("shaderDenormFlushToZeroFloat16", c_uint32),
        ("shaderDenormFlushToZeroFloat32", c_uint32),
        ("shaderDenormFlushToZeroFloat64", c_uint32),
        ("shaderRoundingModeRTEFloat16", c_uint32),
        ("shaderRoundingModeRTEFloat32", c_uint32),
        ("shaderRoundingModeRTEFloat64", c_uint32),
        ("shaderRoundingModeRTZFloat16", c_uint32),
        ("shaderRoundingModeRTZFloat32", c_uint32),
        ("shaderRoundingModeRTZFloat64", c_uint32),
        ("maxUpdateAfterBindDescriptorsInAllPools", c_uint32),
        ("shaderUniformBufferArrayNonUniformIndexingNative", c_uint32),
        ("shaderSampledImageArrayNonUniformIndexingNative", c_uint32),
        ("shaderStorageBufferArrayNonUniformIndexingNative", c_uint32),
        ("shaderStorageImageArrayNonUniformIndexingNative", c_uint32),
        ("shaderInputAttachmentArrayNonUniformIndexingNative", c_uint32),
        ("robustBufferAccessUpdateAfterBind", c_uint32),
        ("quadDivergentImplicitLod", c_uint32),
        ("maxPerStageDescriptorUpdateAfterBindSamplers", c_uint32),
        ("maxPerStageDescriptorUpdateAfterBindUniformBuffers", c_uint32),
        ("maxPerStageDescriptorUpdateAfterBindStorageBuffers", c_uint32),
        ("maxPerStageDescriptorUpdateAfterBindSampledImages", c_uint32),
        ("maxPerStageDescriptorUpdateAfterBindStorageImages", c_uint32),
        ("maxPerStageDescriptorUpdateAfterBindInputAttachments", c_uint32),
        ("maxPerStageUpdateAfterBindResources", c_uint32),
        ("maxDescriptorSetUpdateAfterBindSamplers", c_uint32),
        ("maxDescriptorSetUpdateAfterBindUniformBuffers", c_uint32),
        ("maxDescriptorSetUpdateAfterBindUniformBuffersDynamic", c_uint32),
        ("maxDescriptorSetUpdateAfterBindStorageBuffers", c_uint32),
        ("maxDescriptorSetUpdateAfterBindStorageBuffersDynamic", c_uint32),
        ("maxDescriptorSetUpdateAfterBindSampledImages", c_uint32),
        ("maxDescriptorSetUpdateAfterBindStorageImages", c_uint32),
        ("maxDescriptorSetUpdateAfterBindInputAttachments", c_uint32),
        ("supportedDepthResolveModes", c_uint32),
        ("supportedStencilResolveModes", c_uint32),
        ("independentResolveNone", c_uint32),
        ("independentResolve", c_uint32),
        ("filterMinmaxSingleComponentFormats", c_uint32),
        ("filterMinmaxImageComponentMapping", c_uint32),
        ("maxTimelineSemaphoreValueDifference", c_uint64),
        ("framebufferIntegerColorSampleCounts", c_uint32),
    ]


class PhysicalDeviceVulkan13Features(Tagged):
    TAG = 53
    _fields_ = [
        ("sType", c_int32),
        ("pNext", c_void_p),
        ("robustImageAccess", c_uint32),
        ("inlineUniformBlock", c_uint32),
        ("descriptorBindingInlineUniformBlockUpdateAfterBind", c_uint32),
        ("pipelineCreationCacheControl", c_uint32),
        ("privateData", c_uint32),
        ("shaderDemoteToHelperInvocation", c_uint32),
        ("shaderTerminateInvocation", c_uint32),
        ("subgroupSizeControl", c_uint32),
        ("computeFullSubgroups", c_uint32),
        ("synchronization2", c_uint32),
        ("textureCompressionASTC_HDR", c_uint32),
        ("shaderZeroInitializeWorkgroupMemory", c_uint32),
        ("dynamicRendering", c_uint32),
        ("shaderIntegerDotProduct", c_uint32),
        ("maintenance4", c_uint32),
    ]


class PhysicalDeviceVulkan13Properties(Tagged):
    TAG = 54
    _fields_ = [
        ("sType", c_int32),
        ("pNext", c_void_p),
        ("minSubgroupSize", c_uint32),
        ("maxSubgroupSize", c_uint32),
        ("maxComputeWorkgroupSubgroups", c_uint32),
        ("requiredSubgroupSizeStages", c_uint32),
        ("maxInlineUniformBlockSize", c_uint32),
        ("maxPerStageDescriptorInlineUniformBlocks", c_uint32),
        ("maxPerStageDescriptorUpdateAfterBindInlineUniformBlocks", c_uint32),
        ("maxDescriptorSetInlineUniformBlocks", c_uint32),
        ("maxDescriptorSetUpdateAfterBindInlineUniformBlocks", c_uint32),
        ("maxInlineUniformTotalSize", c_uint32),
        ("integerDotProduct8BitUnsignedAccelerated", c_uint32),
        ("integerDotProduct8BitSignedAccelerated", c_uint32),
        ("integerDotProduct8BitMixedSignednessAccelerated", c_uint32),
        ("integerDotProduct4x8BitPackedUnsignedAccelerated", c_uint32),
        ("integerDotProduct4x8BitPackedSignedAccelerated", c_uint32),
        ("integerDotProduct4x8BitPackedMixedSignednessAccelerated", c_uint32),
        ("integerDotProduct16BitUnsignedAccelerated", c_uint32),
        ("integerDotProduct16BitSignedAccelerated", c_uint32),
        ("integerDotProduct16BitMixedSignednessAccelerated", c_uint32),
        ("integerDotProduct32BitUnsignedAccelerated", c_uint32),
        ("integerDotProduct32BitSignedAccelerated", c_uint32),
        ("integerDotProduct32BitMixedSignednessAccelerated", c_uint32),
        ("integerDotProduct64BitUnsignedAccelerated", c_uint32),
        ("integerDotProduct64BitSignedAccelerated", c_uint32),
        ("integerDotProduct64BitMixedSignednessAccelerated", c_uint32),
        ("integerDotProductAccumulatingSaturating8BitUnsignedAccelerated", c_uint32),
        ("integerDotProductAccumulatingSaturating8BitSignedAccelerated", c_uint32),
        ("integerDotProductAccumulatingSaturating8BitMixedSignednessAccelerated", c_uint32),
        ("integerDotProductAccumulatingSaturating4x8BitPackedUnsignedAccelerated", c_uint32),
        ("integerDotProductAccumulatingSaturating4x8BitPackedSignedAccelerated", c_uint32),
        ("integerDotProductAccumulatingSaturating4x8BitPackedMixedSignednessAccelerated", c_uint32),
        ("integerDotProductAccumulatingSaturating16BitUnsignedAccelerated", c_uint32),
        ("integerDotProductAccumulatingSaturating16BitSignedAccelerated", c_uint32),
        ("integerDotProductAccumulatingSaturating16BitMixedSignednessAccelerated", c_uint32),
        ("integerDotProductAccumulatingSaturating32BitUnsignedAccelerated", c_uint32),
        ("integerDotProductAccumulatingSaturating32BitSignedAccelerated", c_uint32),
        ("integerDotProductAccumulatingSaturating32BitMixedSignednessAccelerated", c_uint32),
        ("integerDotProductAccumulatingSaturating64BitUnsignedAccelerated", c_uint32),
        ("integerDotProductAccumulatingSaturating64BitSignedAccelerated", c_uint32),
        ("integerDotProductAccumulatingSaturating64BitMixedSignednessAccelerated", c_uint32),
        ("storageTexelBufferOffsetAlignmentBytes", c_uint64),
        ("storageTexelBufferOffsetSingleTexelAlignment", c_uint32),
        ("uniformTexelBufferOffsetAlignmentBytes", c_uint64),
        ("uniformTexelBufferOffsetSingleTexelAlignment", c_uint32),
        ("maxBufferSize", c_uint64),
    ]


class PushConstantRange(Structure):
    _fields_ = [("stageFlags", c_uint32), ("offset", c_uint32), ("size", c_uint32)]


class PipelineLayoutCreateInfo(Tagged):
    TAG = 30
    _fields_ = [
        ("sType", c_int32),
        ("pNext", c_void_p),
        ("flags", c_uint32),
        ("setLayoutCount", c_uint32),
        ("pSetLayouts", POINTER(Handle)),
        ("pushConstantRangeCount", c_uint32),
        ("pPushConstantRanges", POINTER(PushConstantRange)),
    ]


class PipelineShaderStageRequiredSubgroupSizeCreateInfo(Tagged):
    TAG = 1000225001
    _fields_ = [("sType", c_int32), ("pNext", c_void_p), ("requiredSubgroupSize", c_uint32)]


class QueryPoolCreateInfo(Tagged):
    TAG = 11
    _fields_ = [
        ("sType", c_int32),
        ("pNext", c_void_p),
        ("flags", c_uint32),
        ("queryType", c_int32),
        ("queryCount", c_uint32),
        ("pipelineStatistics", c_uint32),
    ]


class QueueFamilyProperties(Structure):
    _fields_ = [
        ("queueFlags", c_uint32),
        ("queueCount", c_uint32),
        ("timestampValidBits", c_uint32),
        ("minImageTransferGranularity", Extent3D),
    ]


class SemaphoreCreateInfo(Tagged):
    TAG = 9
    _fields_ = [("sType", c_int32), ("pNext", c_void_p), ("flags", c_uint32)]


class SemaphoreSubmitInfo(Tagged):
    TAG = 1000314005
    _fields_ = [
        ("sType", c_int32),
        ("pNext", c_void_p),
        ("semaphore", Handle),
        ("value", c_uint64),
        ("stageMask", c_uint64),
        ("deviceIndex", c_uint32),
    ]


class SemaphoreTypeCreateInfo(Tagged):
    TAG = 1000207002
    _fields_ = [("sType", c_int32), ("pNext", c_void_p), ("semaphoreType", c_int32), ("initialValue", c_uint64)]


class SemaphoreWaitInfo(Tagged):
    TAG = 1000207004
    _fields_ = [
        ("sType", c_int32),
        ("pNext", c_void_p),
        ("flags", c_uint32),
        ("semaphoreCount", c_uint32),
        ("pSemaphores", POINTER(Handle)),
        ("pValues", POINTER(c_uint64)),
    ]


class ShaderModuleCreateInfo(Tagged):
    TAG = 16
    _fields_ = [
        ("sType", c_int32),
        ("pNext", c_void_p),
        ("flags", c_uint32),
        ("codeSize", c_size_t),
        ("pCode", POINTER(c_uint32)),
    ]


class SubmitInfo2(Tagged):
    TAG = 1000314004
    _fields_ = [
        ("sType", c_int32),
        ("pNext", c_void_p),
        ("flags", c_uint32),
        ("waitSemaphoreInfoCount", c_uint32),
        ("pWaitSemaphoreInfos", POINTER(SemaphoreSubmitInfo)),
        ("commandBufferInfoCount", c_uint32),
        ("pCommandBufferInfos", POINTER(CommandBufferSubmitInfo)),
        ("signalSemaphoreInfoCount", c_uint32),
        ("pSignalSemaphoreInfos", POINTER(SemaphoreSubmitInfo)),
    ]


SIGNATURES: dict[str, tuple[Any, ...]] = {
    "vkAllocateCommandBuffers": (Result, Handle, POINTER(CommandBufferAllocateInfo), POINTER(Handle)),
    "vkAllocateMemory": (Result, Handle, POINTER(MemoryAllocateInfo), c_void_p, POINTER(Handle)),
    "vkBeginCommandBuffer": (Result, Handle, POINTER(CommandBufferBeginInfo)),
    "vkBindBufferMemory": (Result, Handle, Handle, Handle, c_uint64),
    "vkCmdBindPipeline": (None, Handle, c_int32, Handle),
    "vkCmdCopyBuffer": (None, Handle, Handle, Handle, c_uint32, POINTER(BufferCopy)),
    "vkCmdDispatch": (None, Handle, c_uint32, c_uint32, c_uint32),
    "vkCmdDispatchBase": (None, Handle, c_uint32, c_uint32, c_uint32, c_uint32, c_uint32, c_uint32),
    "vkCmdFillBuffer": (None, Handle, Handle, c_uint64, c_uint64, c_uint32),
    "vkCmdPipelineBarrier2": (None, Handle, POINTER(DependencyInfo)),
    "vkCmdPushConstants": (None, Handle, Handle, c_uint32, c_uint32, c_uint32, c_void_p),
    "vkCmdResetQueryPool": (None, Handle, Handle, c_uint32, c_uint32),
    "vkCmdWriteTimestamp2": (None, Handle, c_uint64, Handle, c_uint32),
    "vkCreateBuffer": (Result, Handle, POINTER(BufferCreateInfo), c_void_p, POINTER(Handle)),
    "vkCreateCommandPool": (Result, Handle, POINTER(CommandPoolCreateInfo), c_void_p, POINTER(Handle)),
    "vkCreateComputePipelines": (
        Result,
        Handle,
        Handle,
        c_uint32,
        POINTER(ComputePipelineCreateInfo),
        c_void_p,
        POINTER(Handle),
    ),
    "vkCreateDevice": (Result, Handle, POINTER(DeviceCreateInfo), c_void_p, POINTER(Handle)),
    "vkCreateInstance": (Result, POINTER(InstanceCreateInfo), c_void_p, POINTER(Handle)),
    "vkCreatePipelineLayout": (Result, Handle, POINTER(PipelineLayoutCreateInfo), c_void_p, POINTER(Handle)),
    "vkCreateQueryPool": (Result, Handle, POINTER(QueryPoolCreateInfo), c_void_p, POINTER(Handle)),
    "vkCreateSemaphore": (Result, Handle, POINTER(SemaphoreCreateInfo), c_void_p, POINTER(Handle)),
    "vkCreateShaderModule": (Result, Handle, POINTER(ShaderModuleCreateInfo), c_void_p, POINTER(Handle)),
    "vkDestroyBuffer": (None, Handle, Handle, c_void_p),
    "vkDestroyCommandPool": (None, Handle, Handle, c_void_p),
    "vkDestroyDevice": (None, Handle, c_void_p),
    "vkDestroyPipeline": (None, Handle, Handle, c_void_p),
    "vkDestroyPipelineLayout": (None, Handle, Handle, c_void_p),
    "vkDestroyQueryPool": (None, Handle, Handle, c_void_p),
    "vkDestroySemaphore": (None, Handle, Handle, c_void_p),
    "vkDestroyShaderModule": (None, Handle, Handle, c_void_p),
    "vkDeviceWaitIdle": (Result, Handle),
    "vkEndCommandBuffer": (Result, Handle),
    "vkEnumerateDeviceExtensionProperties": (Result, Handle, c_char_p, POINTER(c_uint32), POINTER(ExtensionProperties)),
    "vkEnumeratePhysicalDevices": (Result, Handle, POINTER(c_uint32), POINTER(Handle)),
    "vkFreeCommandBuffers": (None, Handle, Handle, c_uint32, POINTER(Handle)),
    "vkFreeMemory": (None, Handle, Handle, c_void_p),
    "vkGetBufferDeviceAddress": (c_uint64, Handle, POINTER(BufferDeviceAddressInfo)),
    "vkGetBufferMemoryRequirements": (None, Handle, Handle, POINTER(MemoryRequirements)),
    "vkGetDeviceQueue": (None, Handle, c_uint32, c_uint32, POINTER(Handle)),
    "vkGetMemoryHostPointerPropertiesEXT": (
        Result,
        Handle,
        c_uint32,
        c_void_p,
        POINTER(MemoryHostPointerPropertiesEXT),
    ),
    "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR": (
        Result,
        Handle,
        POINTER(c_uint32),
        POINTER(CooperativeMatrixPropertiesKHR),
    ),
    "vkGetPhysicalDeviceFeatures2": (None, Handle, POINTER(PhysicalDeviceFeatures2)),
    "vkGetPhysicalDeviceMemoryProperties": (None, Handle, POINTER(PhysicalDeviceMemoryProperties)),
    "vkGetPhysicalDeviceMemoryProperties2": (None, Handle, POINTER(PhysicalDeviceMemoryProperties2)),
    "vkGetPhysicalDeviceProperties": (None, Handle, POINTER(PhysicalDeviceProperties)),
    "vkGetPhysicalDeviceProperties2": (None, Handle, POINTER(PhysicalDeviceProperties2)),
    "vkGetPhysicalDeviceQueueFamilyProperties": (None, Handle, POINTER(c_uint32), POINTER(QueueFamilyProperties)),
    "vkGetQueryPoolResults": (Result, Handle, Handle, c_uint32, c_uint32, c_size_t, c_void_p, c_uint64, c_uint32),
    "vkMapMemory": (Result, Handle, Handle, c_uint64, c_uint64, c_uint32, c_void_p),
    "vkQueueSubmit2": (Result, Handle, c_uint32, POINTER(SubmitInfo2), Handle),
    "vkWaitSemaphores": (Result, Handle, POINTER(SemaphoreWaitInfo), c_uint64),
}
"""The result of each command, then its parameters."""

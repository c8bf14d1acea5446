"""GPUs, through the system's Vulkan loader. Importing this needs no loader."""

from vyrec.runtime.vulkan.adapter import Adapter
from vyrec.runtime.vulkan.choice import choose_adapter, list_adapters
from vyrec.runtime.vulkan.device import VulkanDevice

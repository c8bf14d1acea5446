"""Lists the Vulkan devices, and picks one."""

from functools import cache

from vyrec.errors import DeviceError
from vyrec.runtime.gpu.choice import choose
from vyrec.runtime.vulkan import binding as vk
from vyrec.runtime.vulkan.adapter import VulkanAdapter
from vyrec.runtime.vulkan.api import NO_DEVICE, Api, listed, open_api
from vyrec.runtime.vulkan.probe import probe


def list_adapters() -> list[VulkanAdapter]:
    return list(adapters_of(open_api()))


@cache
def adapters_of(api: Api) -> list[VulkanAdapter]:
    try:
        handles = listed(api.vkEnumeratePhysicalDevices, vk.Handle, api.instance)
    except DeviceError:  # That is how the loader says that none of its drivers found hardware.
        handles = []
    if not handles:
        raise DeviceError(NO_DEVICE)
    return [probe(api, handle, number) for number, handle in enumerate(handles)]


def choose_adapter(wanted: str | None, turn: int = 0) -> VulkanAdapter:
    return choose("Vulkan", list_adapters(), wanted, turn)

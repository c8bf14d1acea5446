"""Lists the Vulkan devices, and picks one."""

from functools import cache

from vyrec.errors import DeviceError
from vyrec.runtime.vulkan import binding as vk
from vyrec.runtime.vulkan.adapter import Adapter
from vyrec.runtime.vulkan.api import NO_DEVICE, Api, listed, open_api
from vyrec.runtime.vulkan.probe import KINDS, probe


def list_adapters() -> list[Adapter]:
    return list(adapters_of(open_api()))


@cache
def adapters_of(api: Api) -> list[Adapter]:
    try:
        handles = listed(api.vkEnumeratePhysicalDevices, vk.Handle, api.instance)
    except DeviceError:  # That is how the loader says that none of its drivers found hardware.
        handles = []
    if not handles:
        raise DeviceError(NO_DEVICE)
    return [probe(api, handle, number) for number, handle in enumerate(handles)]


def choose_adapter(wanted: str | None, turn: int = 0) -> Adapter:
    """The best of those with that number, or else with `wanted` in their names. Ranks take a `turn` among equals.

    A GPU that lacks a feature still comes before a software device, so that it is refused and not passed over.
    """
    matching = adapters = list_adapters()
    if wanted is not None:
        numbers = wanted.isdecimal() and len(wanted) <= 2  # A longer one is a model's, as in "4090".
        matching = [a for a in adapters if (a.number == int(wanted) if numbers else wanted.lower() in a.name.lower())]
    if not matching:
        choices = "; ".join(f"{adapter.number}: {adapter.name}" for adapter in adapters)
        raise DeviceError(f"There is no Vulkan device {wanted!r:.60}. Give a number or a part of a name: {choices}.")

    def rank(adapter: Adapter) -> tuple[bool, bool, int]:
        return adapter.kind == "software", bool(adapter.lacks), list(KINDS.values()).index(adapter.kind)

    best = [adapter for adapter in matching if rank(adapter) == min(map(rank, matching))]
    return best[turn % len(best)]

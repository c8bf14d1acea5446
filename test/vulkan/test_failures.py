"""What is left after memory runs out or a load fails."""

import json
from contextlib import closing
from dataclasses import replace

import pytest
from vulkan.test_runtime import SMALL, TABLE_BYTES

import vyrec
from vyrec.driver.options import Options
from vyrec.driver.targets import device_for
from vyrec.runtime.gpu import upload
from vyrec.runtime.gpu.cache import Cache
from vyrec.runtime.vulkan import binding as vk
from vyrec.runtime.vulkan import choice
from vyrec.runtime.vulkan.api import open_api
from vyrec.runtime.vulkan.context import VulkanContext
from vyrec.runtime.weights import StoredWeights
from vyrec.tools import roofline


def intercept(monkeypatch, name, answer):
    """The driver's command runs only where `answer` gives None."""
    command = (commands := open_api().commands)[name]
    monkeypatch.setitem(commands, name, lambda *given: answer(*given) or command(*given))


def test_devices_are_probed_once(monkeypatch):
    monkeypatch.setattr(choice, "probe", None)
    assert choice.list_adapters()


def test_a_cache_takes_what_room_there_is_and_is_then_full(adapter, monkeypatch):
    def refuse(device, request, *_):
        return vk.ERROR_OUT_OF_DEVICE_MEMORY if request.allocationSize > 3 << 20 else None

    with closing(VulkanContext(adapter, adapter.profile)) as context:
        cache = Cache(context, 1 << 30)
        intercept(monkeypatch, "vkAllocateMemory", refuse)
        cache.grow(2 << 20)
        cache.grow(5 << 19)
        with pytest.raises(vyrec.ContextError, match="out of memory"):  # On which the server frees kept prefixes.
            cache.grow(4 << 20)
        assert cache.size == 5 << 19


def test_a_failed_load_waits_for_the_device_before_it_frees(monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(upload, "BATCH_BYTES", TABLE_BYTES // 3)
    with SMALL.load("tables", "vulkan"):
        events, (_, artifact) = [], SMALL.compiled["vulkan"]
    for name in ("vkQueueSubmit2", "vkDeviceWaitIdle", "vkDestroyBuffer"):
        intercept(monkeypatch, name, lambda *_, name=name: events.append(name))
    with pytest.raises(KeyboardInterrupt):
        device_for(Options(target="vulkan")).load(artifact, "tables", StoredWeights(SMALL.built[1]), interrupt)
    assert events.index("vkQueueSubmit2") < events.index("vkDeviceWaitIdle") < events.index("vkDestroyBuffer")


def test_a_plan_says_what_the_cap_on_an_allocation_forbids(adapter, cli, tiny, monkeypatch):
    def plan(cap, *options):
        monkeypatch.setattr(choice, "list_adapters", lambda: [replace(adapter, allocation_limit=cap)])
        return json.loads(cli("plan", tiny, "--target", "vulkan", "--json", *options).stdout)

    monkeypatch.setattr(roofline, "measure_peaks", lambda *_: roofline.Peaks(1e9, 1e9))
    short = plan(1 << 20, "--context", 100_000)
    assert not short["fits"] and f"at most {short['largest_context']:,} tokens" in " ".join(short["notes"])
    none = plan(1 << 12)
    assert not none["fits"] and "in one piece" in " ".join(none["notes"])

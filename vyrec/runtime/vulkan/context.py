"""A logical device, which owns every object made on it."""

import os
from collections.abc import Callable
from contextlib import suppress
from ctypes import c_char_p, c_float, pointer
from typing import Any

from vyrec.errors import DeviceError
from vyrec.runtime.vulkan import binding as vk
from vyrec.runtime.vulkan import features
from vyrec.runtime.vulkan.adapter import Adapter
from vyrec.runtime.vulkan.api import array_of, chained, made_by, open_api
from vyrec.targets import Gpu

Command = Callable[..., Any]


class Context:
    def __init__(self, adapter: Adapter, gpu: Gpu) -> None:
        self.api, self.adapter, self.gpu = open_api(), adapter, gpu
        self.check_process()
        self.is_stuck = False
        """Whether work may never end, so that nothing can be destroyed."""
        self._is_closed = False
        self._owned: list[tuple[int, Command]] = []
        extensions = [features.MATRIX_EXTENSION.encode()] if any(gpu.matrix) else []
        queue = vk.DeviceQueueCreateInfo(
            queueFamilyIndex=adapter.queue_family, queueCount=1, pQueuePriorities=array_of(c_float, 1.0)
        )
        device = vk.DeviceCreateInfo(
            queueCreateInfoCount=1,
            pQueueCreateInfos=pointer(queue),
            enabledExtensionCount=len(extensions),
            ppEnabledExtensionNames=array_of(c_char_p, *extensions),
        )
        wanted = features.FeatureChain(features.WITH_MATRICES if extensions else features.ALWAYS)
        self.device = made_by(self.api.vkCreateDevice, adapter.handle, chained(device, wanted.head), None)

    @property
    def is_usable(self) -> bool:
        """Whether this process may still wait for the device and destroy its objects."""
        return not (self.is_stuck or self._is_closed) and os.getpid() == self.api.process

    def create(self, make: Command, destroy: Command, *arguments: Any) -> int:
        """An object that lives until `release` or `close`."""
        handle = made_by(make, self.device, *arguments, None)
        self._owned.append((handle, destroy))
        return handle

    def release(self, handle: int, destroy: Command) -> None:
        if self.is_usable:
            self._owned.remove((handle, destroy))
            destroy(self.device, handle, None)

    def check_process(self) -> None:
        if os.getpid() != self.api.process:
            raise DeviceError(
                "Vulkan was started before this process was forked, and its drivers do not survive that. "
                "Start processes with multiprocessing's 'spawn', or fork before loading a model."
            )

    def wait_until_idle(self) -> None:
        if self.is_usable:
            with suppress(DeviceError):  # A lost device is idle too.
                self.api.vkDeviceWaitIdle(self.device)

    def close(self) -> None:
        if not self.is_usable:
            return
        self.wait_until_idle()
        self._is_closed = True
        while self._owned:
            handle, destroy = self._owned.pop()
            destroy(self.device, handle, None)
        self.api.vkDestroyDevice(self.device, None)

"""Records work, submits it and waits for it."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from ctypes import c_uint64, pointer
from typing import NamedTuple

from vyrec.errors import DeviceError
from vyrec.runtime.vulkan import binding as vk
from vyrec.runtime.vulkan.api import chained, made_by
from vyrec.runtime.vulkan.commands import Commands
from vyrec.runtime.vulkan.context import Context

SPIN_SECONDS = 0.02
"""Waking a thread can take a twentieth of a token's time, so a GPU is polled for this long first."""
NAP_NANOSECONDS = 100_000_000
"""Ctrl-C is seen between naps."""
PATIENCE_SECONDS = 600


class Pause(NamedTuple):
    """Work for the host, once all submissions but the last `ahead` are done."""

    act: Callable[[], object]
    ahead: int


class Queue:
    """Submissions are numbered by a timeline semaphore. Once one has failed, every later one is refused."""

    def __init__(self, context: Context) -> None:
        self._context, api, family = context, context.api, context.adapter.queue_family
        self._api, self._device = api, context.device
        self._handle = made_by(api.vkGetDeviceQueue, self._device, family, 0)
        pool = vk.CommandPoolCreateInfo(queueFamilyIndex=family)
        self._pool = context.create(api.vkCreateCommandPool, api.vkDestroyCommandPool, pool)
        timeline = chained(
            vk.SemaphoreCreateInfo(), vk.SemaphoreTypeCreateInfo(semaphoreType=vk.SEMAPHORE_TYPE_TIMELINE)
        )
        semaphore = context.create(api.vkCreateSemaphore, api.vkDestroySemaphore, timeline)
        self._spin_seconds = 0 if context.adapter.kind == "software" else SPIN_SECONDS
        self.failure: DeviceError | None = None

        # Made once, since a step pays for them on every token.
        self._work, self._awaited = vk.CommandBufferSubmitInfo(), c_uint64()
        self._signal = vk.SemaphoreSubmitInfo(semaphore=semaphore, stageMask=vk.PIPELINE_STAGE_2_ALL_COMMANDS_BIT)
        self._submission = vk.SubmitInfo2(
            commandBufferInfoCount=1,
            pCommandBufferInfos=pointer(self._work),
            signalSemaphoreInfoCount=1,
            pSignalSemaphoreInfos=pointer(self._signal),
        )
        self._wait = vk.SemaphoreWaitInfo(
            semaphoreCount=1, pSemaphores=pointer(vk.Handle(semaphore)), pValues=pointer(self._awaited)
        )

    @contextmanager
    def recording(self) -> Iterator[Commands]:
        """A new command buffer, which can be submitted any number of times until it is freed."""
        request = vk.CommandBufferAllocateInfo(commandPool=self._pool, commandBufferCount=1)
        commands = Commands(self._api, made_by(self._api.vkAllocateCommandBuffers, self._device, request))
        self._api.vkBeginCommandBuffer(commands.handle, vk.CommandBufferBeginInfo())
        try:
            yield commands
        except BaseException:
            self.free(commands)
            raise
        self._api.vkEndCommandBuffer(commands.handle)

    @contextmanager
    def at_once(self) -> Iterator[Commands]:
        """Records work, does it and forgets it."""
        with self.recording() as commands:
            yield commands
            commands.barrier()
        try:
            self.run([commands])
        finally:
            self.free(commands)

    def free(self, commands: Commands) -> None:
        if self._context.is_usable:
            self._api.vkFreeCommandBuffers(self._device, self._pool, 1, vk.Handle(commands.handle))

    def check_alive(self) -> None:
        self._context.check_process()
        if self.failure:
            raise DeviceError(str(self.failure))

    def run(self, submissions: Iterable[Commands | Pause]) -> None:
        """However this ends, the device no longer uses the commands or their memory."""
        try:
            for item in submissions:
                if isinstance(item, Pause):
                    self.wait(self._signal.value - item.ahead)
                    item.act()
                else:
                    self.submit(item)
            self.wait(self._signal.value)
        except BaseException:
            self._context.wait_until_idle()
            raise

    def submit(self, commands: Commands) -> int:
        """Gives the number to wait for."""
        self._work.commandBuffer = commands.handle
        self._signal.value += 1
        try:
            self._api.vkQueueSubmit2(self._handle, 1, self._submission, 0)
        except DeviceError as error:
            self.failure = DeviceError(str(error))
            raise
        return self._signal.value

    def wait(self, submission: int) -> None:
        self._awaited.value = submission
        wait, started, waited = self._api.vkWaitSemaphores, time.monotonic(), 0.0
        try:
            while wait(self._device, self._wait, 0 if waited < self._spin_seconds else NAP_NANOSECONDS) == vk.TIMEOUT:
                if (waited := time.monotonic() - started) > PATIENCE_SECONDS:
                    self._context.is_stuck = True
                    raise DeviceError(
                        f"{self._context.adapter.name} has not answered for {PATIENCE_SECONDS} seconds. "
                        "Start the program again; if that keeps happening, update the driver or use --target cpu."
                    )
        except DeviceError as error:
            self.failure = DeviceError(str(error))
            raise

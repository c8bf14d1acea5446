"""An open CUDA device."""

from collections.abc import Iterable

from vyrec.errors import DeviceError
from vyrec.runtime.cuda.adapter import CudaAdapter
from vyrec.runtime.cuda.functions import Functions
from vyrec.runtime.cuda.memory import CudaPinner, GlobalBuffer, PinnedBuffer
from vyrec.runtime.cuda.objects import Objects
from vyrec.runtime.cuda.queue import CudaQueue
from vyrec.runtime.cuda.timer import CudaTimer
from vyrec.runtime.gpu.context import Context
from vyrec.runtime.gpu.pinned import PinnedArrays
from vyrec.targets.cuda import CudaGpu


class CudaContext(Context):
    queue: CudaQueue
    kernels: Functions

    def __init__(self, adapter: CudaAdapter, gpu: CudaGpu) -> None:
        super().__init__(adapter, "CUDA", adapter.api.process)
        self._objects = Objects(adapter, lambda: self.is_usable)
        self.kernels = Functions(self._objects, gpu)
        self.queue = CudaQueue(self._objects, self.kernels)
        self._objects.on_loss = lambda message: setattr(self.queue, "failure", DeviceError(message))
        self.pinned = PinnedArrays(CudaPinner(self._objects))

    def device_buffer(self, name: str, size: int) -> GlobalBuffer:
        return GlobalBuffer(self._objects, name, size)

    def host_buffer(self, name: str, size: int) -> PinnedBuffer:
        return PinnedBuffer(self._objects, name, size)

    def fit_one_launch(self, kernels: Iterable[str]) -> bool:
        return self.queue.kernels.tasks.keys() >= set(kernels)

    def timer(self, marks: int) -> CudaTimer:
        return CudaTimer(self._objects)

    def _destroy(self) -> None:
        self._objects.destroy()

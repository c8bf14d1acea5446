"""Has the driver compile PTX. It keeps what it makes of that in a cache of its own."""

from collections.abc import Sequence
from ctypes import addressof, c_int, c_void_p, create_string_buffer

from vyrec.errors import DeviceError
from vyrec.runtime.abi import entry_name
from vyrec.runtime.cuda import api as cu
from vyrec.runtime.cuda.objects import Objects
from vyrec.runtime.cuda.task_table import TaskKernel
from vyrec.runtime.gpu.kernels import Kernels
from vyrec.runtime.manifest import Launch
from vyrec.targets.cuda import HOPPER, CudaGpu


class Functions(Kernels):
    def __init__(self, objects: Objects, gpu: CudaGpu) -> None:
        super().__init__(objects.adapter.name)
        self._objects, self.lanes = objects, gpu.lanes
        self.can_overlap = gpu.sm >= HOPPER and objects.adapter.api.version >= cu.PROGRAMMATIC_GRAPH_VERSION
        self.persistent, self.tasks = "", dict[str, TaskKernel]()
        """The persistent kernel's name, and the kernels that it can run."""

    def _prepare(self, launches: Sequence[Launch]) -> list[str]:
        """What the persistent kernel can run is compiled alone only when a launch needs that."""
        launched = {launch.kernel for launch in launches}
        self.persistent, self.tasks = "", {}
        for name, kernel in self.specs.items():
            if self._objects.adapter.is_cooperative and not launched.isdisjoint(dict(kernel.runs)):
                self.persistent = name
                self.tasks = {
                    task: TaskKernel(number, slots, self.specs[task].early_inputs)
                    for number, (task, slots) in enumerate(kernel.runs)
                }
        alone = sorted(launched - self.tasks.keys())
        return [self.persistent, *alone] if self.tasks else alone

    def _compile(self, name: str) -> int:
        objects, log = self._objects, create_string_buffer(1024)
        options = (c_int * 2)(cu.ERROR_LOG, cu.ERROR_LOG_BYTES), (c_void_p * 2)(addressof(log), len(log))
        try:
            module = objects.create("cuModuleLoadDataEx", "cuModuleUnload", self._artifact.code_of(name), 2, *options)
        except DeviceError as error:
            said = log.value.decode(errors="replace").partition("\n")[0]
            raise DeviceError(f"{error} {said}".strip()) from None
        self._owned.callback(objects.release, module)
        with objects.adapter.current() as api:
            function: int = api.made_by("cuModuleGetFunction", module, entry_name(name).encode())
            api.call("cuFuncSetAttribute", function, cu.DYNAMIC_SHARED, self.specs[name].shared)
        return function

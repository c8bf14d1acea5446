"""Has the driver compile kernels. It keeps what it makes of their PTX in a cache of its own."""

from collections.abc import Iterable
from ctypes import addressof, c_int, c_void_p, create_string_buffer

from vyrec.errors import DeviceError
from vyrec.runtime.abi import entry_name
from vyrec.runtime.artifact import Artifact
from vyrec.runtime.cuda import api as cu
from vyrec.runtime.cuda.objects import Objects
from vyrec.runtime.cuda.task_table import TaskKernel
from vyrec.runtime.helper_threads import HelperThreads
from vyrec.runtime.machine import usable_cores
from vyrec.runtime.manifest import Entry, Kernel
from vyrec.targets.cuda import HOPPER, CudaGpu


class Functions:
    def __init__(self, objects: Objects, gpu: CudaGpu) -> None:
        self._objects, self._gpu, self.lanes = objects, gpu, gpu.lanes
        self._modules = list[int]()
        self.can_overlap = gpu.sm >= HOPPER and objects.adapter.api.version >= cu.PROGRAMMATIC_GRAPH_VERSION
        self.kernels, self.handles = dict[str, Kernel](), dict[str, int]()
        self.persistent, self.tasks = "", dict[str, TaskKernel]()
        """The persistent kernel's name, and the kernels that it can run."""

    def load(self, artifact: Artifact, programs: Iterable[Entry]) -> None:
        """What the persistent kernel can run is compiled alone only when a launch needs that."""
        self._artifact, self.kernels = artifact, artifact.manifest.kernels
        launched = {launch.kernel for entry in programs for launch in entry.launches if not launch.on_host}
        for name, kernel in self.kernels.items():
            if self._objects.adapter.is_cooperative and not launched.isdisjoint(dict(kernel.runs)):
                self.persistent = name
                self.tasks = {
                    task: TaskKernel(number, slots, self.kernels[task].early_inputs)
                    for number, (task, slots) in enumerate(kernel.runs)
                }
        alone = sorted(launched - self.tasks.keys())
        self.require([self.persistent, *alone] if self.tasks else alone)

    def others(self, artifact: Artifact, program: Entry) -> "Functions":
        """Those of another artifact, which borrow these where the code is the same."""
        others = Functions(self._objects, self._gpu)
        others.handles = {name: each for name, each in self.handles.items() if self._artifact.has_same(name, artifact)}
        others.load(artifact, [program])
        return others

    def free(self) -> None:
        while self._modules:
            self._objects.release(self._modules.pop())

    def require(self, names: Iterable[str]) -> None:
        if missing := [name for name in dict.fromkeys(names) if name not in self.handles]:
            with HelperThreads(usable_cores(), "vyrec-ptx") as threads:  # ctypes releases the GIL.
                self.handles |= zip(missing, threads.map(self._compile, missing), strict=True)

    def _compile(self, name: str) -> int:
        objects, kernel, log = self._objects, self.kernels[name], create_string_buffer(1024)
        text = self._artifact.code_of(name)
        options = (c_int * 2)(cu.ERROR_LOG, cu.ERROR_LOG_BYTES), (c_void_p * 2)(addressof(log), len(log))
        try:
            module = objects.create("cuModuleLoadDataEx", "cuModuleUnload", text, 2, *options)
            self._modules.append(module)
            with objects.adapter.current() as api:
                function = api.made_by("cuModuleGetFunction", module, entry_name(name).encode())
                api.call("cuFuncSetAttribute", function, cu.DYNAMIC_SHARED, kernel.shared)
        except DeviceError as error:
            said = log.value.decode(errors="replace").partition("\n")[0]
            raise DeviceError(f"{objects.adapter.name} cannot compile {name}. {error} {said}".strip()) from None
        return function

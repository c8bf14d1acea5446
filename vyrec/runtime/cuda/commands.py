"""Calls on a stream. Those that are submitted again become a CUDA graph."""

from collections.abc import Sequence
from contextlib import ExitStack, nullcontext, suppress
from ctypes import byref, c_void_p, pointer
from itertools import chain, groupby
from operator import attrgetter

import numpy as np

from vyrec.runtime.abi import COUNTER_BYTES
from vyrec.runtime.cuda import api as cu
from vyrec.runtime.cuda.branches import Branches, Command
from vyrec.runtime.cuda.functions import Functions
from vyrec.runtime.cuda.memory import GlobalBuffer
from vyrec.runtime.cuda.objects import Objects
from vyrec.runtime.cuda.task_table import task_table
from vyrec.runtime.gpu.memory import OutOfMemory, Place
from vyrec.runtime.gpu.plan import Binding, Call
from vyrec.runtime.steady_time import one_off


class CudaCommands:
    def __init__(self, objects: Objects, functions: Functions, branches: Branches) -> None:
        self._objects, self._functions, self._branches, self._stream = objects, functions, branches, objects.stream
        self._arrays, self._phases = list[np.ndarray](), list[list[Command]]()
        """Where there are several commands in one, they are launches that may run at once."""
        self._owned, self._graph, self._wants_graph = ExitStack(), 0, False
        self._needs_graph = False

    def free(self) -> None:
        self._owned.close()

    def barrier(self) -> None:
        """A stream keeps its order."""

    def copy(self, source: Place, destination: Place, size: int) -> None:
        if size:
            self._phases.append([("cuMemcpyAsync", destination.address, source.address, size, self._stream)])

    def record_event(self, event: int) -> None:
        """Outside a graph, it would also time the host's calls."""
        self._wants_graph = self._needs_graph = True
        self._phases.append([("cuEventRecordWithFlags", event, self._stream, cu.RECORD_EXTERNAL)])

    def fit_one_launch(self, calls: Sequence[Call]) -> bool:
        return all(call.kernel in self._functions.tasks for call in calls)

    def launch(self, binding: Binding, calls: Sequence[Call]) -> None:
        if calls and self.fit_one_launch(calls):
            self.launch_persistent(binding, calls)
        else:
            self.launch_each(binding, calls)

    def launch_each(self, binding: Binding, calls: Sequence[Call]) -> None:
        functions, pointers, follows = self._functions, self._pointers_to(binding.words), False
        functions.require(call.kernel for call in calls)
        for phase in (list(group) for _, group in groupby(calls, attrgetter("phase"))):
            overlaps = functions.can_overlap and all(functions.specs[call.kernel].awaits_inputs for call in phase)
            attribute = cu.PROGRAMMATIC if overlaps and follows else None
            launches = ((call.kernel, binding.tasks[call.expression], pointers + 8 * call.first_word) for call in phase)
            self._phases.append([self._launch(*launch, attribute) for launch in launches])
            follows = overlaps

    def launch_persistent(self, binding: Binding, calls: Sequence[Call], times: int = 0) -> None:
        """`times` is the address at which it is to note them, if any."""
        workgroups = self._objects.adapter.processors
        table, queues = task_table(binding, calls, self._functions.tasks, workgroups)
        counted = len(calls) * COUNTER_BYTES
        buffer = GlobalBuffer(self._objects, "The table of dispatches", counted + table.nbytes + queues.nbytes)
        self._owned.callback(buffer.free)
        counters, rows = buffer.start.address, buffer.start.address + counted
        self._arrays.append(content := np.concatenate([table.view(np.int32), queues], axis=None))
        with self._objects.adapter.current() as api:
            api.call("cuMemcpyAsync", rows, content.ctypes.data, content.nbytes, self._stream)
        self._phases.append([("cuMemsetD8Async", counters, 0, counted, self._stream)])
        addresses = rows, rows + table.nbytes, counters, times
        words = np.array([*addresses, queues[0].nbytes, workgroups, times != 0], np.uint64)
        launch = self._launch(self._functions.persistent, workgroups, self._pointers_to(words), cu.COOPERATIVE)
        self._phases.append([launch])

    def submit(self, api: cu.Api) -> None:
        """Making a graph takes longer than making its calls once. Without memory for one, they still work."""
        if self._wants_graph and not self._graph:
            with nullcontext() if self._needs_graph else suppress(OutOfMemory):
                self._graph = self._capture(api)
        self._wants_graph = True
        for command in [("cuGraphLaunch", self._graph, self._stream)] if self._graph else chain(*self._phases):
            api.call(*command)

    @one_off()
    def _capture(self, api: cu.Api) -> int:
        graph = c_void_p()
        api.call("cuStreamBeginCapture_v2", self._stream, cu.RELAXED_CAPTURE)
        try:
            try:
                for phase in self._phases:
                    if len(phase) > 1:
                        self._branches.capture(api, phase)
                    else:
                        api.call(*phase[0])
            finally:
                api.call("cuStreamEndCapture", self._stream, byref(graph))
            executable = self._objects.create("cuGraphInstantiateWithFlags", "cuGraphExecDestroy", graph, 0)
        finally:
            if graph:
                api.call("cuGraphDestroy", graph)
        self._owned.callback(self._objects.release, executable)
        return executable

    def _pointers_to(self, words: np.ndarray) -> int:
        """The address of an array of them, which is how a launch takes its arguments."""
        pointers = np.arange(len(words), dtype=np.uint64) * 8 + words.ctypes.data
        self._arrays += words, pointers
        return pointers.ctypes.data

    def _launch(self, name: str, workgroups: int, arguments: int, attribute: int | None) -> Command:
        functions, kernel = self._functions, self._functions.specs[name]
        threads = functions.lanes * kernel.subgroups
        config = cu.LaunchConfig((workgroups, 1, 1), (threads, 1, 1), kernel.shared, self._stream)
        if attribute:
            config.attributes, config.attribute_count = pointer(cu.LaunchAttribute(id=attribute, value=1)), 1
        return "cuLaunchKernelEx", config, functions.handles[name], arguments, None

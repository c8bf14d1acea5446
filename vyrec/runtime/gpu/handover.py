"""Makes a small step with host calls one launch and one native call, which meet in a mailbox in pinned memory."""

from collections.abc import Sequence
from itertools import count, groupby, zip_longest
from operator import attrgetter

import numpy as np

from vyrec.runtime import abi
from vyrec.runtime.cpu.memory import address_of
from vyrec.runtime.gpu.context import Context
from vyrec.runtime.gpu.host_calls import HostCall, Locate, Sizes, Transfer
from vyrec.runtime.gpu.plan import Binding, Call
from vyrec.runtime.manifest import Kernel, Operand
from vyrec.runtime.size_expressions import evaluate

MAILBOX = Operand("arguments", -1, 0)
"""All transfers count as its writers, which keeps them in order."""


class Mailbox:
    def __init__(self, context: Context, kernels: dict[str, Kernel]) -> None:
        self.buffer, self.kernels = context.host_buffer("The mailbox", abi.MAILBOX_BYTES), kernels
        self._fields = self.buffer.bytes.view(np.int64)

    def empty(self) -> None:
        self._fields[:] = 0

    def cancel(self) -> None:
        self._fields[abi.ANSWERED // abi.WORD] = abi.EVERY_CALL

    @property
    def gave_up(self) -> bool:
        """Whether the GPU has gone on without an answer, so that the step's results are worthless."""
        return bool(self._fields[abi.GAVE_UP // abi.WORD])


class Handover:
    """The two sides of one recording's calls."""

    def __init__(self, mailbox: Mailbox, host_calls: Sequence[HostCall], sizes: Sizes) -> None:
        self.mailbox, self._host_calls, self._sizes = mailbox, host_calls, sizes
        self._slots = [call.program.slots_for(*call.arguments(sizes)) for call in host_calls]
        numbers = (call.program.entry.number for call in host_calls)
        self._table = np.array([*zip(numbers, map(address_of, self._slots), strict=True)], np.int64)
        self._has_begun = False

    def begin(self) -> None:
        self.mailbox.empty()
        self._has_begun = False

    def serve(self) -> bool:
        """Whether all calls are answered by now."""
        is_first, self._has_begun = not self._has_begun, True
        host, mailbox = self._host_calls[0].program, self.mailbox.buffer.start.address
        return host.serve(self._table, mailbox, begins_step=is_first) == len(self._table)

    def joined_to(self, binding: Binding, locate: Locate) -> Binding:
        """With the transfers among its calls. An answer is awaited just before its use, so it holds up nothing."""
        rest, calls, phases = binding.calls, list[Call](), count()
        tasks, words = binding.tasks.copy(), binding.words.tolist()

        def go_on_until(phase: int | None) -> None:
            nonlocal rest
            end = next((n for n, call in enumerate(rest) if phase is not None and call.phase >= phase), len(rest))
            for _, own in groupby(rest[:end], attrgetter("phase")):
                number = next(phases)
                calls.extend(call._replace(phase=number) for call in own)
            rest = rest[end:]

        def add(kernel: str, host_call: HostCall, transfer: Transfer | None, counted: int) -> None:
            mailbox = self.mailbox.buffer.start
            size, ends = (transfer.buffer.size(self._sizes), transfer.ends(locate)) if transfer else (0, (mailbox,) * 2)
            own, operands = (
                [*(place.address for place in (*ends, mailbox)), size, counted],
                (transfer.operand,) if transfer else (),
            )
            reads, writes = (operands, (MAILBOX,)) if kernel == abi.SEND_KERNEL else ((), (*operands, MAILBOX))
            calls.append(
                Call(host_call.number, next(phases), kernel, len(tasks), 0, len(words), len(own), reads, writes, 0)
            )
            tasks.append(evaluate(self.mailbox.kernels[kernel].tasks, {"bytes": size}))
            words.extend(own)

        for before, (call, following) in enumerate(zip_longest(self._host_calls, self._host_calls[1:])):
            go_on_until(call.phase)
            *early, last = call.of_role("input") or [None]
            for transfer in early:
                add(abi.SEND_KERNEL, call, transfer, before)
            add(abi.SEND_KERNEL, call, last, before + 1)
            go_on_until(call.due(rest, following.phase if following else None))
            for transfer in call.of_role("output") or [None]:
                add(abi.RECEIVE_KERNEL, call, transfer, before + 1)
        go_on_until(None)
        return Binding(calls, tasks, np.array(words, np.uint64))


def can_hand_over(context: Context, binding: Binding, host_calls: Sequence[HostCall]) -> bool:
    """Transfers copy whole runs of 16 bytes, so none may be of a view."""
    kernels = (abi.SEND_KERNEL, abi.RECEIVE_KERNEL, *(call.kernel for call in binding.calls))
    are_whole = not any(transfer.operand.offset for call in host_calls for transfer in call.transfers)
    return bool(host_calls) and are_whole and host_calls[0].program.can_serve and context.fit_one_launch(kernels)

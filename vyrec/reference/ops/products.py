"""`nn.matmul`, in all its forms."""

import numpy as np

from vyrec.dialects import nn
from vyrec.reference.numbers import Array
from vyrec.reference.ops.arithmetic import linear
from vyrec.reference.ops.table import implements


@implements(nn.MatmulOp)
def matmul(
    x: Array, weight: Array, order: Array | None, runs: Array | None, experts: Array | None, precise: bool
) -> Array:
    if experts is not None:
        pairs = np.ndenumerate(np.minimum(experts, weight.shape[0] - 1))
        slots = (linear(x[t] if x.ndim == 2 else x[t, k], weight[e]) for (t, k), e in pairs)
        return np.reshape(list(slots), (*experts.shape, -1))
    if order is None or runs is None:
        return linear(x, weight) if x.ndim == 2 else (x.swapaxes(0, 1) @ np.asarray(weight).mT).swapaxes(0, 1)
    y = np.full((*order.shape, weight.shape[1]), np.nan)
    for expert, start, end in runs[runs[:, 1] < runs[:, 2]]:
        token, slot = np.divmod(order.ravel()[start:end], order.shape[1])
        y[token, slot] = linear(x[token] if x.ndim == 2 else x[token, slot], weight[expert])
    return y

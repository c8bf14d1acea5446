"""`nn.matmul`, in all its forms."""

from typing import Any

import numpy as np

from vyrec.dialects import nn
from vyrec.formats.catalogue import FORMATS
from vyrec.reference.meanings.arithmetic import linear, plus
from vyrec.reference.meanings.routing import route
from vyrec.reference.meanings.rows import rms_norm, swiglu
from vyrec.reference.meanings.streams import mix_streams
from vyrec.reference.meanings.table import means
from vyrec.reference.numbers import Array, round_result


@means(nn.MatmulOp)
def matmul(
    x: Array,
    weight: Array,
    bias: Array | None,
    gate: Array | None,
    gate_bias: Array | None,
    order: Array | None,
    runs: Array | None,
    residual: Array | None,
    scale: float,
    precise: bool,
    experts: Array | None,
    gain: Array | None,
    shares: Array | None,
    logits: Array | None,
    routing_bias: Array | None,
    prepare: str | None = None,
    eps: float | None = None,
    routing: tuple[Any, ...] = (),
    limit: float | None = None,
    streams: Array | None = None,
    mixing: Array | None = None,
) -> Array:
    if logits is not None:
        experts = route(logits, routing_bias, **nn.Rule(*routing)._asdict(), normalise=False, scale=1)["experts"]
    if prepare is not None:
        x = round_result(FORMATS[prepare], x if eps is None else rms_norm(x, gain, eps))

    def product(matrices: Array) -> Array:
        if experts is not None:
            slots = (linear(x[t] if x.ndim == 2 else x[t, k], matrices[e]) for (t, k), e in np.ndenumerate(experts))
            return np.reshape(list(slots), (*experts.shape, -1))
        if order is None or runs is None:
            return linear(x, matrices) if x.ndim == 2 else (x.swapaxes(0, 1) @ np.asarray(matrices).mT).swapaxes(0, 1)
        y = np.full((*order.shape, matrices.shape[1]), np.nan)
        for expert, start, end in runs[runs[:, 1] < runs[:, 2]]:
            token, slot = np.divmod(order.ravel()[start:end], order.shape[1])
            y[token, slot] = linear(x[token] if x.ndim == 2 else x[token, slot], matrices[expert])
        return y

    y = plus(product(weight), bias)
    if gate is not None:
        y = swiglu(plus(product(gate), gate_bias), y, limit)
    y = plus(scale * (y if shares is None else np.einsum("tko,tk->to", y, shares)), residual)
    return y if streams is None or mixing is None else mix_streams(streams, y, mixing)

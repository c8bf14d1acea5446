"""One function an op, which takes the op's operands and attributes by name.

No layer is written in terms of the ops that it decomposes into, so a wrong decomposition cannot hide here.
Importing a module enters its functions in `IMPLEMENTATIONS`.
"""

from vyrec.reference.ops import (
    attention,
    candidates,
    elementwise,
    engram,
    experts,
    kv_cache,
    latent,
    products,
    recurrent,
    rope,
    rows,
    sparse_layers,
    sparse_primitives,
    streams,
    views,
)
from vyrec.reference.ops.table import IMPLEMENTATIONS

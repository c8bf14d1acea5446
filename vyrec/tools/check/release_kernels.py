"""The domains of a tiled kernel's buffers, in text from before kernels had a `summary`.

Such text holds no ops, but vyrec named each buffer after an operand of one of its own.
"""

from collections.abc import Mapping

from vyrec.dialects import nn


def domains_by_name(shapes: Mapping[str, nn.Shape]) -> dict[str, nn.Domain]:
    def first(*names: str) -> nn.Shape:
        return next((shapes[name] for name in names if name in shapes), ())

    ratio, ranks = (*first("offsets"), 1)[0], first("result" if shapes.keys() >= {"weights", "keys"} else "ranks")
    known: dict[str, nn.Domain] = {
        "positions": nn.Positions(ratio, below=ranks[-1] if ranks else 0),
        "pages": nn.BlockTable(*first("cache", "keys", "values", "rope_keys", "rows")[:1]),
        "places": nn.SlotIndex(),
        "slots": nn.SlotMapping(*first("recent", "gates", "cache")[:3:2]),
        "chosen": nn.TopKRows(),
        "softmax": nn.Positive(),
    }
    for name, indexed in (("tokens", first("table")), ("rows", first("x")), ("experts", first("weight", "runs"))):
        if indexed:
            known[name] = nn.Index(indexed[0], distinct=name == "experts")
    if len(pairs := first("order")) == 2 and (runs := first("runs")):
        known |= {"order": nn.SortedPairs(runs[0]), "runs": nn.ExpertOffsets(*pairs)}
    return {name: known.get(name, nn.Normal()) for name in shapes}

"""Migrates the manifests of older artifact formats."""

from typing import Any

Json = dict[str, Any]


def upgraded(manifest: Json, version: int) -> Json:
    """In today's format. The fields that an older one lacks have defaults."""
    if version > 3:
        return manifest
    programs = {
        name: renamed(entry) | {"dispatches": list(map(with_one_cost, entry["dispatches"]))}
        for name, entry in manifest["programs"].items()
    }
    host = manifest.get("host")
    return manifest | {"programs": programs, "host": host and upgraded(host, version)}


def renamed(entry: Json) -> Json:
    return {"sliding_caches" if key == "trails" else key: value for key, value in entry.items()}


def with_one_cost(dispatch: Json) -> Json:
    """Formats 1 to 3 list a token's totals beside a dispatch's cost, and the earliest artifacts list only those."""
    fields = dict(dispatch)
    size, parameters, operations = (fields.pop(key) for key in ("weight_bytes", "parameters", "operations"))
    reads = [[*read, False, 0] for read in fields.pop("cache_reads", ())]
    cost = fields.get("cost") or [[[]], "tokens", 0, operations, "f32", [[size, 1.0]], reads]
    return fields | {"cost": [*cost, parameters]}

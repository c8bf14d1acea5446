"""Migrates the manifests of older artifact formats."""

from typing import Any

Json = dict[str, Any]


def upgraded(manifest: Json, version: int) -> Json:
    """In today's format. The fields that an older one lacks have defaults."""
    for last, migrate in ((3, from_format_3), (4, from_format_4)):
        manifest = migrate(manifest) if version <= last else manifest
    return manifest | {"host": upgraded(host, version)} if (host := manifest.get("host")) else manifest


def from_format_3(manifest: Json) -> Json:
    programs = {
        name: renamed(entry) | {"dispatches": list(map(with_one_cost, entry["dispatches"]))}
        for name, entry in manifest["programs"].items()
    }
    return manifest | {"programs": programs}


def from_format_4(manifest: Json) -> Json:
    """Its persistent kernel reads another table, so its dispatches run as a CUDA graph."""
    programs = {
        name: entry | {"launches": [without(launch, "is_awaited") for launch in entry.get("launches", ())]}
        for name, entry in manifest["programs"].items()
    }
    kernels = {name: without(kernel, "runs") for name, kernel in manifest.get("kernels", {}).items()}
    return manifest | {"programs": programs, "kernels": kernels}


def without(record: Json, field: str) -> Json:
    return {key: value for key, value in record.items() if key != field}


def renamed(entry: Json) -> Json:
    return {"sliding_caches" if key == "trails" else key: value for key, value in entry.items()}


def with_one_cost(dispatch: Json) -> Json:
    """Formats 1 to 3 list a token's totals beside a dispatch's cost, and the earliest artifacts list only those."""
    fields = dict(dispatch)
    size, parameters, operations = (fields.pop(key) for key in ("weight_bytes", "parameters", "operations"))
    reads = [[*read, False, 0] for read in fields.pop("cache_reads", ())]
    cost = fields.get("cost") or [[[]], "tokens", 0, operations, "f32", [[size, 1.0]], reads]
    return fields | {"cost": [*cost, parameters]}

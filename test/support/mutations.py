"""Seeded damage to files. VYREC_MUTATIONS sets the cases for each file."""

import json
import os
import random
from contextlib import contextmanager
from pathlib import Path
from resource import RLIMIT_AS, getrlimit, setrlimit

import vyrec
from vyrec.driver.digests import digest_config
from vyrec.driver.options import Options
from vyrec.driver.sources.kinds import CheckpointSource, SizesSource
from vyrec.driver.sources.opening import open_source
from vyrec.models import Ds4FlashConfig, build_model

CASES = int(os.environ.get("VYREC_MUTATIONS", 40))
SPARE_MEMORY = 512 << 20
NUMBERS = [0, 1, 2, 3, 8, 9, 32, 255, 2**16, 2**31 - 1, 2**32 - 1, 2**40, 2**63, 2**64 - 1]
VALUES = [*NUMBERS, -1, 10**400, 0.5, 1e-320, 1e300, True, "", "é", "a\0", "~", "~no/a", "..", "x" * 300, "{}"]
VALUES += [[], [[]], [0], ["a"], [-1, 2**64], {}]
JSON_VALUES = [*VALUES, None, float("nan"), float("inf"), "\ud800", {"a": {}}]


def mutated_bytes(rng, data, end=None):
    """Only the bytes before `end` are chosen."""
    data, at = bytearray(data), rng.randrange(end or len(data))
    match rng.randrange(6):
        case 0:
            del data[at:]
        case 1:
            del data[at : at + rng.randint(1, 16)]
        case 2:
            data[at:at] = data[at : at + rng.randint(1, 64)]
        case 3:
            data[at] ^= 1 << rng.randrange(8)
        case _:
            size = rng.choice([4, 8])
            data[at : at + size] = rng.choice(NUMBERS).to_bytes(8, "little")[:size]
    return bytes(data)


def mutated_value(rng, value):
    """With one entry, at any depth, dropped or replaced."""
    if not value or not isinstance(value, dict | list):
        return rng.choice(JSON_VALUES)
    value, place = value.copy(), rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if (luck := rng.random()) < 0.1:
        del value[place]
    else:
        value[place] = rng.choice(JSON_VALUES) if luck < 0.3 else mutated_value(rng, value[place])
    return value


def mutated_json(rng, data):
    return mutated_bytes(rng, data) if rng.random() < 0.3 else json.dumps(mutated_value(rng, json.loads(data))).encode()


def mutated_safetensors(rng, data):
    end = 8 + int.from_bytes(data[:8], "little")
    if rng.random() < 0.2:
        return mutated_bytes(rng, data, rng.choice([8, end]))
    header = mutated_json(rng, data[8:end])
    return len(header).to_bytes(8, "little") + header + data[end:]


def read(path):
    """All that comes before the compiler's passes."""
    source, _ = open_source(path, Options(), download=False)
    if isinstance(source, SizesSource):
        Ds4FlashConfig(**source.sizes).decoder()
    if isinstance(source, CheckpointSource):
        digest_config(source.checkpoint)
        build_model(source.checkpoint).programs[0].verify()


@contextmanager
def capped_memory():
    limits, used = (
        getrlimit(RLIMIT_AS),
        int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGESIZE"),
    )
    setrlimit(RLIMIT_AS, (used + SPARE_MEMORY, limits[1]))
    try:
        yield
    finally:
        setrlimit(RLIMIT_AS, limits)


def survives(source, file, mutate, read=read):
    original, refused = file.read_bytes(), 0
    read(source)
    for seed in range(CASES):
        file.write_bytes(mutate(random.Random(seed), original))
        refused += is_refused(lambda: read(source), seed)
    assert refused > CASES // 10


def is_refused(read, seed):
    try:
        with capped_memory():
            read()
    except vyrec.Error:
        return True
    except Exception as error:
        error.add_note(f"with seed {seed}")
        raise
    return False

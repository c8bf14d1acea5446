"""Reads what the config of an INT4, INT8 or NVFP4 checkpoint says of its matrices."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from pydantic_core import SchemaError

from vyrec.formats.catalogue import E2M1
from vyrec.formats.encoding import Format
from vyrec.formats.grouped import INT4, INT8, NVFP4_GROUP
from vyrec.formats.packings import PACKINGS
from vyrec.formats.patterns import matcher

INTEGERS = {4: INT4, 8: INT8}
NVFP4_NAMES = ("NVFP4", "W4A16_NVFP4")
WRAPPED = ("model.", "model.language_model.", "language_model.model.")
"""How a config may spell the start of a module's name."""
MOST_KINDS, MOST_PATTERNS = 64, 4096


class Unreadable(Exception):
    """A quantisation that vyrec cannot read: what sets it apart, and the key that says so."""

    def __init__(self, detail: str, key: str) -> None:
        self.detail, self.key = detail, key


class Kind(NamedTuple):
    """How a module is quantised. A `group` of 0 is a whole row."""

    packing: str
    quants: Format
    group: int
    has_zeros: bool = False
    act_order: bool = False

    def __str__(self) -> str:
        bits = "NVFP4" if self.quants is E2M1 else self.quants.name.upper()
        return f"{PACKINGS[self.packing].title} {bits} " + (f"in groups of {self.group}" if self.group else "by rows")


@dataclass
class Scheme:
    """The kind of each module. Where there are weights, their shapes choose among the `kinds` instead."""

    named: dict[str, Kind | None] = field(default_factory=dict)
    """A module's name covers those inside it."""
    patterns: list[tuple[str, str, Kind | None]] = field(default_factory=list)
    """Each with the key that gives it. The first that matches a whole name counts."""
    usual: Kind | None = None

    @cached_property
    def kinds(self) -> list[Kind]:
        stated = (self.usual, *self.named.values(), *(kind for *_, kind in self.patterns))
        return list(dict.fromkeys(filter(None, stated)))

    @cached_property
    def matchers(self) -> list[tuple[Callable[[str], bool], Kind | None]]:
        found = []
        for pattern, key, kind in self.patterns:
            try:
                found.append((matcher(pattern), kind))
            except SchemaError:
                raise Unreadable(f"with the pattern {pattern!r:.60}", key) from None
        return found

    def kind_of(self, module: str) -> Kind | None:
        names = [start + module.removeprefix(WRAPPED[0]) for start in WRAPPED] + [module]
        own = (name.rsplit(".", depth)[0] for depth in range(module.count(".") + 1) for name in names)
        named = (self.named[name] for name in own if name in self.named)
        matched = (kind for matches, kind in self.matchers if any(map(matches, names)))
        return next(named, next(matched, self.usual))


def scheme_of(settings: Any) -> Scheme | None:
    """Of a `quantization_config`, if it states one of these quantisations. Raises `Unreadable` for other variants."""
    method = settings.get("quant_method") if isinstance(settings, Mapping) else None
    if not isinstance(method, str) or (reader := READERS.get(method.lower())) is None:
        return None
    if (scheme := reader(settings)) and (len(scheme.kinds) > MOST_KINDS or len(scheme.patterns) > MOST_PATTERNS):
        raise Unreadable(f"with over {MOST_KINDS} kinds of groups, or {MOST_PATTERNS:,} patterns", "quant_method")
    return scheme


def given(settings: Mapping[str, Any], *keys: str, default: Any = None) -> tuple[str, Any]:
    """The first of some spellings of a key that has a value."""
    return next(((key, settings[key]) for key in keys if settings.get(key) is not None), (keys[0], default))


def choice(settings: Mapping[str, Any], *keys: str, allowed: tuple[Any, ...], shown: str = "{}") -> Any:
    """The default is the first that is allowed."""
    key, value = given(settings, *keys, default=allowed[0])
    plain = value.lower() if isinstance(value, str) else value
    if not any(plain == each and type(plain) is type(each) for each in allowed):
        raise Unreadable(shown.format(str(value)[:30]), key)
    return plain


def flag(settings: Mapping[str, Any], key: str, default: bool) -> bool:
    return choice(settings, key, allowed=(default, not default), shown=f"with {key} {{}}")


def group_size(settings: Mapping[str, Any], *keys: str, default: int | None = None) -> int:
    key, size = given(settings, *keys, default=default)
    if type(size) is not int or not (size == -1 or 0 < size < 2**31):
        raise Unreadable(f"in groups of {size!r:.30}", key)
    return max(size, 0)


def texts(settings: Mapping[str, Any], *keys: str) -> list[str]:
    key, found = given(settings, *keys, default=[])
    if not isinstance(found, list) or not all(isinstance(text, str) for text in found):
        raise Unreadable(f"with a {key} that is no list of names", key)
    return found


def entries(settings: Mapping[str, Any], key: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    found = settings.get(key) or {}
    if not isinstance(found, Mapping) or not all(isinstance(entry, Mapping) for entry in found.values()):
        raise Unreadable(f"with a malformed {key}", key)
    return iter(found.items())


def literally(text: str) -> str:
    """As a pattern in which only `*` is special."""
    return ".*".join(re.sub(r"([\\.+?()|\[\]{}^$])", r"\\\1", part) for part in text.split("*"))


def spared(settings: Mapping[str, Any], *keys: str) -> list[tuple[str, str, Kind | None]]:
    return [(f".*{literally(text)}.*", keys[0], None) for text in texts(settings, *keys)]


def awq(settings: Mapping[str, Any]) -> Scheme:
    choice(settings, "bits", "w_bit", allowed=(4,), shown="{} bits")
    for key in ("version", "format", "checkpoint_format"):
        choice(settings, key, allowed=("gemm",))
    choice(settings, "zero_point", allowed=(True,), shown="without zero points")
    kind = Kind("awq", INT4, group_size(settings, "group_size", "q_group_size", default=128), has_zeros=True)
    return Scheme(patterns=spared(settings, "modules_to_not_convert"), usual=kind)


def gptq(settings: Mapping[str, Any]) -> Scheme:
    choice(settings, "is_marlin_format", allowed=(False,), shown="marlin")
    choice(settings, "pack_dtype", allowed=("int32",), shown="packed in {}")
    choice(settings, "rotation", allowed=(None,), shown="with the rotation {}")
    packing = choice(settings, "checkpoint_format", "format", allowed=("gptq", "gptq_v2"))

    def kind_in(own: Mapping[str, Any]) -> Kind:
        quants = INTEGERS[choice(own, "bits", allowed=(4, 8), shown="{} bits")]
        act_order = flag(own, "desc_act", False) and not flag(own, "static_groups", False)
        # Zero points are stored even with `sym`, and the makers' code reads them.
        return Kind(packing, quants, group_size(own, "group_size", default=128), True, act_order)

    scheme = Scheme(usual=kind_in(settings))
    for pattern, changes in entries(settings, "dynamic"):
        kind = None if pattern.startswith("-:") else kind_in({**settings, **changes})
        scheme.patterns.append((f"(?:{re.sub('^[-+]:', '', pattern)}).*", "dynamic", kind))
    scheme.patterns += spared(settings, "modules_to_not_convert")
    return scheme


def compressed_kind(group: Mapping[str, Any], outer: Mapping[str, Any]) -> Kind:
    formats = ("pack-quantized", "nvfp4-pack-quantized")
    is_nvfp4 = choice(group if group.get("format") else outer, "format", allowed=formats) == formats[1]
    if not isinstance(weights := group.get("weights"), Mapping):
        raise Unreadable("with a group that has no weights", "config_groups")
    if is_nvfp4:
        choice(weights, "group_size", allowed=(NVFP4_GROUP,), shown="NVFP4 in groups of {}")
        return Kind("compressed-tensors", E2M1, NVFP4_GROUP)
    choice(weights, "type", allowed=("int",), shown="packed {}")
    quants = INTEGERS[choice(weights, "num_bits", allowed=(8, 4), shown="{} bits")]
    strategies = ("group", "channel") if weights.get("group_size") else ("channel", "group")
    is_grouped = choice(weights, "strategy", allowed=strategies, shown="with a scale for each {}") == "group"
    size, act_order = group_size(weights, "group_size") if is_grouped else 0, weights.get("actorder")
    is_symmetric = flag(weights, "symmetric", True)
    return Kind("compressed-tensors", quants, size, not is_symmetric, act_order in (True, "group", "dynamic"))


def compressed_tensors(settings: Mapping[str, Any]) -> Scheme:
    if settings.get("transform_config"):
        raise Unreadable("with transforms", "transform_config")
    if isinstance(sparsity := settings.get("sparsity_config"), Mapping):
        choice(sparsity, "format", allowed=("dense",))
    targets: list[tuple[str, str, Kind | None]] = [(text, "ignore", None) for text in texts(settings, "ignore")]
    if not (groups := [group for _, group in entries(settings, "config_groups")]):
        raise Unreadable("without config_groups", "quant_method")
    scheme = Scheme()
    for group in groups:
        kind = compressed_kind(group, settings)
        targets += [(text, "config_groups", kind) for text in texts(group, "targets") or ["Linear"]]
    for text, key, own in targets:
        if text.startswith("re:"):
            scheme.patterns.append((f"(?:{text[3:]}).*", key, own))
        elif text == "Linear":
            scheme.usual = scheme.usual or own
        else:
            scheme.named.setdefault(text, own)
    return scheme


def modelopt(settings: Mapping[str, Any]) -> Scheme | None:
    """Beside `quant_method: fp8`, the other matrices have FP8's block scales."""
    kind, beside_fp8 = Kind("modelopt", E2M1, NVFP4_GROUP), settings["quant_method"] == "fp8"

    def is_nvfp4(own: Mapping[str, Any], key: str = "quant_algo") -> bool:
        if (algorithm := own.get(key)) in NVFP4_NAMES:
            choice(own, "group_size", allowed=(NVFP4_GROUP,), shown="NVFP4 in groups of {}")
            return True
        if algorithm not in (None, "MIXED_PRECISION") and not (beside_fp8 and str(algorithm).startswith("FP8")):
            raise Unreadable(str(algorithm)[:30], key)
        return False

    scheme = Scheme(usual=kind if is_nvfp4(settings) else None)
    for text in texts(settings, "exclude_modules", "ignore"):
        if "*" in text or text.count(".") < 3:
            scheme.patterns.append((rf"(.*\.)?{literally(text)}(\..*)?", "exclude_modules", None))
        else:
            scheme.named[text] = None
    for name, own in entries(settings, "quantized_layers"):
        if is_nvfp4(own):  # Experts are listed one by one, or all at once.
            scheme.named[re.sub(r"(?<=\.experts)\.\d+\..*", "", name)] = kind
    if is_nvfp4(settings, "moe_quant_algo"):
        scheme.patterns.append((r".*\.experts\..*", "moe_quant_algo", kind))
    return scheme if scheme.kinds else None


READERS: dict[str, Callable[[Mapping[str, Any]], Scheme | None]] = {
    "awq": awq,
    "gptq": gptq,
    "compressed-tensors": compressed_tensors,
    "modelopt": modelopt,
    "fp8": modelopt,
}

"""Which parts of the package may import which."""

import ast
from functools import cache
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest
from support.tiny_runs import imports_xdsl

import vyrec

ROOT = Path(vyrec.__file__).parent
BELOW_THE_DRIVER = {
    "errors": set(),
    "registry": set(),
    "helper_threads": set(),
    "formats": set(),
    "targets": set(),
    "dialects": {"formats"},
    "models": {"dialects", "formats"},
    "reference": {"dialects", "formats"},
    "kernels": {"dialects", "formats"},
    "passes": {"dialects", "formats", "kernels", "targets"},
    "backends": {"dialects", "formats", "kernels", "targets", "passes", "helper_threads"},
    "runtime": {"formats", "targets", "helper_threads"},
    "text": {"formats"},
    "speculation": {"formats", "runtime"},
    "engine": {"runtime", "speculation", "text"},
}
MAY_IMPORT = BELOW_THE_DRIVER | {
    "driver": set(BELOW_THE_DRIVER),
    "tools": {"driver", *BELOW_THE_DRIVER},
    "server": {"driver", "engine", "runtime", "text"},
    "cli": {"driver", "tools", "server", *BELOW_THE_DRIVER},
}
"""Besides itself, `errors` and `registry`."""
WITHOUT_XDSL = ("errors", "formats", "targets", "runtime", "text", "speculation", "engine", "server")
PARTS = sorted({path.relative_to(ROOT).parts[0].removesuffix(".py") for path in ROOT.rglob("*.py")})
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}
SHARED_WITH_THE_RUNTIME = {("backends", "vyrec.runtime.abi"), ("backends", "vyrec.runtime.hazards")}
"""Generated code and its caller read the same numbers, and find the same dependencies."""
NAMES_FOR_ADAPTERS = ("vyrec.passes.nn.merge_lora.names", "vyrec.models.families")
"""Only the families know which tensor of a checkpoint is which parameter of an adapter."""


@cache
def import_statements(path):
    return [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Import | ast.ImportFrom)]


def imports_of(part):
    """Each file with each dotted name that it imports, inside functions too."""
    for path in [*ROOT.glob(f"{part}.py"), *ROOT.glob(f"{part}/**/*.py")]:
        file = path.relative_to(ROOT.parent)
        for node in import_statements(path):
            if isinstance(node, ast.Import):
                yield from ((file, alias.name.split(".")) for alias in node.names)
            else:
                module = resolve_name("." * node.level + (node.module or ""), ".".join(file.parent.parts))
                yield from ((file, [*module.split("."), alias.name]) for alias in node.names)


def module_imports(part):
    """Each module with each of vyrec's that it imports, for type checking too."""
    names = {path.relative_to(ROOT.parent): name for name, path in MODULES.items()}
    for file, words in imports_of(part):
        imported = next((name for name in map(".".join, (words, words[:-1])) if name in MODULES), None)
        if imported:
            yield names[file], imported


@pytest.mark.parametrize("part", [part for part in PARTS if not part.startswith("__")])
def test_imports_point_down(part):
    allowed = {part, "errors", "registry", *MAY_IMPORT[part]}
    forbidden = {("vyrec", other) for other in PARTS if other not in allowed}
    found = [(own, other) for own, other in module_imports(part) if tuple(other.split(".")[:2]) in forbidden]
    found = [each for each in found if each != NAMES_FOR_ADAPTERS]
    assert [(own, other) for own, other in found if (part, other) not in SHARED_WITH_THE_RUNTIME] == []


def test_no_modules_import_each_other_in_a_circle():
    graph = TopologicalSorter()
    for part in PARTS:
        for own, other in module_imports(part):
            graph.add(own, other)
    assert set(graph.static_order()) <= MODULES.keys()  # A CycleError names the circle.


@pytest.mark.parametrize("part", BELOW_THE_DRIVER)
def test_nothing_reaches_the_driver_through_the_public_names(part):
    ours = [(file, name) for file, name in imports_of(part) if name[0] == "vyrec"]
    assert [file for file, name in ours if len(name) == 1 or name[1] not in PARTS] == []


@pytest.mark.parametrize("part", WITHOUT_XDSL)
def test_running_needs_no_xdsl(part):
    assert [file for file, name in imports_of(part) if name[0] == "xdsl"] == []


def test_importing_vyrec_leaves_the_compiler_alone():
    assert not imports_xdsl("vyrec.load")

"""Draws a module's graphs before and after fusion, in Graphviz's language."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from itertools import count

from xdsl.dialects.builtin import ModuleOp

from vyrec.dialects import exec, nn
from vyrec.driver.compiler import build_module
from vyrec.driver.compiler.toolchain import Toolchain
from vyrec.driver.options import Options
from vyrec.driver.placement.residency import show_layers
from vyrec.driver.sources.kinds import Compilable
from vyrec.passes.instruments import Instruments
from vyrec.passes.nn.absorb_mla import AbsorbMla
from vyrec.runtime.garbage import without_collection
from vyrec.tools.draw.dataflow import Node, fold, nodes_of_dispatches, nodes_of_graph, token_counts

Panel = dict[str, list[Node]]
"""Each program's nodes, by its name."""

STYLE = (
    'graph [fontname="Helvetica", labeljust=l, nodesep=0.2, ranksep=0.25, newrank=true]',
    'node [fontname="Helvetica", fontsize=10, shape=box, style="rounded,filled", height=0.3]',
    'edge [fontname="Helvetica", fontsize=10, arrowsize=0.6, color="#555555"]',
)
COLOURS = ("#dbe9f6", "#fde6c8", "#dcefd8", "#eadff2", "#f8dada", "#f4f1c9", "#d5efec", "#e6e6e6")
ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})


@dataclass
class UnfusedGraphs(Instruments):
    """Also notes the graphs when their layers have become primitives, and nothing has fused those yet."""

    panel: Panel = field(default_factory=dict)

    @contextmanager
    def watching(self, name: str, module: ModuleOp) -> Iterator[None]:
        with super().watching(name, module):
            yield
        if name == AbsorbMla.name and not self.panel:
            self.panel = {op.sym_name.data: nodes_of_graph(op) for op in module.ops if isinstance(op, nn.ProgramOp)}


@without_collection()
def draw_source(source: Compilable, options: Options, instruments: Instruments) -> str:
    """IR that is past fusion already has only the second half."""
    unfused = UnfusedGraphs(**{each.name: getattr(instruments, each.name) for each in fields(instruments) if each.init})
    toolchain = Toolchain(options, unfused)
    toolchain.lower(module := build_module(source, toolchain), "exec")
    panels = {"before fusion": unfused.panel} if unfused.panel else {}
    loaders = {op.loader.data for op in module.walk() if isinstance(op, exec.WeightOp) and op.loader}
    for program in module.ops:
        if isinstance(program, exec.ProgramOp) and program.sym_name.data not in loaders:
            for case, sizes in token_counts(program).items():
                title = ", ".join(filter(None, ("after fusion", case)))
                panels.setdefault(title, {})[program.sym_name.data] = nodes_of_dispatches(program, module, sizes)
    return Drawing().text(panels)


def quoted(*lines: str) -> str:
    """Names come from users' files, so nothing in them may act as DOT."""
    plain = ("".join(letter if letter.isprintable() else " " for letter in line) for line in lines)
    return '"' + "\\n".join(line.translate(ESCAPES) for line in plain) + '"'


def title_of(numbers: list[int]) -> str:
    """As `layers 0, 3-59 (58 times)`."""
    return show_layers(numbers) + f" ({len(numbers)} times)" * (len(numbers) > 1)


class Drawing:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.depth = 0
        self.numbers = count()
        self.colours: dict[str, str] = {}

    def text(self, panels: dict[str, Panel]) -> str:
        with self.block("digraph vyrec"):
            self.write(*STYLE)
            for title, panel in panels.items():
                with self.cluster(title, "fontsize=24", 'color="#333333"'):
                    for name, nodes in panel.items():
                        self.program(name, nodes)
        return "\n".join(self.lines) + "\n"

    def program(self, name: str, nodes: list[Node]) -> None:
        folding, ops = fold(nodes), sum(not node.is_argument for node in nodes)
        ids = {node: f"n{next(self.numbers)}" for node in nodes if folding.shown[node] is node}
        with self.cluster(f"@{name}: {ops:,} op{'s' * (ops != 1)}", "fontsize=16", 'color="#bbbbbb"'):
            self.write(*(self.node(ids[node], node) for node in ids if node.layer is None))
            for numbers in folding.groups:
                with self.cluster(title_of(numbers), "fontsize=14", 'bgcolor="#f7f7f7"'):
                    self.write(*(self.node(ids[node], node) for node in ids if node.layer == numbers[0]))
            for source, reader, repeats in folding.edges:
                style = ' [style=dashed, constraint=false, tooltip="to the next layer"]' * repeats
                self.write(f"{ids[source]} -> {ids[reader]}{style}")

    def node(self, id: str, node: Node) -> str:
        if node.is_argument:
            return f"{id} [label={quoted(*node.lines)}, shape=ellipse, fillcolor=white]"
        colour = self.colours.setdefault(node.part, COLOURS[len(self.colours) % len(COLOURS)])
        return f'{id} [label={quoted(*node.lines)}, tooltip={quoted(node.note or node.lines[0])}, fillcolor="{colour}"]'

    @contextmanager
    def cluster(self, title: str, *style: str) -> Iterator[None]:
        with self.block(f"subgraph cluster_{next(self.numbers)}"):
            self.write(f"graph [{', '.join((f'label={quoted(title)}', *style))}]")
            yield

    @contextmanager
    def block(self, opening: str) -> Iterator[None]:
        self.write(f"{opening} {{")
        self.depth += 1
        yield
        self.depth -= 1
        self.write("}")

    def write(self, *lines: str) -> None:
        self.lines += ("  " * self.depth + line for line in lines)

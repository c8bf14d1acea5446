"""docs/api.md: the classes and functions that plugins use."""

from collections.abc import Iterator
from dataclasses import dataclass, is_dataclass
from textwrap import fill
from types import ModuleType

from reference.markdown import page, table
from reference.source import Member, doc_of, members_in, members_of_class, statements_of
from vyrec.dialects import emitter, exec, functions, graph, locations, nn, syntax
from vyrec.dialects.nn import tensor
from vyrec.driver.plugins import registration
from vyrec.kernels import elementwise, language, matmul, rows
from vyrec.models import config, decoder, hub, rope, step, streams_step, tensor_names, validation, weights
from vyrec.passes import patterns
from vyrec.passes.nn import outputs
from vyrec.speculation import drafter

OPENING = """\
# API for plugins

`python tools/generate_reference.py` writes this page from signatures and docstrings. [Plugins](plugins.md),
[Kernels](kernels.md) and [Adding a model family](adding-a-family.md) show these names in use, and the
[reference](reference.md) has the ops.
"""


@dataclass(frozen=True)
class Names:
    """Functions and constants of a module. Without `only`, all that are public."""

    module: ModuleType
    only: str = ""
    imported_from: str = ""

    @property
    def title(self) -> str:
        return self.imported_from or self.module.__name__

    def members(self) -> list[Member]:
        found = {member.name: member for member in members_in(statements_of(self.module))}
        return [found[name] for name in self.only.split() or found if self.only or not found[name].is_field]

    def undocumented(self) -> list[str]:
        return [f"{self.title}.{member.name}" for member in self.members() if not member.doc]

    def describe(self) -> Iterator[str]:
        yield from (f"### `{self.title}`", listing(self.members()))


@dataclass(frozen=True)
class Class:
    """A class, with its public members: `only` those, or all but those that it is `without`."""

    kind: type
    only: str = ""
    without: str = ""
    inherits: bool = False
    imported_from: str = ""

    def members(self) -> list[Member]:
        bases = self.kind.__mro__ if self.inherits else [self.kind]
        own = [base for base in bases if base.__module__.startswith("vyrec.")]
        found: dict[str, Member] = {}
        for member in (member for base in own for member in members_of_class(base)):
            if member.doc or not self.overrides(member):
                found.setdefault(member.name, member)
        return [found[name] for name in self.only.split() or found if name not in self.without.split()]

    def overrides(self, member: Member) -> bool:
        """Whether a base class has it too, and so explains it."""
        return sum(member.name in vars(base) for base in self.kind.__mro__) > 1

    def undocumented(self) -> list[str]:
        """The class's own docstring may explain its fields."""
        bare = [member.name for member in self.members() if not member.doc and not member.is_field]
        return [self.kind.__name__] * (not doc_of(self.kind)) + [f"{self.kind.__name__}.{name}" for name in bare]

    def describe(self) -> Iterator[str]:
        yield f"### `{self.kind.__name__}`"
        yield f"In `{self.imported_from or self.kind.__module__}`. {doc_of(self.kind)}"
        # The fields of these are the arguments of a constructor or the keys of a config, so all of them are listed.
        is_record = is_dataclass(self.kind) and not issubclass(self.kind, syntax.Setting)
        is_record |= issubclass(self.kind, config.Config | rope.RopeParameters)
        yield listing([member for member in self.members() if member.doc or is_record])


class Roles:
    """The tensors' names in each kind of checkpoint."""

    def undocumented(self) -> list[str]:
        return []

    def describe(self) -> Iterator[str]:
        kinds = tensor_names.HUB, tensor_names.GGUF
        yield "### Roles"
        yield f"In `{tensor_names.__name__}`. {ROLES}"
        rows = [
            [f"`{role}`", *(", ".join(f"`{name}`" for name in names.get(role, ())) for names in kinds)]
            for role in tensor_names.HUB | tensor_names.GGUF
        ]
        yield table(["Role", "`HUB`", "`GGUF`"], rows)


def listing(members: list[Member]) -> str:
    def item(member: Member) -> str:
        doc = fill(member.doc, 120, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)
        return f"- `{member.signature}`" + f"\\\n{doc}" * bool(doc)

    return "\n".join(map(item, members))


def of_nn(*kinds: type, **options: str) -> list[Class]:
    return [Class(kind, imported_from="vyrec.dialects.nn", **options) for kind in kinds]


KERNELS = """\
A kernel is a function `(k, op, **refs)`. It gets a `Kernel`, the op, and by name a `Ref` for each result and for each
operand that is present. `f32` and `i1` are in `xdsl.dialects.builtin`, and `alu` is in `vyrec.dialects`.
"""
OPS = """\
An op is a subclass of `nn.NnOp` under xDSL's `@irdl_op_definition`. It has a `name`, operands made by
`operand_def(nn.Tensor)`, attributes made by `prop_def(Real)`, `traits = traits_def(...)`, and a method `verify_`.
A string attribute is a `StringAttr` of `xdsl.dialects.builtin`. Optional operands are made by `opt_operand_def`.
"""
DESCRIPTIONS = """\
These are the values in the dictionaries that `NnOp.accesses` and `NnOp.domains` give.
"""
MODELS = """\
A family is a subclass of `HubConfig` (`vyrec.models.hub`) or of `GgufConfig` (`vyrec.models.gguf`), and so of `Config`.
Its `decoder` describes the model in the records below, and its `step` builds the ops from that description.
"""
ROLES = """\
In a layer, names follow the prefix `layer` and its number. `{}` is an expert's number.
A family adds or renames roles as in `tensor_names = HUB | {"output_bias": ("self_attn.o_proj.bias",)}`."""
REGISTERING = (
    "register_pass register_op register_format register_family register_schedule register_space register_drafter"
)
RECORDS = "Decoder Layer Attention Gqa Mla WindowAttention Rope Indexer Compression FeedForward Mlp Moe Routing Streams"
KEY_TYPES = "Count CountOrZero HeadWidth Width Length Positive Fraction Theta only Absent Off On One ListOf"
CHECKS = "check_sizes verify_slots verify_rotation"

SECTIONS: dict[str, tuple[str, list[Class | Names | Roles]]] = {
    "Registering": ("", [Names(registration, REGISTERING, "vyrec")]),
    "Drafters": (
        "",
        [Class(drafter.Drafter), Class(drafter.DraftContext, without="add_outputs _unread"), Class(drafter.Draft)],
    ),
    "The kernel language": (
        KERNELS,
        [
            Class(
                language.Kernel,
                without="like unify insert insert_first emit pure constant binary compare inside repeat when index",
                inherits=True,
            ),
            Class(language.Ref, without="address quantise is_summed"),
            Class(emitter.Value),
            Class(emitter.Variable),
            Class(language.Columns),
            Class(language.Depth),
            Class(exec.Tiling, imported_from="vyrec.dialects.exec"),
            Names(language, "DEPTH At Size ceil_div"),
            Names(functions),
            Names(rows, "each_block normalised"),
            Names(elementwise, "on_every_block"),
            Names(matmul, "dense_tiles product"),
        ],
    ),
    "Defining ops": (
        OPS,
        [
            *of_nn(nn.NnOp, without=CHECKS),
            *of_nn(nn.ProductOp, without="verify_formats"),
            *of_nn(nn.Elementwise, nn.RowWise, nn.StoresAnyFormat, nn.SumsRows),
            *of_nn(nn.Tensor, only="of shape format stored_as"),
            Names(tensor, "tensor_of shape_of format_of", "vyrec.dialects.nn"),
            Class(syntax.Setting, without="accepts"),
            *(Class(kind) for kind in (syntax.Int, syntax.Real, syntax.Flag, syntax.Items)),
        ],
    ),
    "Describing ops": (
        DESCRIPTIONS,
        [each for base in (nn.Access, nn.Domain) for each in of_nn(base, *base.__subclasses__(), without="fraction")],
    ),
    "Building and rewriting IR": (
        "",
        [
            Class(syntax.Op, "of but named_operands settings require"),
            *of_nn(nn.MapOp, only="applying"),
            Class(graph.Graph),
            Names(patterns),
            Names(outputs),
            Names(locations, "layer_of layer_number inherit"),
        ],
    ),
    "Model families": (
        MODELS,
        [
            Class(config.Config, without="model_config read entries rotation layers"),
            Class(hub.HubConfig, without="tensor_names gqa_pairs read entries rotation assumed_format fp8"),
            Names(validation, KEY_TYPES),
            Class(rope.RopeParameters, "rope_type rope_theta partial_rotary_factor factor rope"),
            Roles(),
            Class(step.Step, inherits=True),
            Class(streams_step.StreamsStep, "connect whole_branch"),
            Class(weights.Weights, without="graph names index prefix"),
            *(Class(getattr(decoder, name)) for name in RECORDS.split()),
        ],
    ),
}


def undocumented() -> list[str]:
    return [name for _, entries in SECTIONS.values() for entry in entries for name in entry.undocumented()]


def generate() -> str:
    blocks = [OPENING, "; ".join(f"[{title}](#{title.lower().replace(' ', '-')})" for title in SECTIONS) + "."]
    for title, (introduction, entries) in SECTIONS.items():
        blocks += [f"## {title}", introduction, *(block for entry in entries for block in entry.describe())]
    return page(blocks)

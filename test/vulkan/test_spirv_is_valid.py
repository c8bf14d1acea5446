"""Khronos' own tools accept every kernel for many kinds of GPU, and assemble it as vyrec does."""

import re

import pytest
from support import write_gguf
from support.building_blocks import ODD
from support.small_programs import Graph
from support.spirv_tools import faults_in, official_words
from support.tiny_runs import write_tiny
from unit.test_kernels import dense, paged_attention
from unit.test_scaled_kernels import CASES
from xdsl.dialects.builtin import ModuleOp

from vyrec.backends.vulkan import spirv
from vyrec.backends.vulkan.spirv.assembler import assemble
from vyrec.cli import main
from vyrec.dialects.module import configure
from vyrec.formats.sources import open_checkpoint
from vyrec.models import Ds4FlashConfig, build_model, per_layer_programs, router_program
from vyrec.passes.runner import lower
from vyrec.runtime.garbage import without_collection
from vyrec.targets import from_text

MATRICES = " matrix_rows={} matrix_columns={} matrix_depth={}".format
ONE_LAYER = {"num_hidden_layers": 1, "first_k_dense_replace": 0}


@without_collection()
def valid_kernels(programs, profile, **settings):
    configure(module := ModuleOp(list(programs)), target=from_text(f"vulkan {profile}"), **settings)
    lower(module)
    kernels = spirv.translate(module)
    for name, text in kernels.items():
        assert (words := assemble(text)) == official_words(text), name
        assert not faults_in(words), name
    return kernels


@pytest.mark.parametrize(
    ("profile", "variant", "format"),
    [
        ("lanes=8 subgroups=8 shared=16384", "llama-tied", "f16"),
        ("lanes=8" + MATRICES(8, 8, 16), "llama-tied", "q8_0"),
        ("lanes=32" + MATRICES(16, 16, 16), "llama-tied", "f16"),
        ("lanes=32 signed_dot=1 f16_rte=1", "granitemoe", "q4_0"),
        ("lanes=32 shared=49152" + MATRICES(16, 16, 16), "v3", "q4_k"),
        ("lanes=64 subgroups=16 shared=65536", "v2-lite", "bf16"),
        ("lanes=64 subgroups=16 shared=65536" + MATRICES(16, 16, 16), "llama-tied", "q6_k"),
    ],
)
def test_every_kernel_of_a_model(tmp_path, profile, variant, format):
    sizes = {"qk_rope_head_dim": 32} if variant == "v3" else {"head_dim": 64} if variant == "llama-tied" else {}
    source = write_gguf(tmp_path / "model.gguf", variant, format=format, **ONE_LAYER, **sizes)
    kernels = valid_kernels(build_model(open_checkpoint(source)).programs, profile, checkpoint=source)
    for kind in (f".*matmul_{format}", "attention_(parts|f32|a8|a16)"):
        texts = [text for name, text in kernels.items() if re.match(kind, name)]
        assert texts and any("OpCooperativeMatrixMulAddKHR" in text for text in texts) == ("matrix" in profile), kind


@pytest.mark.parametrize("format", ["mxfp4", "iq2_xxs", "iq1_s"])
def test_products_with_a_codebook(format):
    graph = Graph("product")
    y = dense(graph, format, depth=2048, outputs=4096)
    valid_kernels([graph.finish({"y": y})], "lanes=32 shared=49152" + MATRICES(16, 16, 16), precision="fast")


@pytest.mark.parametrize(
    "profile",
    [
        "lanes=4" + MATRICES(8, 8, 8),
        "lanes=8" + MATRICES(8, 8, 16),
        "lanes=16 subgroups=64 shared=65536" + MATRICES(8, 16, 16),
        "lanes=32 shared=49152" + MATRICES(16, 8, 16),
        "lanes=32" + MATRICES(32, 32, 16),
        "lanes=32 shared=65536" + MATRICES(32, 32, 16),
        "lanes=64 subgroups=2" + MATRICES(16, 16, 16),
    ],
)
def test_wide_attention_suits_any_shape_of_matrix(profile):
    graph = Graph("attention")
    y = paged_attention(graph, heads=7, shared=1, width=512, cache="f16", pairs="halves")
    valid_kernels([graph.finish({"y": y})], profile, precision="fast")


def test_many_chosen_experts_fit_the_least_shared_memory(tmp_path):
    experts = {"num_local_experts": 70, "num_experts_per_tok": 65}
    source = write_gguf(tmp_path / "model.gguf", "granitemoe", num_hidden_layers=1, **experts)
    programs = build_model(open_checkpoint(source)).programs
    valid_kernels(programs, "lanes=64 subgroups=2 shared=16384", checkpoint=source)


@pytest.mark.parametrize("lanes", [8, 32, 64])
def test_the_seven_programs_and_the_router(lanes):
    config = Ds4FlashConfig(**ODD)
    kernels = valid_kernels([*per_layer_programs(config), router_program(config)], f"lanes={lanes}", precision="exact")
    assert {name.partition("_")[0] for name in kernels} >= {"embed", "attention", "combine", "matmul", "rms", "route"}


def test_loaders_and_products_of_fp8_and_fp4():
    graphs = map(Graph, ("partial-blocks", "turned", "fp4"))
    programs = [g.finish({"y": CASES[g.name].product(g)}) for g in graphs]
    valid_kernels(programs, "lanes=32" + MATRICES(16, 16, 16), precision="fast")


def test_emit_writes_one_module_a_file(tmp_path):
    source, folder = write_tiny(tmp_path / "tiny"), tmp_path / "kernels"
    folder.mkdir()
    (folder / "notes.txt").write_text("mine")
    arguments = ["compile", str(source), "--target", "vulkan lanes=32", "--emit", "spirv", "-o", str(folder)]
    main(arguments, standalone_mode=False)
    texts = [path.read_text() for path in folder.glob("*.spvasm")]
    assert len(texts) > 1 and (folder / "notes.txt").read_text() == "mine"
    assert all(text.count("OpEntryPoint") == 1 and official_words(text) for text in texts)

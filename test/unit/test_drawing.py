"""`vyrec compile --emit dot`"""

import json
import re
import shutil
import subprocess

import pytest
from support.tiny_runs import SIZES
from support.variants import VARIANTS

PLUGIN = """
from dataclasses import dataclass
from xdsl.passes import ModulePass
import vyrec
from vyrec.dialects.syntax import Real

@vyrec.register_pass(level="nn")
@dataclass(frozen=True)
class Change(ModulePass):
    name = "change"

    def apply(self, ctx, module):
        for op in module.walk():
            if op.name == "nn.rms_norm" and op.attributes["layer"].data == "layers.7.moe":
                op.eps = Real(0.125)
"""


@pytest.fixture
def draw(cli, tmp_path):
    def run(*options, layers=10):
        (path := tmp_path / "model.json").write_text(json.dumps(VARIANTS["v3"] | {"num_hidden_layers": layers}))
        return cli("compile", path, "--emit", "dot", *options).stdout

    return run


def panels(text):
    parts = re.split(r'label="((?:before|after) fusion[^"]*)"', text)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def test_fusion_shows_and_can_be_switched_off(draw):
    before, after = panels(draw()).values()
    assert "nn.map" in before and "nn.add" in before and "+ nn." not in before
    assert "nn.matmul + nn.matmul + nn.map" in after and "nn.matmul + nn.add" in after
    assert "+ nn." not in panels(draw("--disable-pass", "fuse-kernels"))["after fusion"]


def test_the_drawing_does_not_grow_with_the_layers(draw):
    short, long = draw(), draw(layers=20)
    assert short.count("\n") == long.count("\n")
    assert long.count("layers 0-1 (2 times)") == long.count("layers 2-18 (17 times)") == 2
    assert "style=dashed" in long


def test_a_layer_that_a_plugin_changes_stands_apart(draw, tmp_path):
    (plugin := tmp_path / "change.py").write_text(PLUGIN)
    for panel in panels(draw("--plugin", plugin)).values():
        assert "layers 2-6, 8 (6 times)" in panel and "eps=0.125" in panel.partition('"layer 7"')[2]


def test_a_gpu_has_two_lists_of_dispatches(draw):
    drawn = panels(draw("--target", "vulkan"))
    assert list(drawn) == ["before fusion", "after fusion, for many tokens", "after fusion, for one token"]
    assert ["nn.sort_by_expert" in panel for panel in drawn.values()] == [True, True, False]


def test_every_node_is_joined_to_the_graph(draw):
    text = draw()
    joined = {node for edge in re.findall(r"(n\d+) -> (n\d+)", text) for node in edge}
    assert joined == set(re.findall(r"(n\d+) \[label", text))


def test_lowered_ir_has_only_its_second_half(cli, tiny, tmp_path):
    (text := tmp_path / "model.mlir").write_text(cli("compile", tiny, "--emit", "exec").stdout)
    assert list(panels(cli("compile", text, "--emit", "dot").stdout)) == ["after fusion"]


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_reads_it_and_names_stay_text(cli, tmp_path):
    (config := tmp_path / "config.toml").write_text(SIZES)
    name = r'x"] evil [label="\N &lt;'
    ir = cli("compile", config, "--emit", "nn").stdout.replace('layer = "head"', f"layer = {json.dumps(name)}")
    (text := tmp_path / "model.mlir").write_text(ir)
    drawing = cli("compile", text, "--emit", "dot").stdout
    laid_out = json.loads(subprocess.run(["dot", "-Tjson"], input=drawing.encode(), capture_output=True).stdout)
    assert "evil" not in {item["name"] for item in laid_out["objects"]}
    texts = [step.get("text", "") for item in laid_out["objects"] for step in item.get("_ldraw_", ())]
    assert any(line.startswith(name) for line in texts) and any(line.startswith("@mla_decode") for line in texts)

"""What `vyrec plan` measures of a GPU that is here."""

import json

from support import write_hub

from vyrec.tools import microbenchmarks, roofline


def test_a_plan_that_streams_experts_measures_the_gpu_and_its_bus(target, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(microbenchmarks, "STEPS", 4)
    monkeypatch.setattr(roofline, "DATA_BYTES", 1 << 18)
    source = write_hub(tmp_path / "v3", "v3", num_hidden_layers=4)
    options = ("--target", target, "--pass", "place-experts{host=2 stream_from=16}", "--prefill", 32, "--json")
    figures = json.loads(cli("plan", source, *options).stdout)["machine"]
    for name in ("gpu_memory", "gpu_bandwidth", "gpu_arithmetic", "pcie_bandwidth", "bandwidth"):
        assert figures[name]["origin"] == "measured" and figures[name]["value"] > 0

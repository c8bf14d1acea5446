"""Outputs besides the logits and second programs, on a GPU that leaves the experts of both to its host."""

import pytest
from support.named_outputs import check_outputs, check_second_programs, expected_of, write_family

import vyrec
from vyrec.driver.placement.moe_layers import expert_bytes
from vyrec.runtime.step import step_of

pytestmark = pytest.mark.thorough


def test_outputs_and_second_programs_match_the_reference(target, tmp_path):
    source, plugin = write_family(tmp_path)
    expected, placing = expected_of(source, plugin), "place-experts{host=1,2 stream_from=8}"
    with vyrec.load(source, target=target, precision="exact", context=256, plugins=plugin, passes=placing) as model:
        assert not expert_bytes(step_of(model.manifest))
        check_second_programs(model, *expected)
        check_outputs(model, expected[0])

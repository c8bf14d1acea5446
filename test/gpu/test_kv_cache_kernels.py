"""The CPU's tests of quantised KV caches."""

import pytest
from unit import test_kv_cache_kernels as cpu

pytestmark = [pytest.mark.thorough, pytest.mark.thorough_on_vulkan]

test_rows_are_rounded_as_the_reference_rounds_them = cpu.test_rows_are_rounded_as_the_reference_rounds_them
test_v41_rounding, test_ranks = cpu.test_v41_rounding, cpu.test_ranks
test_the_hadamard_rotation = cpu.test_the_hadamard_rotation_keeps_products_and_spreads_an_outlier


@pytest.mark.matrices
@pytest.mark.parametrize("name", cpu.READERS.builders)
def test_attention(target, name):
    cpu.test_attention(target, name)

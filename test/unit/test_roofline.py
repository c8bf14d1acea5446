"""The measurement of a machine's limits. A made-up clock stands for its speed."""

from dataclasses import replace

import numpy as np
import pytest

from vyrec.driver.compiler import compile_module
from vyrec.runtime import machine
from vyrec.runtime.cpu import CpuDevice
from vyrec.targets import from_text
from vyrec.tools import roofline
from vyrec.tools.microbenchmarks import microbenchmarks, reads_for, task_bytes

GB = 10**9


@pytest.mark.parametrize("name", ["cpu", "avx2"])
def test_a_task_reads_every_word_of_its_streams_which_were_written(name):
    target, tasks = from_text(name), 3
    program = CpuDevice(1).load(compile_module(microbenchmarks(target, tasks)), "peaks")
    gauge, words = roofline.Gauge(target, program), program._arena[: tasks * task_bytes(target)].view(np.uint32)
    for read, streams in reads_for(target).items():
        gauge.seconds("fill", tasks)
        assert len(np.unique(words[::1024])) == len(words[::1024])  # No two pages are equal.
        first_tasks = words.reshape(streams, tasks, -1, target.lanes)[:, 0].sum((0, 1), np.uint32)
        gauge.seconds(read, 1)
        np.testing.assert_array_equal(words[: target.lanes], first_tasks + np.arange(target.lanes))
    program.close()


@pytest.mark.parametrize(
    ("free", "budget", "taken"), [(100 * GB, None, 8 * GB), (6 * GB, None, 3 * GB), (100 * GB, 4 * GB, 2 * GB)]
)
def test_the_data_leaves_half_of_the_spare_memory(monkeypatch, free, budget, taken):
    monkeypatch.setattr(roofline, "DATA_BYTES", 8 * GB)
    monkeypatch.setattr(machine, "available_memory", lambda: free)
    assert roofline.data_bytes_for(from_text("cpu"), CpuDevice(1, budget)) == taken


@pytest.mark.parametrize(("cache", "bandwidth"), [(50 * GB, 50 * GB), (10.5 * GB, 10 * GB)])
def test_the_best_of_ten_reads_counts_and_a_faster_cache_raises_the_limit(monkeypatch, cache, bandwidth):
    target, reads = from_text("avx2"), []

    def seconds(gauge, work, tasks):
        size = tasks * task_bytes(target)
        if not work.startswith("read") or size < 1 << 21:
            return size / cache if work.startswith("read") else 1
        reads.append(size)
        return size / (10 * GB if len(reads) == 7 else GB)

    monkeypatch.setattr(roofline.Gauge, "seconds", seconds)
    peaks = roofline.measure_peaks(target, CpuDevice(1), 1 << 20)
    assert reads == [peaks.data_bytes] * 10 and peaks.data_bytes > 0.98 * roofline.DATA_BYTES
    assert (peaks.bytes_per_second, peaks.bandwidth) == pytest.approx((10 * GB, bandwidth))


def test_only_narrow_weights_get_the_rate_of_16_bit_sums():
    peaks = roofline.Peaks(1, 100, narrow_operations_per_second=170)
    assert [peaks.peak("int8", bits) for bits in (4.5, 8.5)] == [170, 100]
    assert replace(peaks, narrow_operations_per_second=0).peak("int8", 4.5) == 100

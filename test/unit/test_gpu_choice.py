"""Choosing a GPU and compiling for one, with made-up devices or none. Nothing here starts a driver."""

import os
from dataclasses import replace
from pathlib import Path

import pytest

import vyrec
from vyrec.cli import main
from vyrec.dialects.module import LEVELS
from vyrec.runtime.artifact import read_artifact
from vyrec.runtime.cuda import api as cu
from vyrec.runtime.gpu.regions import split_region
from vyrec.runtime.manifest import Allocation
from vyrec.runtime.vulkan import api, choice
from vyrec.runtime.vulkan.adapter import VulkanAdapter
from vyrec.runtime.vulkan.choice import choose_adapter
from vyrec.runtime.vulkan.commands import fold
from vyrec.targets import Gpu


def made_up(name, kind, lanes, **others):
    return replace(VulkanAdapter(0, 0, name, kind, 8 * 10**9, (), (), frozenset(), lanes, 1024, None, 32768), **others)


SOFTWARE = made_up("llvmpipe", "software", (8,))
INTEGRATED = made_up("Intel Xe", "integrated", (8, 16, 32), most_subgroups=16)
DISCRETE = made_up("GeForce RTX 4090", "discrete", (32,), shared=49152, matrices=((16, 8, 8), (16, 16, 16), (32, 8, 8)))
OLD = made_up("Radeon HD", "discrete", (), lacks=("Vulkan 1.3",))
DISCRETE_PROFILE = "vulkan lanes=32 subgroups=32 shared=49152 matrix_rows=16 matrix_columns=16 matrix_depth=16"


@pytest.fixture
def plug_in(monkeypatch):
    def plug_in(*adapters):
        numbered = [replace(adapter, number=number) for number, adapter in enumerate(adapters)]
        monkeypatch.setattr(choice, "list_adapters", lambda: numbered)

    return plug_in


@pytest.fixture(autouse=True)
def no_cuda(monkeypatch):
    monkeypatch.setattr(cu, "LIBRARY", "libcuda-absent.so.1")
    monkeypatch.setattr(cu, "open_api", cu.Api)


@pytest.fixture
def no_loader(monkeypatch):
    monkeypatch.setattr(api, "LOADER", "libvulkan-absent.so.1")
    monkeypatch.setattr(choice, "open_api", api.Api)


@pytest.fixture(scope="module")
def artifact(tiny, tmp_path_factory):
    """For the default profile."""
    folder = tmp_path_factory.mktemp("artifacts") / "gpu.vyrec"
    main(["compile", str(tiny), "--target", str(Gpu()), "-o", str(folder)], standalone_mode=False)
    return folder


def failure(cli, *arguments):
    result = cli(*arguments, code=1)
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    return result.stderr


@pytest.mark.parametrize(
    ("adapters", "default"),
    [
        ((SOFTWARE, INTEGRATED, DISCRETE), 2),
        ((DISCRETE, DISCRETE), 0),
        ((SOFTWARE, INTEGRATED), 1),
        ((OLD, INTEGRATED), 1),
        ((SOFTWARE, OLD), 1),
        ((SOFTWARE,), 0),
    ],
)
def test_the_default_is_the_best_gpu_and_software_only_without_any(plug_in, adapters, default):
    plug_in(*adapters)
    assert choose_adapter(None).number == default


@pytest.mark.parametrize(("wanted", "number"), [("0", 0), ("1", 1), ("intel", 1), ("4090", 2), ("E", 2)])
def test_a_number_or_a_part_of_a_name(plug_in, wanted, number):
    plug_in(SOFTWARE, INTEGRATED, DISCRETE)
    assert choose_adapter(wanted).number == number


@pytest.mark.parametrize("command", ["compile", "run", "bench"])
@pytest.mark.parametrize("wanted", ["2", "-1", "radeon"])
def test_an_unknown_device_gets_the_list(cli, tiny, plug_in, command, wanted):
    plug_in(SOFTWARE, INTEGRATED)
    message = failure(cli, command, tiny, "--device", wanted)
    assert f"no Vulkan device '{wanted}'" in message and "0: llvmpipe; 1: Intel Xe" in message


def test_devices_lists_profiles_and_the_default(cli, plug_in):
    plug_in(INTEGRATED, OLD, DISCRETE)
    assert cli("devices").stdout.splitlines() == [
        "0: Intel Xe (integrated, 8.0 GB)",
        "   vulkan lanes=32 subgroups=16 shared=32768",
        "1: Radeon HD (discrete, 8.0 GB)",
        "   cannot be used: it lacks Vulkan 1.3",
        "2: GeForce RTX 4090 (discrete, 8.0 GB, the default)",
        f"   {DISCRETE_PROFILE}",
    ]


@pytest.mark.parametrize(
    ("table", "arguments", "expected"),
    [
        ('target = "vulkan"', (), DISCRETE_PROFILE),
        ("device = 0", (), str(SOFTWARE.profile)),
        ('device = "llvm"', (), str(SOFTWARE.profile)),
        ("device = 0", ("--device", "rtx"), DISCRETE_PROFILE),
        ("device = 0", ("--target", "avx2"), "x86_64 avx avx2"),
        ('target = "vulkan lanes=64"', (), str(Gpu(lanes=64))),
        ('target = "cuda sm=86"', ("--device", 0), "cuda sm=86"),
        ('target = "cuda"', ("--target", "vulkan"), DISCRETE_PROFILE),
        ('target = "cpu"', ("--device", 1), DISCRETE_PROFILE),
        ("", ("--target", DISCRETE_PROFILE, "--device", 0), DISCRETE_PROFILE),
    ],
)
def test_the_target_follows_the_device_unless_it_is_given(cli, tiny, plug_in, table, arguments, expected):
    plug_in(SOFTWARE, DISCRETE)
    Path("config.toml").write_text(f"[model]\nsource = '{tiny}'\n[compile]\n{table}")
    assert f'target = "{expected}' in cli("compile", "config.toml", "--emit", "nn", *arguments).stdout


@pytest.mark.parametrize(
    "profile", ["lanes=7", "lanes", "lanes=x", "cores=4", "shared=100", "matrix_rows=16", "f16_rte=2"]
)
def test_a_bad_profile_is_wrong_usage(cli, tiny, profile):
    assert "vulkan lanes=" in cli("compile", tiny, "--target", f"vulkan {profile}", code=2).stderr


@pytest.mark.parametrize(
    ("gpu", "lack"),
    [
        (Gpu(lanes=64), "subgroups of 64 lanes"),
        (Gpu(subgroups=17), "workgroups of 17 subgroups"),
        (Gpu(subgroups=16, shared=65536), "65,536 bytes of shared memory"),
        (Gpu(32, 16, 32768, 16, 16, 16), "cooperative matrices of 16x16x16"),
        (Gpu(subgroups=16, f16_rte=1), "float16 that rounds to the nearest"),
    ],
)
def test_a_device_names_what_it_lacks_for_a_profile(gpu, lack):
    with pytest.raises(vyrec.DeviceError, match=f"lacks {lack}.*{INTEGRATED.profile}"):
        INTEGRATED.check_runs(gpu)


def test_an_artifact_is_refused_by_a_device_that_cannot_run_it(cli, artifact, plug_in):
    plug_in(SOFTWARE)
    message = failure(cli, "run", artifact, "--prompt", "a")
    assert all(part in message for part in ("gpu.vyrec", "llvmpipe", "subgroups of 32 lanes", "--target vulkan"))
    assert "was compiled with target vulkan" in failure(cli, "run", artifact, "--target", "cpu")


def test_a_gpu_that_is_too_old_is_refused_and_not_passed_over(cli, tiny, plug_in):
    plug_in(SOFTWARE, OLD)
    assert "Radeon HD lacks Vulkan 1.3" in failure(cli, "run", tiny, "--target", "vulkan")


def test_nothing_runs_without_a_loader(cli, tiny, artifact, no_loader):
    for arguments in (
        ["devices"],
        ["run", tiny, "--target", "vulkan"],
        ["bench", tiny, "--target", "vulkan"],
        ["run", artifact],
        ["compile", tiny, "--device", 0],
    ):
        assert "libvulkan1" in failure(cli, *arguments)
    with pytest.raises(vyrec.DeviceError, match="is not installed"):
        vyrec.build_router(vyrec.Ds4FlashConfig()).compile("vulkan")
    assert os.listdir() == []


def test_devices_says_why_each_back_end_has_none(cli, no_loader, plug_in):
    message = failure(cli, "devices")
    assert "libvulkan1" in message and "libcuda-absent.so.1, is not installed" in message
    plug_in(SOFTWARE)
    assert cli("devices").stderr == "NVIDIA's driver, libcuda-absent.so.1, is not installed.\n"


def test_compiling_without_a_loader_takes_the_default_profile(cli, tiny, artifact, no_loader):
    assert "the default profile" in cli("compile", tiny, "--target", "vulkan", "-o", "out").stdout
    assert read_artifact(Path("out")) == read_artifact(artifact)


@pytest.mark.parametrize("level", LEVELS)
def test_the_text_of_each_level_compiles_to_the_same_code(cli, tiny, artifact, plug_in, level):
    plug_in(SOFTWARE)  # The text's own profile wins.
    Path("model.mlir").write_text(cli("compile", tiny, "--target", Gpu(), "--emit", level).stdout)
    cli("compile", "model.mlir")
    found, expected = read_artifact(Path("model.vyrec")), read_artifact(artifact)
    assert found.code == expected.code
    assert (found.manifest.programs, found.manifest.kernels) == (expected.manifest.programs, expected.manifest.kernels)


def test_each_span_lies_whole_in_one_allocation():
    spans = [
        Allocation("", offset, size) for offset, size in [(0, 600), (640, 384), (700, 900), (1600, 50), (4000, 10)]
    ]
    assert split_region(spans, 1024) == [(0, spans[:2]), (640, spans[2:4]), (3968, spans[4:])]


@pytest.mark.parametrize("tasks", [1, 65535, 65536, 70001, 10**7])
def test_tasks_fold_into_the_limits_of_a_grid(tasks):
    columns, rows = fold(tasks, 65535)
    assert columns <= 65535 and tasks <= columns * rows < tasks + rows

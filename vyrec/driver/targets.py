"""The target that options ask for. Plain `vulkan` stands for the profile of a device."""

from vyrec.driver.options import Options
from vyrec.errors import DeviceError
from vyrec.runtime.device import Device
from vyrec.runtime.devices import adapter_for, open_device
from vyrec.targets import Gpu, Target, from_text


def target_for(options: Options) -> Target:
    return gpu_for(options.device)[0] if options.target == "vulkan" else from_text(options.target or "cpu")


def device_for(options: Options) -> Device:
    """Unlike compiling, running has no default profile to fall back on."""
    target = adapter_for(options.device).profile if options.target == "vulkan" else target_for(options)
    return open_device(target, options.threads, options.device)


def gpu_for(device: str | None) -> tuple[Gpu, str]:
    """A profile, and where it comes from. Compiling needs no device unless one was asked for."""
    try:
        adapter = adapter_for(device)
        return adapter.profile, f"the profile of {adapter.name}"
    except DeviceError as error:
        if device is not None:
            raise
        return Gpu(), f"the default profile, as there is no device to ask: {str(error).partition('. ')[0]}"


def accepts(options: Options, target: Target) -> bool:
    """Whether code that is already made for `target` will do. Plain `vulkan` takes any profile."""
    if options.target == "vulkan":
        return isinstance(target, Gpu)
    asked = from_text(options.target) if options.target else target
    # The first release made code without i8mm even for CPUs that have it.
    return asked == target or (asked, target) == (from_text("aarch64"), from_text("aarch64-dotprod"))

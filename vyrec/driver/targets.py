"""The target that options ask for. The bare name of a GPU's back end stands for the profile of a device."""

from vyrec.driver.options import Options
from vyrec.errors import DeviceError
from vyrec.runtime.device import Device
from vyrec.runtime.devices import Adapter, adapters_of, open_device
from vyrec.targets import Target, backend_of, from_text
from vyrec.targets.table import BACKENDS, DEFAULT_GPU, Backend, find_backend


def backend_to_ask(options: Options) -> Backend | None:
    """The back end whose device decides the target, if the options leave that open."""
    return next((backend for backend in BACKENDS if backend.has_devices and backend.name == options.target), None)


def adapter_for(options: Options, turn: int = 0) -> Adapter | None:
    """A CPU has none. Ranks take a `turn` among equal GPUs."""
    backend = find_backend(options.target or "")
    return adapters_of(backend).choose_adapter(options.device, turn) if backend and backend.has_devices else None


def target_for(options: Options) -> Target:
    backend = backend_to_ask(options)
    return gpu_for(options.device, backend)[0] if backend else from_text(options.target or "cpu")


def device_for(options: Options) -> Device:
    """Unlike compiling, running has no default profile to fall back on."""
    adapter = adapter_for(options) if backend_to_ask(options) else None
    return open_device(adapter.profile if adapter else target_for(options), options.threads, options.device)


def gpu_for(device: str | None, backend: Backend = DEFAULT_GPU) -> tuple[Target, str]:
    """A profile, and where it comes from. Compiling needs no device unless one was asked for."""
    try:
        adapter = adapters_of(backend).choose_adapter(device)
        return adapter.profile, f"the profile of {adapter.name}"
    except DeviceError as error:
        if device is not None:
            raise
        cause = str(error).partition(". ")[0]
        return from_text(backend.name), f"the default profile, as there is no device to ask: {cause}"


def accepts(options: Options, target: Target) -> bool:
    """Whether code that is already made for `target` will do. A GPU's bare name takes any of its profiles."""
    if backend := backend_to_ask(options):
        return backend_of(target) is backend
    asked = from_text(options.target) if options.target else target
    # The first release made code without i8mm even for CPUs that have it.
    return asked == target or (asked, target) == (from_text("aarch64"), from_text("aarch64-dotprod"))

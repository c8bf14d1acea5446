"""`python compile_kernels.py SOURCE WEIGHTS` has the default device's driver compile a model, one kernel at a time.

Before each, it writes a line to where RADV writes its reports.
"""

import sys

from vyrec.driver.loading.artifacts import artifact_for
from vyrec.driver.options import Options
from vyrec.driver.sources.opening import open_source
from vyrec.runtime.gpu import kernels
from vyrec.runtime.vulkan import pipelines
from vyrec.runtime.vulkan.choice import choose_adapter
from vyrec.runtime.vulkan.logical_device import LogicalDevice


class Announced(pipelines.Pipelines):
    def _compile(self, name):
        print(f"\n== kernel {name}", file=sys.stderr, flush=True)
        return super()._compile(name)


if __name__ == "__main__":
    adapter = choose_adapter(None)
    print(adapter.profile)
    options = Options.checked(target=str(adapter.profile), weights=sys.argv[2])
    artifact = artifact_for(*open_source(sys.argv[1], options, download=False))
    kernels.usable_cores = lambda: 1
    device = LogicalDevice(adapter, adapter.profile, lambda: True)
    Announced(device).load(artifact, artifact.manifest.programs.values())
    device.destroy()

"""From a source through the pipeline to text or to an artifact."""

from vyrec.driver.compiler.binary import compile_manifest, compile_module, compile_source, object_code_of
from vyrec.driver.compiler.frontend import (
    apply_options,
    build_module,
    check_agrees,
    checked_sizes,
    is_lowered,
    module_from,
)
from vyrec.driver.compiler.stages import emit, emit_files

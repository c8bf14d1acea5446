"""Links compiled object code into this process."""

from ctypes import CFUNCTYPE, c_int64, c_void_p

from llvmlite import binding

from vyrec.errors import ArtifactError
from vyrec.runtime.abi import HELP_SYMBOL, RUN_SYMBOL, SERVE_SYMBOL

# ctypes releases the GIL for the length of each call.
Run = CFUNCTYPE(c_int64, c_void_p, c_int64, c_void_p, c_int64, c_void_p)
Help = CFUNCTYPE(c_int64, c_void_p, c_int64)
Serve = CFUNCTYPE(c_int64, c_void_p, c_void_p, c_int64, c_int64, c_void_p)


class Code:
    """The entry points. They are valid only while this object lives."""

    def __init__(self, object_code: bytes) -> None:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        builder = binding.JITLibraryBuilder().add_object_img(object_code).add_current_process()
        if can_serve := SERVE_SYMBOL.encode() in object_code:
            builder.export_symbol(SERVE_SYMBOL)
        try:
            # The other linker maps code and constants apart, and aborts if they land over 2 GB from each other.
            self._linker = binding.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
            self._library = builder.export_symbol(RUN_SYMBOL).export_symbol(HELP_SYMBOL).link(self._linker, "vyrec")
        except RuntimeError as error:
            raise ArtifactError(f"The compiled code cannot be linked: {error}. Compile it on this machine.") from error
        self.run = Run(self._library[RUN_SYMBOL])
        self.help = Help(self._library[HELP_SYMBOL])
        self.serve = Serve(self._library[SERVE_SYMBOL]) if can_serve else None

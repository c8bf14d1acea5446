"""Links compiled object code into this process."""

from ctypes import CFUNCTYPE, c_int64, c_void_p

from llvmlite import binding

from vyrec.errors import ArtifactError

# ctypes releases the GIL for the length of each call.
Run = CFUNCTYPE(c_int64, c_void_p, c_int64, c_void_p, c_int64, c_void_p)
"""`vyrec_run(control, program, slots, workers, profile)` runs a program on the caller and any helpers."""
Help = CFUNCTYPE(c_int64, c_void_p)
"""`vyrec_help(control)` joins the runs that start, and returns after about 10 ms without one."""


class Code:
    """The two entry points. They are valid only while this object lives."""

    def __init__(self, object_code: bytes) -> None:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        builder = binding.JITLibraryBuilder().add_object_img(object_code).add_current_process()
        try:
            # The other linker maps code and constants apart, and aborts if they land over 2 GB from each other.
            self._linker = binding.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
            self._library = builder.export_symbol("vyrec_run").export_symbol("vyrec_help").link(self._linker, "vyrec")
        except RuntimeError as error:
            raise ArtifactError(f"The compiled code cannot be linked: {error}. Compile it on this machine.") from error
        self.run = Run(self._library["vyrec_run"])
        self.help = Help(self._library["vyrec_help"])

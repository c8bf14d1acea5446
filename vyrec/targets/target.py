"""What a pass may ask of any target. The defaults describe the plainest processor."""

from typing import Literal


class Target:
    """Capabilities. `str()` gives the text that IR and artifacts carry, which starts with `family`."""

    @property
    def family(self) -> str:
        """The word by which the table of back ends finds its row."""
        raise NotImplementedError

    # Tasks and dispatches

    @property
    def is_host(self) -> bool:
        """Whether its code runs on this process's threads and in its memory, with no driver between."""
        return False

    @property
    def has_costly_dispatches(self) -> bool:
        """Whether a dispatch takes microseconds, so that in a small batch each task should repeat small work."""
        return False

    @property
    def is_batch_invariant(self) -> bool:
        """Whether a token's result must be bitwise identical in a batch of any size."""
        return False

    @property
    def runs_task_ranges(self) -> bool:
        """Whether a kernel is called with a range of tasks to loop over, or else started once for each task."""
        return False

    @property
    def has_resident_workgroups(self) -> bool:
        """Whether one workgroup on each processor is sure to run at once, so that they can wait for each other."""
        return False

    @property
    def lanes(self) -> int:
        """32-bit values in a vector register, or threads in a subgroup (warp)."""
        raise NotImplementedError

    @property
    def subgroups(self) -> int:
        """The most that can share a task."""
        return 1

    # Memory

    @property
    def shared_bytes(self) -> int:
        """Of fast memory that one task has for itself."""
        raise NotImplementedError

    @property
    def index_bits(self) -> int:
        """Of the integers in which a kernel counts."""
        return 32

    @property
    def widest_load(self) -> int:
        """Bytes that one lane can load at once, where that is more than a word."""
        return 0

    @property
    def loads_unaligned(self) -> bool:
        return False

    @property
    def has_cheap_gathers(self) -> bool:
        """Whether lanes that read far apart cost little more than lanes that read side by side."""
        return False

    @property
    def has_stack(self) -> bool:
        """Whether a `vec.local` lies on the thread's own stack, where registers would spill anyway."""
        return False

    @property
    def has_byte_stores(self) -> bool:
        """Whether a store to shared memory may be narrower than a word."""
        return False

    @property
    def copies_asynchronously(self) -> bool:
        """Whether it has `simt.copy`, from device memory to shared memory, and `simt.prefetch`."""
        return False

    # Instructions

    @property
    def byte_dot(self) -> Literal["dot4", "signed_dot4", "maddubs"]:
        """The kind of `vec.dot` that multiplies bytes: dot4 (VNNI, dp4a), `sdot` or `maddubs`."""
        return "dot4"

    @property
    def has_mmla(self) -> bool:
        """Whether one `vec.dot` can multiply two rows of bytes by two columns, as `smmla` does."""
        return False

    @property
    def has_bf16_dot(self) -> bool:
        return False

    @property
    def has_pair_dot(self) -> bool:
        """Whether an instruction multiplies two 16-bit integers in each lane, and adds the products."""
        return False

    @property
    def has_int16_dot(self) -> bool:
        """Whether products of 16-bit integers are faster than those of float32."""
        return False

    @property
    def has_amx(self) -> bool:
        """Whether it has the tiles of the `amx` dialect, for 8-bit integers and for BF16."""
        return False

    @property
    def matrix(self) -> tuple[int, int, int]:
        """M, N and K of its tensor cores' product (MMA) of float16 matrices into float32; zeros without any."""
        return 0, 0, 0

    @property
    def has_mma(self) -> bool:
        return any(self.matrix)

    def with_matrices(self, size: int) -> "Target":
        """The same with cooperative matrices of that M, N and K, if it could have some and has none."""
        return self

    @property
    def has_fragment_layout(self) -> bool:
        """Whether it has `matrix.pack` and `simt.permute`, so that operands reach tensor cores from registers."""
        return False

    @property
    def has_warpgroup_mma(self) -> bool:
        """Whether it has `matrix.group_fma`."""
        return False

    @property
    def reduces_integers(self) -> bool:
        """Whether `vec.reduce` of i32 is one instruction."""
        return False

    @property
    def has_exp(self) -> bool:
        """Whether `alu.exp` is an instruction."""
        return False

    @property
    def divides_exactly(self) -> bool:
        """Whether its division of floats is correctly rounded, so that `alu.exact_div` needs no correction."""
        return False

    @property
    def looks_up_in_registers(self) -> bool:
        """Whether `vec.lookup` is a permute. Otherwise its table goes to shared memory."""
        return False

    @property
    def keeps_subnormals(self) -> bool:
        """Whether converting a subnormal float16 is sure to keep its value."""
        return False

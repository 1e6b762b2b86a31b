"""How a kernel computes its addresses from the indices of its thread and its block."""

import re
from functools import cached_property

from gpt2_prof.toolchain.ptx import Instruction, Kernel
from gpt2_prof.toolchain.traits import INDEXES, REGISTER, Flow

ARITHMETIC = INDEXES | {"div", "rem", "min", "max", "neg", "not", "bfe", "bfi", "lop3", "shf", "prmt"}
FLOAT_ATOMIC = re.compile(r"(?:atom|red)(?!.*\.shared).*\.add\..*f(?:16|32|64)")
READS = ("ld", "ldmatrix", "cp", "wmma")


def _addresses(step: Instruction) -> set[str]:
    return set(REGISTER.findall(" ".join(operand for operand in step.operands if operand.startswith("["))))


def _inputs(step: Instruction) -> set[str]:
    return set(REGISTER.findall(" ".join(step.operands[1:])))


class Indexing:
    """The addresses in a kernel's own body. What passes through memory or a call is not followed."""

    def __init__(self, kernel: Kernel) -> None:
        self._flow = Flow(kernel.functions[0])
        self._code = self._flow.code

    def _after(self, steps: list[Instruction]) -> set[str]:
        return self._flow.onward(Flow.results(steps), ARITHMETIC)

    def _made_of(self, *special: str) -> set[str]:
        return self._after([step for step in self._code if step.operands[1].startswith(special)])

    @cached_property
    def _of_thread(self) -> set[str]:
        return self._made_of("%tid", "%laneid")

    @cached_property
    def _of_block(self) -> dict[str, set[str]]:
        return {axis: self._made_of(f"%ctaid.{axis}") for axis in "xyz"}

    @property
    def xors_shared_addresses(self) -> bool:
        """Whether a shared address has an XOR that differs between threads, unlike a buffer switch."""
        mixed = self._after([s for s in self._code if s.verb == "xor" and _inputs(s) & self._of_thread])
        return any(self._flow.is_shared(step) and _addresses(step) & mixed for step in self._code)

    @cached_property
    def pointers_by_axis(self) -> dict[str, frozenset[str]]:
        """For each axis of the grid, the parameters through which it selects what is read, by position."""
        reads = [s for s in self._code if s.verb in READS and ".param" not in s.opcode]
        read = {register for step in reads for register in _addresses(step)}
        addresses = [
            (step.operands[1].rpartition("_param_")[2], read & self._after([step]))
            for step in self._code
            if re.fullmatch(r"ld\.param\.[ub]64", step.opcode)
        ]
        return {
            axis: frozenset(position for position, own in addresses if own & registers)
            for axis, registers in self._of_block.items()
        }

    @property
    def axis_in_both_operands(self) -> str | None:
        """The grid's axis that moves both operands, and so goes along K. The others move one each."""
        by_axis = self.pointers_by_axis
        for axis, own in by_axis.items():
            first, second = (pointers for other, pointers in by_axis.items() if other != axis)
            if own & (first - second) and own & (second - first):
                return axis
        return None

    @cached_property
    def block_cuts(self) -> list[Instruction]:
        """The instructions that take the block's x or y index apart."""
        uniform = (self._of_block["x"] | self._of_block["y"]) - self._of_thread
        cuts = (s for s in self._code if s.verb in ("div", "rem", "shr", "and", "bfe") or ".hi." in s.opcode)
        return [step for step in cuts if step.operands[1] in uniform]

    @property
    def renumbers_blocks(self) -> bool:
        """Whether it cuts up a number made of both axes, or one axis by two sizes.

        Cutting by one size only unfolds a flat grid.
        """
        both = self._of_block["x"] & self._of_block["y"]
        divisors = {step.operands[2] for step in self.block_cuts if step.verb in ("div", "rem")}
        return len(divisors) > 1 or any(step.operands[1] in both for step in self.block_cuts)


def adds_atomically(kernel: Kernel) -> bool:
    """Whether a kernel adds floating-point values atomically in global memory."""
    return any(map(FLOAT_ATOMIC.match, kernel.opcodes))


def uses_shared_memory(kernel: Kernel) -> bool:
    return any(".shared" in opcode for opcode in kernel.opcodes)

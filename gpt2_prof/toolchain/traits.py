"""What a kernel does, read from its instructions and from the flow of loaded values between them."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import lru_cache

from gpt2_prof.core.containers import reachable
from gpt2_prof.toolchain.ptx import Instruction, Kernel

REGISTER = re.compile(r"%\w+")
TENSOR_INSTRUCTION = re.compile(r"mma\.|wmma\.mma\.|wgmma\.mma_async|tcgen05\.mma")
# In the order that tells an instruction's inputs from its accumulator.
TENSOR_FORMATS = {"tf32": "TF32", "bf16": "BF16", "f64": "FP64", "e4m3": "FP8", "e5m2": "FP8", "s8": "INT8"}
CARRIES = {"mov", "selp", "cvt", "shfl", "neg"}
INDEXES = {"mov", "add", "sub", "mul", "mad", "shl", "shr", "and", "or", "xor", "cvt", "cvta", "selp"}
COMBINES = {"add", "max", "min", "selp", "fma", "mov"}


@dataclass(frozen=True)
class Traits:
    tensor_formats: frozenset[str]
    scalar_products: bool  # it sums products of two loaded values, outside the tensor cores
    shared_operands: bool  # some of those values come from shared memory
    reuses_operands: bool  # one loaded value goes into several products: a tile in registers
    local_arrays: bool  # arrays that the compiler could not keep in registers hide their reuse
    exponentials: bool
    reduction: str  # how threads combine their values; empty if they don't
    exchanges: bool  # threads share something, though not in a way that is recognised as a reduction
    has_calls: bool  # values that pass through a call are not followed

    @property
    def multiplies(self) -> bool:
        return self.scalar_products or bool(self.tensor_formats)


def tensor_format(opcode: str) -> str:
    """Return a tensor instruction's input format.

    WMMA on halves names only its accumulators, so FP16 is what remains.
    """
    words = opcode.split(".")
    return next((name for word, name in TENSOR_FORMATS.items() if word in words), "FP16")


class Flow:
    """Which registers of one function hold a loaded value, a copy of it or a multiple of it."""

    def __init__(self, code: list[Instruction]) -> None:
        self.code = [step for step in code if len(step.operands) > 1]
        # Through a pointer of unknown space, shared memory is read like any other.
        self.generic_shared = any(step.opcode.startswith("cvta.shared") for step in code)
        loads = [step for step in self.code if step.verb in ("ld", "ldmatrix", "tex")]
        data = [step for step in loads if not {"param", "const"} & set(re.split(r"[.:]", step.opcode))]
        self.from_shared = self.results([step for step in data if self.is_shared(step)])
        self.loaded = self.onward(self.results(data), CARRIES | {"mul"})

    def is_shared(self, step: Instruction) -> bool:
        spaceless = not re.search(r"\.(?:global|local|param|const)", step.opcode)
        return ".shared" in step.opcode or (self.generic_shared and spaceless)

    @staticmethod
    def results(steps: list[Instruction]) -> set[str]:
        return {register for step in steps for register in REGISTER.findall(step.operands[0])}

    def onward(self, registers: set[str], verbs: set[str]) -> set[str]:
        """The registers, and all that instructions with these verbs make of them."""
        feeds: dict[str, list[str]] = defaultdict(list)
        for step in self.code:
            if step.verb in verbs:
                for source in REGISTER.findall(" ".join(step.operands[1:])):
                    feeds[source] += REGISTER.findall(step.operands[0])
        return reachable(registers, lambda register: feeds[register])

    def products(self) -> set[tuple[str, str]]:
        """The pairs of loaded values that are multiplied and added to a sum."""
        sums = (step for step in self.code if step.verb in ("add", "fma", "atom", "red"))
        summed = {term for step in sums for term in step.operands[1:]}
        return {
            (step.operands[1], step.operands[2])
            for step in self.code
            if re.search(r"\.b?f(?:16|32|64)", step.opcode)
            and (step.verb == "fma" or (step.verb == "mul" and step.operands[0] in summed))
            and step.operands[1] != step.operands[2]
            and self.loaded.issuperset(step.operands[1:3])
        }

    def combined(self, registers: set[str]) -> set[str]:
        """What comes of adding or comparing the registers with other values."""
        copies = self.onward(registers, {"mov"})
        steps = [s for s in self.code if s.verb in COMBINES - {"mov"} and copies.intersection(s.operands[1:])]
        return self.onward(self.results(steps), COMBINES)

    def reduction(self) -> str:
        shuffles = [s for s in self.code if re.match(r"shfl\.(?:sync\.)?(?:down|bfly|up)", s.opcode)]
        if self.combined(self.results(shuffles)) or any(step.verb == "redux" for step in self.code):
            return "warp shuffles"
        sums = self.combined(self.from_shared)
        # In a tree each thread stores a sum of its own. One thread that adds all up stores to one place.
        own = self.onward({"%tid"}, INDEXES)
        stores = (step.operands for step in self.code if step.verb == "st" and self.is_shared(step))
        tree = any(value in sums and own.intersection(REGISTER.findall(place)) for place, value, *_ in stores)
        return "shared memory" if tree else ""

    def rescales(self) -> bool:
        """Whether an exponential scales a running sum or compares two maxima, as in an online softmax."""

        def made_by(verb: str, verbs: set[str]) -> set[str]:
            return self.onward(self.results([step for step in self.code if step.verb == verb]), verbs)

        maxima, factors = made_by("max", {"mov", "selp"}), made_by("ex2", {"mov", "selp", "mul"})
        if any(step.verb == "sub" and maxima.issuperset(step.operands[1:]) for step in self.code):
            return bool(factors)
        return any(
            step.operands[3 - side] in self.onward({step.operands[0]}, {"mov", "selp", "add", "fma"})
            for step in self.code
            if step.verb in ("mul", "fma")
            for side in (1, 2)
            if step.operands[side] in factors
        )


@lru_cache(maxsize=512)
def traits(kernel: Kernel) -> Traits:
    flows = [Flow(code) for code in kernel.functions]
    products = [(flow, flow.products()) for flow in flows]
    verbs = {opcode.partition(".")[0] for opcode in kernel.opcodes}
    return Traits(
        tensor_formats=frozenset(map(tensor_format, filter(TENSOR_INSTRUCTION.match, kernel.opcodes))),
        scalar_products=any(pairs for _, pairs in products),
        shared_operands=any(
            flow.onward(flow.from_shared, CARRIES | {"mul"}) & {value for pair in pairs for value in pair}
            for flow, pairs in products
        ),
        reuses_operands=any(
            uses > 1 for _, pairs in products for uses in Counter(v for pair in pairs for v in pair).values()
        ),
        local_arrays=any(opcode.startswith("ld.local") for opcode in kernel.opcodes),
        exponentials="ex2" in verbs,
        reduction=next(filter(None, (flow.reduction() for flow in flows)), ""),
        exchanges=bool(verbs & {"shfl", "atom", "red"}) or any(flow.from_shared for flow in flows),
        has_calls=len(kernel.functions) > 1,
    )

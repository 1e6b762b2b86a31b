"""The operands and transposes of a team's calls of cuBLAS."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpt2_prof.core.places import Place
from gpt2_prof.source.call_kinds import plain_name
from gpt2_prof.source.rewriting.threads import resolved
from gpt2_prof.source.rewriting.written import callee, names_in
from gpt2_prof.source.syntax import bare
from gpt2_prof.source.values import Expression
from gpt2_prof.source.walk import passed_by

# The positions of A, B and the result among each function's arguments.
OPERANDS = {
    "cublasSgemm": (7, 9, 12),
    "cublasSgemmStridedBatched": (7, 10, 14),
    "cublasGemmEx": (7, 10, 14),
    "cublasGemmStridedBatchedEx": (7, 11, 16),
    "cublasLtMatmul": (3, 5, 10),
}
TRANSPOSED = {"CUBLAS_OP_N": False, "CUBLAS_OP_T": True}


class GemmOperand(NamedTuple):
    name: str
    is_transposed: bool


class GemmCall(NamedTuple):
    function: str
    places: Sequence[Place]  # of the calls that lead to it, of itself, and of its flags and operands
    a: GemmOperand
    b: GemmOperand
    result: str

    @property
    def is_batched(self) -> bool:
        return "Batched" in self.function


def _name(pointer: Expression) -> str:
    """Return the variable that a pointer begins with. A helper's parameter has its caller's name."""
    if not (names := names_in(bare(pointer.node))):
        return pointer.node.text
    passed = pointer.frame.arguments.get(names[0].text)
    return _name(passed[0]) if passed else names[0].text


def _lt_transposes(reached: Sequence[Expression]) -> list[bool | None]:
    """cuBLASLt takes them as attributes. They are known if the code sets only A's, to a transpose."""
    names = {part.node.text for part in reached if part.is_name}
    settings = {name for name in names if re.search(r"_TRANS[ABC]$|_ORDER|^CUBLAS_OP_", name)}
    return [True, False] if settings == {"CUBLASLT_MATMUL_DESC_TRANSA", "CUBLAS_OP_T"} else [None, None]


def gemm_calls(reached: Sequence[Expression]) -> Iterator[GemmCall]:
    """Yield the products among a host function's nodes, if constants settle their transposes."""
    for call in reached:
        positions = OPERANDS.get(function := plain_name(callee(call.node)))
        if not positions or len(passed := passed_by(call)) <= positions[-1]:
            continue
        flags = [TRANSPOSED.get(resolved(flag).node.text) for flag in passed[1:3]]
        first, second = _lt_transposes(reached) if function == "cublasLtMatmul" else flags
        if first is not None and second is not None:
            a, b, result = (_name(passed[position]) for position in positions)
            path = [call]
            while caller := path[0].frame.caller:
                path.insert(0, caller)
            places = [part.node.place for part in (*path, *passed[1:3], *(passed[n] for n in positions))]
            yield GemmCall(function, places, GemmOperand(a, first), GemmOperand(b, second), result)

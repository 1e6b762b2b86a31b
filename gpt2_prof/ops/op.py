"""What defines an op: its C signature, the parts that a profile shows it as, and how to test it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from gpt2_prof.core.model import ModelConfig
from gpt2_prof.core.shapes import Dims, Shape, Size
from gpt2_prof.core.work import Work
from gpt2_prof.ops.problem import Operands, Problem


class Group(StrEnum):
    """Parts that an optimization usually changes together. The charts have one shade for each."""

    MATMULS = "matmuls"
    ATTENTION_PRODUCTS = "attention products"
    ATTENTION = "attention"  # one whose kernels can't be told apart
    SOFTMAX = "softmax"
    LAYERNORM = "layernorm"
    ELEMENTWISE = "elementwise ops"
    OTHER = "other work"


@dataclass(frozen=True)
class Part:
    """A row of the report's tables: an op, one of its call sites, or some of its kernels."""

    name: str
    group: Group
    work: Callable[[Shape, ModelConfig], Work | None] = lambda *_: None  # of one call
    calls: Callable[[ModelConfig], int] = lambda model: model.layers  # in one pass
    is_product: bool = False  # a matrix product, which may use tensor cores
    label: str = ""  # in a table or chart; by default, the name
    noun: str = ""  # in a sentence; by default, the label
    header: str = ""  # the file with its kernels; by default, its op's


@dataclass(frozen=True)
class Op:
    name: str
    parameters: str  # in C, without qualifiers. Empty if its shim has a hand-written entry point.
    problem: Callable[[Operands], Problem]
    parts: tuple[Part, ...] = ()
    optional: bool = False  # it is built, verified and timed only where a variant defines it
    replaces: tuple[str, ...] = ()  # for a fused op, the parts whose work it does
    function_name: str = ""  # the team's function; by default NAME_forward
    shim: str = "model"  # `verify` and `run` use the model's shim. The others serve `bench` alone.
    # For a matrix product, which `bench` also takes as MxNxK: its sizes in a pass, by call site.
    products: Callable[[Shape, ModelConfig], Mapping[str, Dims]] | None = None
    bench_sizes: tuple[Size, ...] = (Shape(4, 64), Shape(4, 1024))  # the default for --shape
    range_dims: str = ""  # M, N and K as C expressions, if they belong in its NVTX range's name
    # The outputs that a kernel may write with TMA, which initcheck can't see, and their sizes in floats.
    cleared: Mapping[str, str] = field(default_factory=dict)

    @property
    def function(self) -> str:
        return self.function_name or f"{self.name}_forward"

    @property
    def header(self) -> str:
        return f"kernels/{self.name.replace('-', '_')}.cuh"

    @property
    def symbol(self) -> str:
        """Its entry point in the shim."""
        return f"gpt2prof_{self.name.replace('-', '_')}"

    @property
    def types(self) -> dict[str, str]:
        """Each parameter's C type, by name and in order."""
        return {name: kind for kind, name in re.findall(r"(\w+\*?) (\w+)", self.parameters)}

    @property
    def multiplies(self) -> bool:
        """Only such an op may round to TF32."""
        return self.products is not None or any(part.is_product for part in self.parts)

    def is_defined_in(self, source: str) -> bool:
        """Whether a header has this function with parameters of these types, whatever their qualifiers."""
        parameters = (
            rf"[^,()*]*\b{kind.rstrip('*')}\b[^,()*]*" + (r"\*[^,()*]*" if "*" in kind else "")
            for kind in self.types.values()
        )
        return bool(re.search(rf"\b{self.function}\s*\({','.join(parameters)}\)", source))

"""What is known of a variant's kernels by name: whose they are, what they are for, and their arithmetic."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpt2_prof.analysis.counters import Counters
from gpt2_prof.analysis.profile import NOT_KERNELS as NOT_KERNELS
from gpt2_prof.analysis.profile import KernelConfig
from gpt2_prof.core import BASELINE
from gpt2_prof.core.work import Arithmetic
from gpt2_prof.runs.manifest import KernelFacts, VariantRecord
from gpt2_prof.runs.rule_results import RuleResult

LIBRARY_NAME = re.compile(
    r"cublas|cutlass|nvjet|_xmma_|^(?:void )?(?:ampere|volta|turing|magma)_|gemv\w*<|gemmk1"
)
HELPER_NAME = re.compile(
    r"convert|cast|to_?(?:half|fp16|bf16|tf32|float)|float2|f2h|h2f|transpos|pad_|_pad|bias|copy|scale"
    "|fill|clear|zero",
    re.I,
)
MAIN_NAME = re.compile("matmul|gemm|mma|reduc|split", re.I)  # adding up split sums is part of the product
FORMAT_NAMES = {
    Arithmetic.TF32: re.compile(r"tf32|tensorop_s1688gemm(?!_b?f16)|nvjet_(?:sm\d+_)?sss"),
    Arithmetic.BF16: re.compile("bf16"),
    Arithmetic.FP16: re.compile(r"f16|fp16|__half|h\d+gemm|nvjet_(?:sm\d+_)?h"),
    Arithmetic.TENSOR: re.compile("tensorop|wg?mma"),
}
FP32_NAME = re.compile("sgemm|ffma|simt")  # as cuBLAS names its kernels


@dataclass(frozen=True)
class KnownKernels:
    """A variant's kernels.

    `facts` is empty for an import, and for a run of format 1, where names and the rules stand in.
    """

    facts: Mapping[str, KernelFacts]
    formats: Sequence[str] = ()  # of the variant's tensor instructions, as the precision rule found them
    only_fp32: bool = False  # no code of the build can round to a shorter format

    @classmethod
    def of(cls, record: VariantRecord, rules: Sequence[RuleResult]) -> "KnownKernels":
        formats = [name for rule in rules if rule.rule == "precision" for name in rule.formats]
        only_fp32 = record.precision == "fp32" or (not record.precision and record.name == BASELINE)
        return cls(record.kernels, formats, only_fp32)

    def in_library(self, kernel: KernelConfig) -> bool:
        return kernel.kernel not in self.facts and bool(LIBRARY_NAME.search(kernel.kernel_full))

    def may_multiply(self, name: str) -> bool:
        return self.facts[name].multiplies if name in self.facts else not name.startswith(NOT_KERNELS)

    def is_helper(self, name: str) -> bool:
        """Whether a launch inside a matrix product only prepares or finishes its data."""
        if name.startswith(NOT_KERNELS):
            return True
        if name in self.facts:
            return not self.facts[name].multiplies and not re.search("reduc|split", name, re.I)
        return bool(HELPER_NAME.search(name)) and not MAIN_NAME.search(name)

    def _tensor_format(self, kernel: KernelConfig) -> Arithmetic | None:
        formats = self.facts[kernel.kernel].tensor_formats if kernel.kernel in self.facts else self.formats
        if len(set(formats)) == 1 and formats[0] in Arithmetic.__members__ and not self.in_library(kernel):
            return Arithmetic(formats[0])
        return next((kind for kind, name in FORMAT_NAMES.items() if name.search(kernel.kernel_full)), None)

    def arithmetic(
        self, kernel: KernelConfig, counters: Counters | None, beats_fp32: bool
    ) -> Arithmetic | None:
        """Return the arithmetic of a matrix product's kernel, by the best evidence at hand."""
        named = self._tensor_format(kernel)
        if facts := self.facts.get(kernel.kernel):
            return (named or Arithmetic.TENSOR) if facts.tensor_formats else Arithmetic.FP32
        if counters and counters.uses_tensor_cores is not None:
            return (named or Arithmetic.TENSOR) if counters.uses_tensor_cores else Arithmetic.FP32
        if named or beats_fp32:
            return named or Arithmetic.TENSOR
        return Arithmetic.FP32 if self.only_fp32 or FP32_NAME.search(kernel.kernel_full) else None

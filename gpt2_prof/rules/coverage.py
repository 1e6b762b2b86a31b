"""Whether each part of the model uses an overlay's technique: yes, no, or the build doesn't tell."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from gpt2_prof.rules.traits import traits
from gpt2_prof.toolchain.program import Program, Reach
from gpt2_prof.toolchain.ptx import Kernel
from gpt2_prof.workspace.assignment import Part

Answer = Literal["yes", "no", "unsure"]
Test = Callable[[Kernel], tuple[Answer, str]]
PRODUCTS: tuple[Part, Part] = ("qk", "pv")
PART_NAMES = {"qk": "QK^T", "pv": "PV"}


@dataclass(frozen=True)
class Use:
    parts: str  # as a reader knows them
    count: int  # how many of the assignment's parts that is
    answer: Answer
    evidence: str


def op_of(part: Part) -> str:
    return "attention" if part in (*PRODUCTS, "softmax") else part


def names(kernels: Iterable[Kernel]) -> list[str]:
    return sorted({kernel.name for kernel in kernels})


def listed(words: Sequence[str]) -> str:
    return ", ".join(words[:4]) + (f" and {len(words) - 4} more" if len(words) > 4 else "")


def tiles(kernel: Kernel) -> tuple[Answer, str]:
    found = traits(kernel)
    if found.shared_operands and found.reuses_operands:
        return "yes", "reuses in registers what it stages in shared memory"
    if found.tensor_formats:
        return "unsure", "multiplies on tensor cores"
    if found.exchanges and (found.local_arrays or found.has_calls):
        return "unsure", "keeps its tile in local memory or behind a call, where reuse can't be seen"
    if found.shared_operands:
        return "no", "tiles in shared memory only: each loaded value goes into one product"
    return "no", "takes no operand from shared memory"


def uses_tensor_cores(kernel: Kernel) -> tuple[Answer, str]:
    formats = sorted(traits(kernel).tensor_formats)
    return (
        ("yes", f"has {'/'.join(formats)} tensor instructions")
        if formats
        else ("no", "has no tensor instruction")
    )


def reduces(kernel: Kernel) -> tuple[Answer, str]:
    found = traits(kernel)
    if found.reduction:
        return "yes", f"reduces through {found.reduction}"
    if found.exchanges:
        return "unsure", "shares values between threads, but no reduction tree was recognised"
    return "no", "shares nothing between threads"


def multiplies_itself(_: Kernel) -> tuple[Answer, str]:
    return "no", "computes the product without cuBLAS"


TESTS: dict[str, Test] = {
    "tiling": tiles,
    "tensor-cores": uses_tensor_cores,
    "reduction": reduces,
    "cublas": multiplies_itself,
}


def _best(kernels: Sequence[Kernel], test: Test, otherwise: str) -> tuple[Answer, str]:
    """The most favourable answer, with the kernels that give it."""
    verdicts = [(kernel, *test(kernel)) for kernel in kernels]
    for wanted in ("yes", "unsure", "no"):
        if same := [(kernel, answer, why) for kernel, answer, why in verdicts if answer == wanted]:
            _, answer, why = same[0]
            return answer, f"{listed(names(kernel for kernel, _, reason in same if reason == why))}: {why}"
    return "no", otherwise


def _candidates(part: Part, reach: Reach) -> list[Kernel]:
    if part == "softmax":  # it may be spread over several kernels, or fused with a product
        return [k for k in reach.kernels if traits(k).exponentials or not traits(k).multiplies]
    if part in ("matmul", *PRODUCTS):
        return [k for k in reach.kernels if traits(k).multiplies] or list(reach.kernels)
    return list(reach.kernels)


def _technique_in(part: Part, technique: str, reach: Reach) -> tuple[Answer, str]:
    if technique == "cublas" and reach.cublas_products:
        return "yes", f"calls {listed(reach.cublas_products)}"
    kernels = _candidates(part, reach)
    if part == "softmax" and not any(traits(kernel).reduction for kernel in kernels):
        kernels = [kernel for kernel in kernels if traits(kernel).exponentials]
    return _best(kernels, TESTS[technique], "reaches no kernel of its own")


def _use(part: Part, technique: str, program: Program, baseline: Program) -> tuple[Answer, str]:
    now, before = program.ops[op_of(part)], baseline.ops[op_of(part)]
    kernels = {kernel.outline for kernel in _candidates(part, now)}
    unchanged = kernels <= before.outline and now.cublas == before.cublas
    if technique not in TESTS:
        if not unchanged:
            return "yes", "runs other code than the baseline"
        same = (now.host_digest, now.device_digest) == (before.host_digest, before.device_digest)
        return "no" if same else "unsure", "runs the baseline's instructions"
    answer, evidence = _technique_in(part, technique, now)
    if answer == "yes" and unchanged:
        return "unsure", f"{evidence}, but so does the baseline, with the same instructions"
    if answer == "no":
        # A fused kernel that gpt2.cuh calls by another name, or one behind a pointer, belongs to no op.
        in_ops = {kernel for reach in program.ops.values() for kernel in reach.kernels}
        loose = [k for k in (*program.forward.kernels, *program.untraced.kernels) if k not in in_ops]
        calls = program.whole.imported.difference(*(reach.imported for reach in program.ops.values()))
        elsewhere, why = _technique_in(part, technique, Reach(tuple(loose), calls, ""))
        if elsewhere == "yes":
            return "unsure", f"{evidence}; code that can't be traced to an op does: {why}"
    return answer, evidence


def _plain_products(technique: str, reach: Reach) -> tuple[list[Kernel], list[str]]:
    """The kernels that multiply without the technique, and the names of those that have it."""
    products = [kernel for kernel in reach.kernels if traits(kernel).multiplies]
    converted = names(kernel for kernel in products if TESTS[technique](kernel)[0] == "yes")
    return [kernel for kernel in products if kernel.name not in converted], converted


def _one_part(part: Part, technique: str, program: Program, baseline: Program) -> Use:
    answer, evidence = _use(part, technique, program, baseline)
    if answer == "yes" and part == "matmul" and technique in TESTS:
        plain, _ = _plain_products(technique, program.ops["matmul"])
        if plain:
            answer, evidence = "unsure", f"{evidence}, but some calls may go to {listed(names(plain))}"
    return Use(PART_NAMES.get(part, part), 1, answer, evidence)


def _both_products(technique: str, program: Program, baseline: Program) -> list[Use]:
    """Nothing in a build says which kernel is QK^T and which PV, so look for one that is left over."""
    answer, evidence = _use("qk", technique, program, baseline)
    judged = answer == "yes" and technique in TESTS
    plain, converted = _plain_products(technique, program.ops["attention"]) if judged else ([], [])
    if not plain:
        return [Use("QK^T and PV", 2, answer, evidence)]
    # One of the baseline's two kernels is a product left as it was. Any other may be a mere fallback.
    old = {kernel.digest for kernel in baseline.ops["attention"].kernels if traits(kernel).multiplies}
    left_behind = len(converted) < 2 and len(old) == 2 and len(plain) == 1 and plain[0].digest in old
    other = f"attention also reaches {_best(plain, TESTS[technique], '')[1]}"
    return [
        Use("one of attention's products", 1, "yes", evidence),
        Use("the other product", 1, "no" if left_behind else "unsure", other),
    ]


def coverage(technique: str, parts: Sequence[Part], program: Program, baseline: Program) -> list[Use]:
    paired = set(PRODUCTS) <= set(parts)
    single = [part for part in parts if not (paired and part in PRODUCTS)]
    uses = [_one_part(part, technique, program, baseline) for part in single]
    return uses + (_both_products(technique, program, baseline) if paired else [])

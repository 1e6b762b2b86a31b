"""Whether each part of the model uses an overlay's technique: yes, no, or the build doesn't tell."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gpt2_prof.core.words import first_few
from gpt2_prof.ops import OP_OF_PART, PRODUCTS
from gpt2_prof.techniques.technique import Answer, KernelRule, Technique, best_of
from gpt2_prof.toolchain.program import Program, Reach
from gpt2_prof.toolchain.ptx import Kernel
from gpt2_prof.toolchain.traits import traits

ATTENTION_PRODUCTS = ("qk", "pv")
PART_NAMES = {"qk": "QK^T", "pv": "PV"}


@dataclass(frozen=True)
class Use:
    parts: str  # as a reader knows them
    count: int  # how many of the assignment's parts that is
    answer: Answer
    evidence: str


def names(kernels: Iterable[Kernel]) -> list[str]:
    return sorted({kernel.name for kernel in kernels})


def _candidates(part: str, reach: Reach) -> list[Kernel]:
    if part == "softmax":  # it may be spread over several kernels, or fused with a product
        return [k for k in reach.kernels if traits(k).exponentials or not traits(k).multiplies]
    if part in PRODUCTS:
        return [k for k in reach.kernels if traits(k).multiplies] or list(reach.kernels)
    return list(reach.kernels)


def _technique_in(part: str, technique: Technique, rule: KernelRule, reach: Reach) -> tuple[Answer, str]:
    if calls := technique.library_calls(reach):
        return "yes", f"calls {first_few(calls)}"
    kernels = _candidates(part, reach)
    if part == "softmax" and not any(traits(kernel).reduction for kernel in kernels):
        kernels = [kernel for kernel in kernels if traits(kernel).exponentials]
    return best_of(kernels, rule, "reaches no kernel of its own")


def _use(part: str, technique: Technique | None, program: Program, baseline: Program) -> tuple[Answer, str]:
    now, before = program.ops[OP_OF_PART[part].name], baseline.ops[OP_OF_PART[part].name]
    kernels = {kernel.outline for kernel in _candidates(part, now)}
    unchanged = kernels <= before.outline and now.cublas == before.cublas
    if not (technique and technique.rule):
        if not unchanged:
            return "yes", "runs other code than the baseline"
        same = (now.host_digest, now.device_digest) == (before.host_digest, before.device_digest)
        return "no" if same else "unsure", "runs the baseline's instructions"
    answer, evidence = _technique_in(part, technique, technique.rule, now)
    if answer == "yes" and unchanged:
        return "unsure", f"{evidence}, but so does the baseline, with the same instructions"
    if answer == "no":
        # A fused kernel that gpt2.cuh calls by another name, or one behind a pointer, belongs to no op.
        in_ops = {kernel for reach in program.ops.values() for kernel in reach.kernels}
        loose = [k for k in (*program.forward.kernels, *program.untraced.kernels) if k not in in_ops]
        calls = program.whole.imported.difference(*(reach.imported for reach in program.ops.values()))
        elsewhere, why = _technique_in(part, technique, technique.rule, Reach(tuple(loose), calls, ""))
        if elsewhere == "yes":
            return "unsure", f"{evidence}; code that can't be traced to an op does: {why}"
    return answer, evidence


def _plain_products(rule: KernelRule, reach: Reach) -> tuple[list[Kernel], list[str]]:
    """The kernels that multiply without the technique, and the names of those that have it."""
    products = [kernel for kernel in reach.kernels if traits(kernel).multiplies]
    converted = names(kernel for kernel in products if rule(kernel)[0] == "yes")
    return [kernel for kernel in products if kernel.name not in converted], converted


def _one_part(part: str, technique: Technique | None, program: Program, baseline: Program) -> Use:
    answer, evidence = _use(part, technique, program, baseline)
    rule = technique.rule if technique and answer == "yes" and part == "matmul" else None
    if rule and (plain := _plain_products(rule, program.ops["matmul"])[0]):
        answer, evidence = "unsure", f"{evidence}, but some calls may go to {first_few(names(plain))}"
    return Use(PART_NAMES.get(part, part), 1, answer, evidence)


def _both_products(technique: Technique | None, program: Program, baseline: Program) -> list[Use]:
    """Judge attention's two products.

    Nothing in a build says which kernel is QK^T and which PV, so look for one that is left over.
    """
    answer, evidence = _use("qk", technique, program, baseline)
    rule = technique.rule if technique and answer == "yes" else None
    plain, converted = _plain_products(rule, program.ops["attention"]) if rule else ([], [])
    if not (rule and plain):
        return [Use("QK^T and PV", 2, answer, evidence)]
    # If the plain kernel is one of the baseline's two, that product was not converted. Any other plain
    # kernel may only be a fallback for odd sizes.
    old = {kernel.digest for kernel in baseline.ops["attention"].kernels if traits(kernel).multiplies}
    left_behind = len(converted) < 2 and len(old) == 2 and len(plain) == 1 and plain[0].digest in old
    other = f"attention also reaches {best_of(plain, rule, '')[1]}"
    return [
        Use("one of attention's products", 1, "yes", evidence),
        Use("the other product", 1, "no" if left_behind else "unsure", other),
    ]


def coverage(
    technique: Technique | None, parts: Sequence[str], program: Program, baseline: Program
) -> list[Use]:
    paired = set(ATTENTION_PRODUCTS) <= set(parts)
    single = [part for part in parts if not (paired and part in ATTENTION_PRODUCTS)]
    uses = [_one_part(part, technique, program, baseline) for part in single]
    return uses + (_both_products(technique, program, baseline) if paired else [])

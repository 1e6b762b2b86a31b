"""Checking an op once in a run, however many variants have its code. Each variant's passes are its own."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gpt2_prof.core import Precision
from gpt2_prof.ops import OPS
from gpt2_prof.runs.checks import Check, Visit
from gpt2_prof.runs.manifest import Manifest, VariantRecord


@dataclass(frozen=True)
class RightOp:
    """Every check of an op that passed them all, and the visits that those offered."""

    variant: str
    precision: Precision | None
    checks: list[Check]
    visits: list[Visit]


def _suits(op: str, precision: Precision | None, variant: VariantRecord) -> bool:
    """Whether a pass within that precision's limits is one within the variant's. Only products' differ."""
    return not OPS[op].multiplies or precision in ("fp32", variant.precision)


def first_owners(manifest: Manifest, variant: VariantRecord) -> set[str]:
    """Return the earlier variants that are the first to have the code of one of this variant's ops."""
    owners = {
        op: other.name
        for other in reversed(manifest.before(variant))
        for op, digest in variant.paths.digests.items()
        if other.paths.digests.get(op) == digest and _suits(op, other.precision, variant)
    }
    return set(owners.values())


@dataclass
class RightOps:
    by_digest: dict[str, RightOp] = field(default_factory=dict)

    def add(self, variant: VariantRecord, checks: Sequence[Check], visits: Sequence[Visit]) -> None:
        """Keep the ops that were right. The cases with the KV cache are left to each variant that has one."""
        for op, digest in variant.paths.digests.items():
            own = [check for check in checks if check.op == op]
            if own and all(check.passed and not check.excused for check in own):
                alone = [check for check in own if not check.shape.new]
                calls = [visit for visit in visits if visit.call and visit.call.op == op]
                self.by_digest.setdefault(digest, RightOp(variant.name, variant.precision, alone, calls))

    def of(self, variant: VariantRecord) -> dict[str, RightOp]:
        """Return those of a variant's ops that need no checks of their own."""
        known = {op: self.by_digest.get(digest) for op, digest in variant.paths.digests.items()}
        return {op: right for op, right in known.items() if right and _suits(op, right.precision, variant)}

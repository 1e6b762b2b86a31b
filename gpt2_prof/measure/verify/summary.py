"""The record of a verification, from all its checks. Of a scan's thousand it keeps the few that tell most."""

from collections.abc import Iterator, Sequence

from gpt2_prof.core.containers import grouped
from gpt2_prof.measure.verify.cases import CONTROLS
from gpt2_prof.measure.verify.likely_causes import with_likely_causes
from gpt2_prof.measure.verify.scan import Scanner, ScanPlan
from gpt2_prof.runs.checks import Check, Scan, Verification, Visit, first_warnings

KEPT = 3  # of the failures in an op's scan, and of the differences that are excused


def _kept(checks: Sequence[Check]) -> Iterator[Check]:
    """Yield the usual checks, and the first of a scan's that are not simply right.

    Only a failure keeps its kernels.
    """
    odd = (check for check in checks if check.scanned and (check.excused or not check.passed))
    telling = [check for own in grouped(odd, lambda c: (c.op, c.passed)).values() for check in own[:KEPT]]
    telling += [alike[0] for alike in grouped(first_warnings(checks), lambda c: (c.op, c.warning)).values()]
    for check in checks:
        if not check.scanned or any(check is other for other in telling):
            yield check.model_copy(update={"kernels": []}) if check.passed else check


def _scans(checks: Sequence[Check]) -> list[Scan]:
    return [
        Scan(
            op=op,
            site=site,
            alignment=alignment,
            right=[check.shape for check in alike if check.passed and not check.excused],
            wrong=[check.shape for check in alike if not check.passed],
            relative_error=max(check.relative_error or 0 for check in alike),
        )
        for (op, site, alignment), alike in grouped(
            (check for check in checks if check.scanned), lambda c: (c.op, c.site, c.alignment)
        ).items()
    ]


def _cheapest(visits: Sequence[Visit], kernels: set[str]) -> list[Visit]:
    """Return the cheapest visit of each kernel. An op's call is preferred, since its buffers lie apart."""
    chosen, left = [], set(kernels)
    for visit in sorted(visits, key=lambda visit: (not visit.call, visit.work)):
        if new := sorted(left.intersection(visit.kernels)):
            chosen.append(visit.model_copy(update={"kernels": new}))
            left.difference_update(new)
    return [*chosen, Visit(kernels=sorted(left), work=0)] if left else chosen


def summarised(checks: Sequence[Check], visits: Sequence[Visit], plan: ScanPlan | None) -> Verification:
    explained = with_likely_causes([check for check in checks if check.site not in CONTROLS])
    verification = Verification(checks=list(_kept(explained)), scans=_scans(explained))
    if plan:
        launched, known = {kernel for check in checks for kernel in check.kernels}, plan.paths.kernels
        reachable = {kernel for op in {check.op for check in checks} for kernel in known.get(op, ())}
        verification.unlaunched = sorted(reachable - launched)
        verification.visits = _cheapest(visits, launched & set().union(*known.values()))
        scanner = Scanner(plan, checks)
        next(scanner.cases(), None)  # which passes over all that was tried or left out
        verification.too_large = list(dict.fromkeys(case.shape for case in scanner.too_large))
        verification.too_slow = list(dict.fromkeys(case.shape for case in scanner.too_slow))
    return verification

"""The record of a verification, from all its checks. Of a scan's thousand it keeps the few that tell most."""

from collections.abc import Iterator, Sequence

from gpt2_prof.core.containers import grouped
from gpt2_prof.measure.verify.likely_causes import with_likely_causes
from gpt2_prof.measure.verify.scan import Scanner, ScanPlan
from gpt2_prof.runs.checks import Check, Scan, Verification, Visit, first_warnings
from gpt2_prof.workloads import WORKLOADS
from gpt2_prof.workloads.hard_weights import CUT_MODEL

KEPT_FAILURES = 3  # of each op's scan


def _kept(checks: Sequence[Check]) -> Iterator[Check]:
    """Yield the usual checks, and a scan's first failures and warnings. Only a failure keeps its kernels."""
    failures = grouped((check for check in checks if check.scanned and not check.passed), lambda c: c.op)
    warned = (alike[0] for alike in grouped(first_warnings(checks), lambda c: (c.op, c.warning)).values())
    telling = {
        id(check) for check in (*warned, *(c for own in failures.values() for c in own[:KEPT_FAILURES]))
    }
    for check in checks:
        if not check.scanned or id(check) in telling:
            yield check.model_copy(update={"kernels": []}) if check.passed else check


def _scans(checks: Sequence[Check]) -> list[Scan]:
    return [
        Scan(
            op=op,
            site=site,
            alignment=alignment,
            right=[check.shape for check in alike if check.passed],
            wrong=[check.shape for check in alike if not check.passed],
            relative_error=max(check.relative_error or 0 for check in alike),
        )
        for (op, site, alignment), alike in grouped(
            (check for check in checks if check.scanned), lambda c: (c.op, c.site, c.alignment)
        ).items()
    ]


def _cheapest(visits: Sequence[Visit], known: set[str]) -> list[Visit]:
    """Return the cheapest visit of each kernel. An op's call is preferred, since its buffers lie apart."""
    chosen, reached = [], set[str]()
    for visit in sorted(visits, key=lambda visit: (not visit.call, visit.work)):
        if new := sorted(known.intersection(visit.kernels) - reached):
            chosen.append(visit.model_copy(update={"kernels": new}))
            reached.update(new)
    return chosen


def summarised(checks: Sequence[Check], visits: Sequence[Visit], plan: ScanPlan | None) -> Verification:
    controls = [check for check in checks if check.site == CUT_MODEL.name]
    explained = with_likely_causes([check for check in checks if check.site != CUT_MODEL.name])
    verification = Verification(checks=list(_kept(explained)), scans=_scans(explained))
    if plan:
        tried = {check.op for check in checks}
        reachable = {kernel for op in tried for kernel in plan.paths.kernels.get(op, ())}
        verification.unlaunched = sorted(reachable.difference(*(check.kernels for check in checks)))
        verification.visits = _cheapest(visits, set().union(*plan.paths.kernels.values()))
        verification.needs_whole_model = [c.op for c in controls if c.warning and c.op in WORKLOADS]
        scanner = Scanner(plan, checks)
        next(scanner.cases(), None)  # which passes over all that was tried or left out
        verification.too_large = list(dict.fromkeys(case.shape for case in scanner.too_large))
    return verification

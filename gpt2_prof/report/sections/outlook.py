"""The sections on the surprises, and on what to do next."""

from collections.abc import Sequence

from gpt2_prof.analysis.loans import loans_to
from gpt2_prof.analysis.prototypes import Prototypes
from gpt2_prof.core import InputError
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.units import duration
from gpt2_prof.core.words import at, listed, sentences
from gpt2_prof.diagnoses.finding import Finding
from gpt2_prof.diagnoses.findings.buried_kernel import BuriedKernel
from gpt2_prof.diagnoses.lines import cited
from gpt2_prof.proposals.bounds import Basis, bases_of, combination_name
from gpt2_prof.proposals.idea import Proposal, candidates, catalogue, choose
from gpt2_prof.report.blocks import (
    Block,
    Content,
    Heading,
    Paragraph,
    TeamText,
    html_only,
)
from gpt2_prof.report.charts.times import proposals_chart
from gpt2_prof.report.sections.narrator import Narrator

LARGE_SAVING = 0.05  # of a pass


def _line(narrator: Narrator, finding: Finding) -> str | None:
    """Give a finding's line, unless an earlier section has."""
    if not (
        finding.cause and narrator.tell(finding) and (place := cited(finding.spots, finding.case.source))
    ):
        return None
    return f"{'The grid is set' if finding.cause.in_grid else 'The cause is'} at {place}."


def findings(narrator: Narrator) -> Content | None:
    blocks = [Paragraph(sentences(f.detail, _line(narrator, f)), f"{f.headline}.") for f in narrator.findings]
    return blocks if blocks or narrator.notes.text("findings") else None


def _basis(bases: Sequence[Basis], flagged: bool, after_own: bool) -> str:
    kernels = grouped(bases, lambda basis: combination_name(basis.best))
    passes = ", and of ".join(
        f"{name} ({listed(f'{duration(basis.ms)}{at(basis.shape)}' for basis in own)})"
        for name, own in kernels.items()
    )
    gains = "After the team's own proposals, the gains" if after_own else "The gains"
    return (
        f"{gains} are upper estimates, which overlap, for the fastest {'correct ' if flagged else ''}"
        f"kernels, those of {passes}."
    )


def _first_step(narrator: Narrator, basis: Basis) -> str | None:
    """Name a kernel that the team already has, if it would save much and no finding says so."""
    host = basis.best.host
    loans = (loan for loan in loans_to(basis.results, host) if loan.group not in basis.best.borrowed)
    loan = next((loan for loan in loans if loan.saved_ms >= LARGE_SAVING * host.pass_ms), None)
    if not loan or any(isinstance(finding, BuriedKernel) for finding in narrator.findings):
        return None
    verified = ", once verified," if loan.caveat else ""
    return (
        f"Before any of them, the {loan.group} of {loan.donor.variant}{verified} would save an estimated "
        f"{duration(loan.saved_ms)}{at(basis.shape)}."
    )


def _proposal(proposal: Proposal, prototypes: Prototypes) -> list[Block]:
    plan, best = proposal.plan, proposal.best
    gain = f"{plan.bound}, it would save up to {best.gain}."
    measured = sentences(prototypes.speed_of(plan.prototype), prototypes.accuracy_of(plan.prototype))
    return [
        Heading(proposal.idea.title, 2),
        Paragraph(sentences(plan.why, plan.steps, gain, plan.check, f"The risk is that {plan.risk}.")),
        *html_only(Paragraph(measured)),
    ]


def proposals(narrator: Narrator) -> Content:
    rules, own, remarks = narrator.assignment.proposals, narrator.notes.proposals, narrator.notes.remarks
    keys, replaced = list(catalogue()), [p.replaces for p in own if p.replaces]
    if unknown := [key for key in replaced if key not in keys]:
        raise InputError(
            f"the notes replace {unknown[0]!r}, which is no proposal; choose from {', '.join(keys)}"
        )
    if len(own) > rules.most:
        remarks.append(f"the notes make {len(own)} proposals, and the assignment allows {rules.most}")
    for title in (proposal.title for proposal in own):
        letters = "".join(filter(str.isalnum, title.lower()))
        if any(key.replace("-", "").removesuffix("ing") in letters for key in rules.barred):
            remarks.append(f"the proposal {title!r} looks like one that the assignment bars")

    bases = bases_of(narrator.results, narrator.assignment)
    ranked = candidates(bases, [*rules.barred, *replaced])
    chosen = choose(ranked, rules.fewest - len(own), rules.most - len(own))
    blocks: list[Block] = []
    if len(chosen) + len(own) < rules.fewest:
        text = (
            f"The assignment asks for at least {rules.fewest} proposals, and this "
            f"{narrator.results.manifest.noun}'s data can't bound that many."
        )
        remarks.append(
            "too few proposals; profile a correct variant with nsys, or write some in the notes file"
        )
        blocks.append(Paragraph(text))
    for written in own:
        blocks += [Heading(written.title, 2), TeamText(written.nodes)]
    if chosen:
        shown = [proposal for proposal in ranked if proposal in chosen or not proposal.idea.last_resort]
        caption = "The most that each candidate could save after the repairs, as a share of today's pass."
        scope = _basis(bases, bool(narrator.results.flagged), bool(own))
        basis = Paragraph(sentences(scope, _first_step(narrator, bases[-1])))
        generated = [block for proposal in chosen for block in _proposal(proposal, narrator.prototypes)]
        blocks = [basis, *blocks, *generated, *html_only(proposals_chart(shown, chosen, caption))]
    return blocks

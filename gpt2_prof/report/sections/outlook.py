"""The sections on the surprises, and on what to do next."""

from collections.abc import Sequence

from gpt2_prof.analysis.prototypes import Prototypes
from gpt2_prof.core import InputError
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.units import duration, percent, times
from gpt2_prof.core.words import at, listed, sentences
from gpt2_prof.diagnoses.finding import Finding
from gpt2_prof.diagnoses.lines import cited
from gpt2_prof.diagnoses.time_lost import NOTABLE, faults_in
from gpt2_prof.proposals.bounds import Basis, bases_of, combination_name
from gpt2_prof.proposals.idea import WORTHWHILE, Proposal, candidates, catalogue, choose
from gpt2_prof.report.blocks import (
    Block,
    Content,
    Heading,
    Paragraph,
    TeamText,
    present,
)
from gpt2_prof.report.charts.times import proposals_chart
from gpt2_prof.report.sections.narrator import Narrator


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


def _unrepaired(bases: Sequence[Basis]) -> list[str]:
    """Return the causes that a few lines would remove from the passes, costliest first."""
    faults = (fault for basis in bases for fault in faults_in(basis.best.profile, basis.results))
    simple = sorted((f for f in faults if f.is_simple and f.share >= NOTABLE), key=lambda fault: -fault.ms)
    return list(dict.fromkeys(fault.name for fault in simple))


def _basis(bases: Sequence[Basis], unrepaired: Sequence[str], flagged: bool) -> str:
    kernels = grouped(bases, lambda basis: combination_name(basis.best))
    passes = ", and of ".join(
        f"{name}, whose {'combined pass would take' if own[0].best.borrowed else 'pass takes'} "
        + listed(f"{duration(basis.ms)}{at(basis.shape)}" for basis in own)
        for name, own in kernels.items()
    )
    faults = listed(unrepaired)
    return sentences(
        f"Each bound @{{proposals}} is arithmetic on the {bases[0].best.host.clock} times of the best "
        f"kernels{' without faults' if flagged else ''}. These are those of {passes}.",
        faults and f"Plain repairs come first, above all those of {faults}. No bound counts what they save.",
        "The bounds overlap, so they can't be added.",
    )


def _proposal(proposal: Proposal, prototypes: Prototypes) -> list[Block]:
    idea, plan, argument = proposal.idea, proposal.plan, proposal.idea.argue(proposal.best)
    gains = sorted(proposal.bounds, key=lambda gain: -gain.share)
    # A speedup over a pass that still needs repairs would understate the proposal.
    as_ratio, left = not _unrepaired([gain.basis for gain in gains]), proposal.best.repairs
    saved = listed(
        f"{duration(g.ms)}{at(g.basis.shape)}" + (f" ({times(1 / (1 - g.share))})" if as_ratio else "")
        for g in gains
    )
    risks = plan.risk, argument.risk, prototypes.accuracy_of(plan.prototype)
    gain = f"{'On that estimate, the' if left else 'The'} pass would shorten by up to {saved}."
    measured = prototypes.speed_of(plan.prototype)
    return [
        Heading(idea.title, 2),
        Paragraph(argument.why, lead="Why."),
        Paragraph(plan.how, lead="How."),
        Paragraph(sentences(left, argument.bound, gain, measured), lead="Gain."),
        Paragraph(sentences(*risks, plan.check), lead="Risk and check."),
    ]


def _passed_over(others: Sequence[Proposal], prototypes: Prototypes) -> list[Block]:
    """Describe the candidates that were not proposed, but have been measured."""
    paragraphs = []
    for proposal in others:
        best, plan = proposal.best, proposal.idea.plan
        if best.share >= WORTHWHILE and (quote := prototypes.speed_of(plan.prototype)):
            bound = f"The bound is {percent(best.share)} of the pass{at(best.basis.shape)}."
            text = sentences(bound, quote, plan.risk, prototypes.accuracy_of(plan.prototype))
            paragraphs.append(Paragraph(text, lead=f"{proposal.idea.title}."))
    return [Heading("Measured, but not proposed", 2, numbered=False), *paragraphs] if paragraphs else []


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
    if chosen:
        shown = [proposal for proposal in ranked if proposal in chosen or not proposal.idea.last_resort]
        unrepaired = _unrepaired(bases)
        caption = sentences(
            "The bound on each candidate.",
            bool(unrepaired) and "It is what remains after the repairs, which also shorten the pass.",
            any(proposal.idea.changes_model for proposal in shown)
            and "Int4 weights would change the model, so they rank last.",
            "The next milestone's own list is left out.",
        )
        blocks += present(
            Paragraph(_basis(bases, unrepaired, bool(narrator.results.flagged))),
            proposals_chart(shown, chosen, caption),
        )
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
    for proposal in chosen:
        blocks += _proposal(proposal, narrator.prototypes)
    others = [proposal for proposal in ranked if proposal not in chosen and narrator.own_kernels]
    return blocks + _passed_over(others, narrator.prototypes)

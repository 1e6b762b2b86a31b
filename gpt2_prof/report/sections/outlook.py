"""Sections 4 and 5: the surprises, and what to do next."""

from collections.abc import Sequence

from gpt2_prof.analysis.findings import FEWEST, top_findings
from gpt2_prof.analysis.proposals import CATALOGUE, WORTHWHILE, Basis, Proposal, bases_of, candidates, choose
from gpt2_prof.analysis.prototypes import Prototypes
from gpt2_prof.analysis.words import at, duration, listed, named, percent, sentences, times
from gpt2_prof.core.errors import InputError
from gpt2_prof.report.blocks import Block, Heading, Paragraph, TeamText, present
from gpt2_prof.report.charts.times import proposals_chart
from gpt2_prof.report.sections.narrator import Narrator


def findings(narrator: Narrator) -> list[Block]:
    found = top_findings(narrator.results, narrator.assignment)
    blocks = present(Heading("Findings"))
    if len(found) > 1:
        blocks.append(Paragraph("In order of the time at stake, as a share of the pass in which each shows."))
    for finding in found:
        whose = f"{named(finding.stake_of.variant)}'s pass"
        stake = f"At stake: {duration(finding.stake_ms)}, {percent(finding.share)} of {whose}."
        blocks += [Heading(finding.title, 2), Paragraph(sentences(finding.text, stake))]
    if len(found) < FEWEST:
        text = (
            f"The data supports {'no further' if found else 'no'} finding. Most come from contrasts, which "
            "need several variants at two shapes, under both profilers."
        )
        blocks.append(Paragraph(text))
    return blocks + present(narrator.notes.text("findings"))


def _basis(bases: Sequence[Basis]) -> str:
    descriptions = {str(basis.best) for basis in bases}
    if len(descriptions) == 1:
        passes = f"those of {bases[0].best}, which make a pass of " + listed(
            f"{duration(b.ms)}{at(b.shape)}" for b in bases
        )
    else:
        passes = "those of " + ", and of ".join(f"{b.best}{at(b.shape)} ({duration(b.ms)})" for b in bases)

    return sentences(
        f"Each bound is arithmetic on the {bases[0].best.host.clock} times of this run's best kernels "
        f"@{{proposals}}. These are {passes}. The bounds overlap, so they can't be added.",
    )


def _proposal(proposal: Proposal, prototypes: Prototypes) -> list[Block]:
    entry, case = proposal.entry, proposal.best.case
    gains = sorted(proposal.gains, key=lambda gain: -gain.share)
    saved = listed(f"{duration(g.ms)}{at(g.shape)} ({times(1 / (1 - g.share))})" for g in gains)
    gain = f"The pass would shorten by up to {saved}."
    return [
        Heading(entry.title, 2),
        Paragraph(case.evidence, lead="Why."),
        Paragraph(entry.plan, lead="How."),
        Paragraph(sentences(case.bound, gain, prototypes.quote(entry.prototype)), lead="Gain."),
        Paragraph(
            sentences(entry.risk, case.risk, prototypes.cost(entry.prototype), entry.check),
            lead="Risk and check.",
        ),
    ]


def _passed_over(others: Sequence[Proposal], prototypes: Prototypes) -> list[Block]:
    """Those of the remaining candidates that have been tried."""
    paragraphs = [
        Paragraph(
            sentences(
                f"The bound is {percent(proposal.best.share)} of the pass{at(proposal.best.shape)}.",
                quote,
                proposal.entry.risk,
                prototypes.cost(proposal.entry.prototype),
            ),
            lead=f"{proposal.entry.title}.",
        )
        for proposal in others
        if proposal.best.share >= WORTHWHILE and (quote := prototypes.quote(proposal.entry.prototype))
    ]
    return [Heading("Measured, but not proposed", 2, numbered=False), *paragraphs] if paragraphs else []


def proposals(narrator: Narrator, prototypes: Prototypes) -> list[Block]:
    rules, own = narrator.assignment.proposals, narrator.notes.proposals
    keys, replaced = [entry.key for entry in CATALOGUE], [p.replaces for p in own if p.replaces]
    if unknown := [key for key in replaced if key not in keys]:
        raise InputError(
            f"the notes replace {unknown[0]!r}, which is no proposal; choose from {', '.join(keys)}"
        )
    if len(own) > rules.most:
        narrator.notes.remarks.append(
            f"the notes make {len(own)} proposals, and the assignment allows {rules.most}"
        )
    for title in (proposal.title for proposal in own):
        letters = "".join(filter(str.isalnum, title.lower()))
        if any(key.replace("-", "").removesuffix("ing") in letters for key in rules.barred):
            narrator.notes.remarks.append(f"the proposal {title!r} looks like one that the assignment bars")

    bases = bases_of(narrator.results, narrator.assignment)
    ranked = candidates(bases, [*rules.barred, *replaced])
    chosen = choose(ranked, rules.fewest - len(own), rules.most - len(own))
    blocks = present(Heading("Proposed optimizations"))
    if chosen:
        shown = [proposal for proposal in ranked if proposal in chosen or not proposal.entry.last_resort]
        caption = (
            "The bound on each candidate. One that changes the model ranks last, and the next milestone's "
            "own list is left out."
        )
        blocks += present(Paragraph(_basis(bases)), proposals_chart(shown, chosen, caption))
    if len(chosen) + len(own) < rules.fewest:
        text = (
            f"The assignment asks for at least {rules.fewest} proposals, and this run's data can't bound "
            "that many. Profile a correct variant with nsys at a known shape, or write proposals in the "
            "notes file."
        )
        blocks.append(Paragraph(text))
    for written in own:
        blocks += [Heading(written.title, 2), TeamText(written.nodes)]
    for proposal in chosen:
        blocks += _proposal(proposal, prototypes)
    others = [proposal for proposal in ranked if proposal not in chosen]
    return blocks + present(*_passed_over(others, prototypes), narrator.notes.text("proposals"))

"""Gathering the figures that the team may quote: the run's times, and whatever the report derives."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gpt2_prof.analysis.profile import Profile, steps_of
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import Shape
from gpt2_prof.ops import OP_OF_PART, group_noun, group_of, label, noun
from gpt2_prof.report.blocks import Block, Bullets, Chart, Heading, Notice, Paragraph, SourceListing, Table
from gpt2_prof.report.notes.claims.record import (
    ALL_KERNELS,
    PASS,
    PYTORCH,
    Breadth,
    MeasuredTime,
    QuotedFigure,
    RunFigures,
)
from gpt2_prof.report.notes.claims.statements import CLAUSE_END, SENTENCE_END, normalized, pieces, stated_in
from gpt2_prof.report.notes.claims.verdicts import ONE_CALL, gist
from gpt2_prof.techniques.titles import title_of
from gpt2_prof.workspace.assignment import Assignment

IDLE = "the GPU's idle time"
WHOLE_PASS = ("pass", "end-to-end", "end to end", "overall", "whole model", "total")
GENERATING = (
    "generation",
    "generating",
    "generate",
    "per token",
    "a token",
    "each token",
    "first token",
    "tokens/s",
    "tokens per",
    "decode",
    "decoding",
    "prefill",
    "kv",
    "step",
)
SYNONYMS = {"matmul": ("gemm", "matrix multiplication", "matrix multiply"), "layernorm": ("layer norm",)}


def _size(shape: Shape | None) -> str:
    return f"{shape.B}x{shape.T}" if shape else ""


def _totals_with(part: str) -> list[str]:
    """Return the sums that a part counts towards."""
    in_attention = any(OP_OF_PART[step].name == "attention" for step in steps_of(part) if step in OP_OF_PART)
    return [group_noun(group_of(part)), *(["all of attention"] if in_attention else [])]


class _Gatherer:
    def __init__(self) -> None:
        self.times: list[MeasuredTime] = []
        self.phrases: dict[str, set[str]] = defaultdict(set)

    def name(self, subject: str, *phrases: str) -> None:
        for phrase in phrases:
            for spelling in (phrase, *SYNONYMS.get(phrase, ())):
                self.phrases[normalized(spelling)].add(subject)

    def add_profile(self, profile: Profile, beside: Sequence[Profile], phase: str) -> None:
        def add(subject: str, ms: float, calls: float | None = 1, breadth: Breadth = Breadth.GROUP) -> None:
            key = profile.variant, subject, _size(profile.shape), f"{profile.clock} {phase}"
            self.times.append(MeasuredTime(*key, ms, calls or 1, Breadth.PART if phase else breadth))

        add(ALL_KERNELS, profile.ms, breadth=Breadth.GROUP if profile.timed_ms else Breadth.WHOLE)
        add(IDLE, profile.idle_ms, breadth=Breadth.PART)
        totals: dict[str, float] = defaultdict(float)
        for part in profile.parts.values():
            steps = {part.name, *steps_of(part.name)}
            ops = {OP_OF_PART[step].name for step in steps if step in OP_OF_PART}
            self.name(noun(part.name), label(part.name), *steps, *ops, *part.by_kernel, "kernel")
            for total in {*_totals_with(part.name)} - {noun(part.name)}:
                self.name(total, *ops, total.removeprefix("the ").removesuffix("s"), "kernel")
                totals[total] += part.ms
        for total, ms in totals.items():
            add(total, ms)
        # A part that another variant has fused is set against the same work here.
        for name, part in (
            {n: p for other in beside for n, p in other.parts.items()} | {**profile.parts}
        ).items():
            if same := profile.counterpart(part):
                add(
                    noun(name),
                    same.ms,
                    same.calls,
                    Breadth.GROUP if noun(name) in _totals_with(name) else Breadth.PART,
                )

    def add_phase(self, results: Results, phase: str = "") -> None:
        subject = f"generation's {phase}" if phase else PASS
        self.name(subject, *(GENERATING if phase else WHOLE_PASS))
        timed = [(*key, timing) for key, timing in results.timings.items()]
        timed += [(PYTORCH, key.shape, timing) for key, timing in results.peers.items()]
        for variant, shape, timing in timed:
            is_its_aim = not phase or (variant != PYTORCH and results.manifest.record(variant).has_cache)
            breadth = Breadth.WHOLE if is_its_aim else Breadth.PART
            steps = shape.new if shape and shape.new else 1
            self.times.append(MeasuredTime(variant, subject, _size(shape), phase, timing.ms, steps, breadth))
        for profile in results.profiles.values():
            self.add_profile(profile, results.all_profiles_at(profile.shape), phase)
        for (variant, op, size), timing in results.op_timings.items():
            self.name(subject := f"one call of {op}", op, "attention", "window", "windowed", "kernel")
            self.times.append(MeasuredTime(variant, subject, _size(size), ONE_CALL, timing.ms))


def _texts(block: Block) -> Iterator[str]:
    match block:
        case Heading():
            yield block.text
        case Paragraph():
            yield f"{block.lead} {block.text}"
        case Bullets():
            yield from (block.lead, *block.items)
        case Notice():
            yield from block.lines
        case SourceListing():
            yield from (remark for line in block.lines for remark in line.remarks)
        case Chart():
            yield block.caption
        case Table():
            yield block.caption
            for row in block.rows:
                yield " | ".join(
                    f"{cell} ms" if "ms" in title.replace("(", " ").replace(")", " ").split() else cell
                    for title, cell in zip(block.header, row, strict=False)
                )


def _add_quoted(figures: RunFigures, blocks: Sequence[Block]) -> None:
    section = frozenset[str]()
    for block in blocks:
        if isinstance(block, Heading):
            section = figures.vocabulary.named_in(normalized(f"{block.text} {block.variant or ''}")).variants
        for _, sentence in (s for text in _texts(block) for s in pieces(normalized(text), SENTENCE_END)):
            named = figures.vocabulary.named_in(sentence)
            about = sorted({*named.variants, *named.others, *section})
            for _, clause in pieces(sentence, CLAUSE_END):
                found = list(stated_in(clause))
                figures.clauses += [gist(clause)] if found and not isinstance(block, Table) else []
                for one in found:
                    scope = about, sorted(named.subjects), sorted(named.shapes_of(one, clause))
                    figures.quoted.append(QuotedFigure(one.is_time, one.value, one.direction, *scope))


def run_figures(results: Results, assignment: Assignment, blocks: Sequence[Block]) -> RunFigures:
    gathered = _Gatherer()
    gathered.name(ALL_KERNELS, *([] if results.timings else WHOLE_PASS), "kernel", "gpu time")
    gathered.name(IDLE, "idle", "wait", "gap", "overhead")
    gathered.add_phase(results)
    for phase, own in results.generation.items():
        gathered.add_phase(own, phase)
    figures = RunFigures(
        created=results.manifest.created,
        gpu=results.gpu_name or "",
        bases={record.name: record.against for record in results.manifest.variants} | {PYTORCH: ""},
        titles={name: title_of(results, assignment, name) for name in results.variants},
        phrases={phrase: sorted(subjects) for phrase, subjects in gathered.phrases.items() if phrase},
        times=[time for time in gathered.times if time.ms > 0],
    )
    _add_quoted(figures, blocks)
    return figures

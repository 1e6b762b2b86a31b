"""Judging each time and speedup in the team's text. One that may be about something else is let pass."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from gpt2_prof.core import BASELINE
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.units import NBSP, duration, times
from gpt2_prof.core.words import listed, named
from gpt2_prof.report.notes.claims.record import (
    PASS,
    PYTORCH,
    Breadth,
    MeasuredTime,
    QuotedFigure,
    RunFigures,
)
from gpt2_prof.report.notes.claims.statements import (
    CLAUSE_END,
    SENTENCE_END,
    SHAPE,
    Named,
    Stated,
    normalized,
    pieces,
    stated_in,
)
from gpt2_prof.report.notes.team_notes import Passage, ShownChart

ONE_CALL = "one call"  # the clock of ops that are timed alone, and are set against each other
MOST_SHOWN = 3

NOT_MEASURED = re.compile(
    r"(?<!as )(?<!than )(?<!as we )(?<!than we )\b(?:expect|hop(?:e|ing)|predict|estimat|guess|anticipat)"
    r"|\b(?:would|could|should|might|may|will(?! see)|if|aim\w*|goal|target\w*|theor\w+|ideal\w*|paper"
    r"|at first|initial\w*|(?<!than the )original(?:ly)?(?! baseline)|earlier|previous\w*|tried"
    r"|(?:first|old|early) (?:version|attempt|try|draft)"
    r"|authors|promis\w+|sweep|swept|floor|peak|compil\w+|build(?!\w* on)\w*|job|queue|timeout|sanitizer"
    r"|test suite|we spent)\b"
)
# What is said of the hardware in general.
OF_HARDWARE = re.compile(
    r"\b(?:memory|registers?|caches?|cores?) (?:is|are|can be) [^,;]{0,40}than (?:\w+ ){0,2}"
    r"(?:memory|dram|registers?|cores?)\b|\blaunch(?:ing)? (?:\w+ ){0,3}(?:overhead|costs?)\b"
)
SHORTEST_PASS_MS = 0.1  # a shorter time that names no op is of a launch, a load or the like
PROSPECTS = re.compile(r"propos|future|next steps")
GPU = re.compile(
    r"\b(?:[ahvlb]\d{2,3}s?|gh200|[tl]4|[rg]tx ?a?\d{3,4}|laptop|colab|(?:on|than) (?:the|a|our) cpu)\b"
)
UNKNOWN_VARIANT = re.compile(r"\b(?:req|op)_\d+")
AT_SIZE = re.compile(r"\bat (\d+ ?[x×] ?\d+)(?! (?:tile|block|thread))")
CAUSING = re.compile(r"\b(?:g[ia]ve|ma[kd]e|yield|bring|brought|result|lead|led|with|after|achiev|deliver)")
PRONOUN = re.compile(r"\b(?:its?|this|these|they|ours?|we|here|now)\b")
COMPARING = re.compile(r"\b(?:from|than|against|vs|versus|before|was|instead|plain|naive|compared)\b|→|->")
DIFFERENCE = re.compile(
    r"\b(?:sav\w+|less|more|by|faster|slower|longer|off|extra|add\w*|cuts?|gain\w*|cost\w*)\b"
)
EACH_CALL = re.compile(r"\b(?:per|each|an?|one|every) (?:\w+ )?(?:call|launch|layer|token|step)")


def gist(clause: str) -> str:
    """Return what is left of a generated clause in a draft, whatever its citations have become."""
    uncited = re.sub(r"[@#]\{[^}]*\}|\b(?:figure|table|section)s?\s\S+", "", clause)
    return "".join(re.findall(r"[a-z\d]|\.(?=\d)", uncited))


@dataclass(frozen=True)
class _Topic:
    """What a sentence may be about, given its section and the sentences before it."""

    sentence: str
    named: Named
    variants: frozenset[str]  # empty if it may be any
    implied_subjects: frozenset[str]
    shapes: frozenset[str] = frozenset()  # of one figure in it; empty if it may be any


@dataclass(frozen=True)
class _Reading:
    """A value of the run that a stated figure may be meant as."""

    value: float
    time: MeasuredTime
    over: MeasuredTime | None = None

    def __str__(self) -> str:
        if not self.over:
            return duration(self.value).replace(NBSP, " ")
        return f"{times(self.value)} faster" if self.value >= 1 else f"{times(1 / self.value)} slower"


def _at_each_shape(readings: Iterable[_Reading]) -> Iterator[str]:
    """Yield the value at each shape, or the range of several, as PyTorch has one for each mode."""
    for shape, alike in grouped(readings, lambda one: one.time.shape).items():
        ordered = sorted(alike, key=lambda one: max(one.value, 1 / one.value) if one.over else one.value)
        values = " to ".join(dict.fromkeys(map(str, (ordered[0], ordered[-1]))))
        yield f"{values} at {shape.replace('x', '×')}" if shape else values


def _is_among(stated: Stated, readings: Iterable[_Reading]) -> bool:
    return any(stated.admits(one.value if stated.direction >= 0 else 1 / one.value) for one in readings)


class _Judge:
    def __init__(self, run: RunFigures) -> None:
        self.run, self.clauses = run, frozenset(run.clauses)
        self.by_clock = grouped(run.times, lambda time: time.clock)

    def by_title(self, text: str) -> set[str]:
        """Return the variants that a text names by their technique, such as `tiling`."""
        stems = {word[:5] for word in re.findall(r"[a-z]{5,}", text)}
        return {
            variant
            for variant, title in self.run.titles.items()
            if "+" not in variant and any(word[:5] in stems for word in re.findall(r"[a-z]+", title.lower()))
        }

    def topic(self, sentence: str, section: frozenset[str], subjects: frozenset[str]) -> _Topic:
        found = self.run.vocabulary.named_in(sentence)
        # A name such as `fastest` may be an ordinary word.
        certain = {name for name in found.variants if not name.isalpha() or name in (BASELINE, PYTORCH)}
        variants = set(found.variants)
        if not certain or PRONOUN.search(sentence) or certain <= {BASELINE, PYTORCH}:
            variants |= section
        if not certain:
            variants = variants | self.by_title(sentence) if section else set()
        return _Topic(sentence, found, frozenset(variants), subjects)

    def is_about(self, time: MeasuredTime, topic: _Topic, stated: Stated) -> bool:
        if topic.shapes and time.shape and time.shape not in topic.shapes:
            return False
        if topic.named.subjects:
            is_effect = time.breadth is Breadth.WHOLE and CAUSING.search(topic.sentence)
            return time.subject in topic.named.subjects or bool(is_effect)
        if time.subject in topic.implied_subjects:
            return time.breadth < Breadth.PART or stated.digits > 1 or len(topic.implied_subjects) == 1
        return stated.digits >= time.breadth

    def others(self, variant: str, topic: _Topic) -> Collection[str]:
        """Return the variants that one may be set against."""
        usual = {BASELINE, self.run.bases.get(variant, BASELINE), *variant.split("+")}
        return topic.named.others or {*usual, *topic.variants, *self.by_title(topic.sentence)}

    def pairs(
        self, own: Sequence[MeasuredTime], topic: _Topic
    ) -> Iterator[tuple[MeasuredTime, MeasuredTime]]:
        """Yield each time with each that the sentence may set it against."""
        found = topic.named
        for (variant, clock), alike in grouped(own, lambda time: (time.variant, time.clock)).items():
            others = self.others(variant, topic)
            pool = [time for time in self.by_clock[clock] if time.variant in (variant, *others)]
            for time, other in product(alike, pool):
                same_subject, same_shape = time.subject == other.subject, time.shape == other.shape
                if other.variant != variant:
                    fits = same_subject and same_shape
                elif same_shape:
                    both_named = found.subject_names > 1 and other.subject in found.subjects
                    fits = not same_subject and (both_named or clock == ONE_CALL)
                else:
                    fits = same_subject and len(found.shapes) > 1
                if fits:
                    yield time, other

    def readings(self, stated: Stated, topic: _Topic) -> list[_Reading]:
        """Return what a figure may mean. Those that a warning can quote have an `over`, or are a time."""
        variants = set(topic.variants)
        if not stated.is_time and variants == {BASELINE} and stated.direction > 0:
            variants = set()
        elif not stated.is_time and variants == {BASELINE}:
            topic = replace(topic, variants=frozenset(self.run.bases))
        about = [time for time in self.run.times if self.is_about(time, topic, stated)]
        own = [time for time in about if not variants or time.variant in variants]
        if not stated.is_time:
            return [_Reading(other.ms / time.ms, time, other) for time, other in self.pairs(own, topic)]
        found = [_Reading(time.ms, time) for time in own]
        if COMPARING.search(topic.sentence):
            others = {other for variant in variants for other in self.others(variant, topic)}
            found += [_Reading(time.ms, time) for time in about if time.variant in others]
        if DIFFERENCE.search(topic.sentence):
            found += [_Reading(abs(b.ms - a.ms), a, b) for a, b in self.pairs(own, topic)]
        if EACH_CALL.search(topic.sentence):
            found += [_Reading(one.value / one.time.calls, one.time, one.time) for one in found]
        return found

    def repeats(self, quoted: QuotedFigure, stated: Stated, topic: _Topic) -> bool:
        """Return whether a figure is one that the report gives of the same thing."""

        def agree(ours: Iterable[str], theirs: Collection[str]) -> bool:
            return not (ours and theirs) or any(name in theirs for name in ours)

        found = topic.named
        if not (quoted.is_time == stated.is_time and stated.admits(quoted.value)):
            return False
        if quoted.direction * stated.direction < 0 or not agree(quoted.shapes, topic.shapes):
            return False
        if not (agree(quoted.variants, topic.variants) and agree(quoted.subjects, found.subjects)):
            return False
        # The fewer its digits, the likelier a match is by chance.
        alike = quoted.direction == stated.direction and (bool(quoted.variants) or not topic.variants)
        same_subject = bool(quoted.subjects) == bool(found.subjects)
        return stated.digits > 2 or (alike and (stated.digits == 2 or same_subject))

    def objection(self, stated: Stated, topic: _Topic) -> str | None:
        """Return what the run has in place of a figure, if it has something else."""
        if stated.is_time and stated.value < SHORTEST_PASS_MS and not topic.named.subjects:
            return None
        readings = self.readings(stated, topic)
        if _is_among(stated, readings):
            return None
        repeated = [quoted for quoted in self.run.quoted if self.repeats(quoted, stated, topic)]
        if any(quoted.shapes for quoted in repeated):
            return None
        if repeated and not _is_among(stated, self.readings(stated, replace(topic, shapes=frozenset()))):
            return None  # and it is not the figure of another shape
        plain = [
            one
            for one in readings
            if (one.over is None if stated.is_time else one.over and one.over.variant != one.time.variant)
        ] or [one for one in readings if not stated.is_time]
        if not plain:
            return None

        def rank(one: _Reading) -> tuple[bool, bool, int, bool, float]:
            time, variants = one.time, topic.named.variants or topic.variants
            unusual = bool(one.over and one.over.variant != self.run.bases.get(time.variant))
            distance = (
                0 if variants else max(one.value, stated.value) / max(min(one.value, stated.value), 1e-9)
            )
            is_second = time.variant not in variants or time.variant == BASELINE
            is_meant = time.subject in topic.named.subjects if topic.named.subjects else time.subject == PASS
            return is_second, not is_meant, time.breadth, unusual, distance

        first = min(plain, key=rank)
        alike = [
            one
            for one in plain
            if (one.time.variant, one.time.subject, one.time.clock)
            == (first.time.variant, first.time.subject, first.time.clock)
            and (one.over and one.over.variant) == (first.over and first.over.variant)
        ]
        against = f" against {named(first.over.variant)}" if first.over else ""
        values = listed([*_at_each_shape(alike)][:MOST_SHOWN])
        return f"{values} for {first.time.subject} of {named(first.time.variant)}{against}"

    def is_elsewhere(self, text: str, so_far: bool) -> bool:
        """Return whether the text has turned to another GPU."""
        gpus, own = GPU.findall(text), self.run.gpu.lower().replace(" ", "")
        return any(gpu.replace(" ", "").rstrip("s") not in own for gpu in gpus) if gpus else so_far

    def is_unmeasured(self, sentence: str) -> bool:
        """Return whether a sentence names a variant or a shape that the run lacks."""
        vocabulary = self.run.vocabulary
        sizes = [*AT_SIZE.findall(sentence), *(m[0] for m in SHAPE.finditer(sentence) if m[3])]
        sizes = [re.sub(r"\D+", "x", size).strip("x") for size in sizes]
        return any(size not in vocabulary.shapes for size in sizes) or any(
            not vocabulary.named_in(name).variants for name in UNKNOWN_VARIANT.findall(sentence)
        )

    def contradicted(self, passage: Passage) -> Iterator[tuple[int, str, str]]:
        """Yield the line and the words of each figure that the run contradicts, and what the run has."""
        section, subjects, elsewhere = frozenset[str](), frozenset[str](), False
        headings = list(map(normalized, passage.headings))
        for heading in headings:
            found = self.run.vocabulary.named_in(heading)
            section, subjects = found.variants or section, subjects | found.subjects
            elsewhere = self.is_elsewhere(heading, elsewhere)
        is_prospect = any(map(PROSPECTS.search, headings))
        for start, sentence in pieces(normalized(passage.text), SENTENCE_END):
            topic = self.topic(sentence, section, subjects)
            section, subjects = section and section | topic.named.variants, subjects | topic.named.subjects
            is_judged = not (self.is_unmeasured(sentence) or (is_prospect and not topic.named.variants))
            for offset, clause in pieces(sentence, CLAUSE_END):
                elsewhere = self.is_elsewhere(clause, elsewhere)
                is_aside = NOT_MEASURED.search(clause) or OF_HARDWARE.search(clause)
                if elsewhere or not is_judged or is_aside or gist(clause) in self.clauses:
                    continue
                for stated in (one for one in stated_in(clause) if one.is_time or one.direction):
                    shapes = topic.named.shapes_of(stated, clause)
                    if objection := self.objection(stated, replace(topic, shapes=shapes)):
                        above = passage.text.count("\n", 0, start + offset + stated.offset)
                        yield passage.lines[min(above, len(passage.lines) - 1)], stated.typed, objection


def contradictions(
    passages: Iterable[Passage], charts: Iterable[ShownChart], run: RunFigures, source: str
) -> Iterator[str]:
    """Yield a warning for each figure that the run contradicts, and each chart of another run."""
    for chart in (chart for chart in charts if chart.run != run.created):
        age = "an older" if chart.run < run.created else "a newer"
        yield (
            f"line {chart.line} of the {source} shows `{chart.file}`, which is from {age} run "
            f"({moment(chart.run)}) than this report ({moment(run.created)}); use this run's chart"
        )
    judge = _Judge(run)
    for line, typed, measured in (found for passage in passages for found in judge.contradicted(passage)):
        yield f'line {line} of the {source} says "{" ".join(typed.split())}", but the run has {measured}'


def moment(created: str) -> str:
    return created[:19].replace("T", " ")

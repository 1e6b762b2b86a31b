"""The times and speedups in English text, and the variants, ops and shapes that it names."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

NUMBER = r"(?<![\w.,×])(?:\d{1,3}(?:,\d{3}){1,4}|\d{1,12})(?:\.\d{1,12})?"
BARE_SPEEDUP = rf"(?:(?<=speedup of )|(?<=speed-up of ))(?P<bare>{NUMBER})(?=\.?$|[,;)]| over | at )"
MS_IN: dict[str, float] = {"ms": 1, "msec": 1, "millisecond": 1, "s": 1000, "sec": 1000, "second": 1000}
MS_IN |= dict.fromkeys(["us", "µs", "μs", "usec", "microsecond"], 0.001)
TIME = re.compile(
    rf"(?:(?P<first>{NUMBER}) ?(?:to|→|->|–|-|and|vs\.?|against) ?)?"
    r"(?!(?:[01]|(?:19|20)\d0)s)"  # zeros, ones and decades
    rf"(?P<number>{NUMBER})[ -]?(?P<unit>{'|'.join(MS_IN)})s?(?![\w/])"
)
RATIO = re.compile(
    rf"(?:(?P<first>{NUMBER})[x×]? ?(?:to|–|-) ?)?(?P<number>{NUMBER}) ?"
    r"(?P<unit>[x×](?![a-z\d]| \d)|times\b|-?fold\b|%)|\btwice\b|" + BARE_SPEEDUP
)
SPEED_AFTER = re.compile(
    r"\W{0,3}(?:\S+ ){0,1}?(faster|quicker|as fast|speed-? ?up|slower|as slow|slow-? ?down"
    r"|(?:performance|runtime) improvement|improvement over)"
)
SPEED_BEFORE = re.compile(
    r"(?:(speed-? ?ups?|slow-? ?downs?)\b[^,;%]{0,50}?(?:of|is|was|are|were|[:=|])"
    r"|(faster|slower|sped|speeds?|slow(?:s|ed)|outperform\w*)\b[^,;%]{0,50}?\bby|gain(?:s|ed)"
    r"|(?:sped|speeds) up(?: \w+){0,3})"
    r"(?: ?(?:about|around|roughly|nearly|almost|only|just|over|up to|~|≈))* ?$"
)
ROUGHLY = re.compile(r"(?:\b(?:about|around|roughly|nearly|almost|approx\w*\.?|close to|some)|[~≈]) ?$")
AT_LEAST = re.compile(r"(?:\b(?:over|above|more than|at least)|[>≥]) ?$")
AT_MOST = re.compile(r"(?:\b(?:under|below|less than|at most|within)|[<≤]) ?$")
ROUGH_ERROR, UNBOUNDED = 0.1, 1e12
ROUNDED_TWICE = 0.005  # the team starts from the report's three digits

SHAPE = re.compile(r"(?<![\w.])(\d+) ?[x×] ?(\d+)(?![\d.]\d|\w)|\bb ?= ?(\d+),? (?:and )?t ?= ?(\d+)")
AT_OWN_SHAPE = re.compile(r"(?:(?! and |, ).){1,50}? at (\d+) ?[x×] ?(\d+)\b(?! (?:and|or|to) \d+ ?[x×] ?\d)")
LENGTH = re.compile(r"\bt ?= ?(\d+)|(\d+) tokens")
OTHER_SIDE = re.compile(
    r"\b(?:than|over|against|vs\.?|versus|(?:compared|relative) (?:to|with)|on top of) (?:\w+ )?$"
)
SENTENCE_END = re.compile(r"(?<!\bvs)(?<!e\.g)(?<!i\.e)(?<!approx)[.!?] +(?=\S)")
CLAUSE_END = re.compile(r";|,? \b(?:but|yet|whereas|however|while|though|although)\b|,? and (?=we |got |it )")


@dataclass(frozen=True)
class Stated:
    """A time in ms, or a ratio, with the range of values that may be written so."""

    typed: str
    offset: int
    is_time: bool
    value: float
    low: float
    high: float
    digits: int  # the significant ones
    direction: int = 0  # of a ratio: 1 if it is said to be faster, -1 if slower, 0 if it is not of speed

    def admits(self, value: float) -> bool:
        return self.low <= value <= self.high


def normalized(text: str) -> str:
    """Return the text in lower case, with plain spaces and without marks, each character in its place."""
    return "".join(" " if c.isspace() or c == "‡" else c.lower()[0] for c in text)


def pieces(text: str, end: re.Pattern[str]) -> Iterator[tuple[int, str]]:
    """Yield the offset and text of each sentence or clause."""
    start = 0
    for match in end.finditer(text):
        yield start, text[start : match.start()]
        start = match.end()
    yield start, text[start:]


def _range(number: str, before: str) -> tuple[float, float, float, int]:
    """Return a number's value, the least and the most that it may stand for, and its significant digits."""
    number = number.replace(",", "")
    value, decimals = float(number), len(number.partition(".")[2])
    digits = number.replace(".", "").lstrip("0") if decimals else number.strip("0")
    zeros = 0 if decimals else len(number) - len(number.rstrip("0"))
    last_digit = min(0.5 * 10**zeros, ROUGH_ERROR * value) if zeros else 0.5 / 10**decimals
    error = last_digit + ROUNDED_TWICE * value
    if ROUGHLY.search(before):
        error = max(error, ROUGH_ERROR * value)
    low, high = value - error, value + error
    if AT_LEAST.search(before):
        high = UNBOUNDED
    return value, 0 if AT_MOST.search(before) else low, high, max(1, len(digits))


def rounds_to(exact: str, written: str) -> bool:
    _, low, high, _ = _range(written, "")
    return low <= float(exact.replace(",", "")) <= high


def stated_in(clause: str) -> Iterator[Stated]:
    """Yield the times and ratios of a normalized clause."""
    for match in TIME.finditer(clause):
        for group in (group for group in ("first", "number") if match[group]):
            value, low, high, digits = _range(match[group], clause[: match.start(group)][-20:])
            ms, typed = MS_IN[match["unit"]], f"{match[group]} {match['unit']}"
            yield Stated(typed, match.start(group), True, value * ms, low * ms, high * ms, digits)
    for match in RATIO.finditer(clause):
        before = clause[: match.start()][-100:]
        after = SPEED_AFTER.match(clause, match.end())
        said = after or SPEED_BEFORE.search(before)
        direction = 0 if not said else -1 if "slow" in said[0] else 1
        value, low, high, digits = _range(match["number"] or match["bare"] or "2", before)
        if match["first"]:
            low = min(low, _range(match["first"], before)[1])
        if match["unit"] == "%":
            if not (after and after[0].strip() == after[1]):
                continue
            # "20% faster" is said of 1.2 times the speed, and of 0.8 times the time.
            most = 1 / (1 - high / 100) if direction > 0 and high < 100 else 1 + high / 100
            value, low, high = 1 + value / 100, 1 + low / 100, most
        typed = match[0] + (after[0] if after else "")
        yield Stated(typed, match.start(), False, value, low, high, digits, direction)


class Named(NamedTuple):
    """What a sentence is about."""

    variants: frozenset[str]
    others: frozenset[str]  # the variants that those are set against
    subjects: frozenset[str]
    shapes: frozenset[str]
    subject_names: int  # how many words name the subjects

    def shapes_of(self, stated: Stated, clause: str) -> frozenset[str]:
        """Return the shape that follows a figure, as in `2× at 4×64 and 3× at 4×1024`, or else all."""
        own = AT_OWN_SHAPE.match(clause, stated.offset)
        is_change = re.search(r"\b(?:to|than)\b", own[0]) if own else None
        return frozenset({f"{own[1]}x{own[2]}"} & self.shapes if own and not is_change else ()) or self.shapes


def _any_of(names: Collection[str]) -> str:
    return "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"


@dataclass(frozen=True)
class Vocabulary:
    """The names in one run."""

    variants: Collection[str]
    subjects: Mapping[str, Collection[str]]  # by each phrase, in lower case, what it may mean
    shapes: Collection[str]  # as BxT

    @cached_property
    def _variant_patterns(self) -> tuple[list[str], re.Pattern[str]]:
        names = sorted(self.variants, key=len, reverse=True)
        spelled = (re.escape(name.lower()).replace("_", "[_ -]?").replace(r"\+", r" ?\+ ?") for name in names)
        groups = "|".join(f"({name})" for name in spelled) or "(?!)"
        return names, re.compile(rf"(?<![a-z\d])(?:{groups})(?![a-z\d_])")

    @cached_property
    def _subject_pattern(self) -> re.Pattern[str]:
        return re.compile(rf"(?<![a-z\d])({_any_of(self.subjects)})(?:e?s)?(?![a-z\d])")

    def named_in(self, text: str) -> Named:
        names, pattern = self._variant_patterns
        variants, others = set[str](), set[str]()
        for match in pattern.finditer(text):
            is_other = OTHER_SIDE.search(text[: match.start()][-40:])
            (others if is_other else variants).add(names[(match.lastindex or 1) - 1])
        phrases = set(self._subject_pattern.findall(text))
        subjects = frozenset(subject for phrase in phrases for subject in self.subjects[phrase])
        shapes = {"x".join(filter(None, sides)) for sides in SHAPE.findall(text)} & {*self.shapes}
        lengths = {"".join(length) for length in LENGTH.findall(re.sub(r"(?<=\d),(?=\d{3})", "", text))}
        shapes = shapes or {shape for shape in self.shapes if shape.partition("x")[2] in lengths}
        return Named(frozenset(variants), frozenset(others), subjects, frozenset(shapes), len(phrases))

"""What srun, mpirun or a logger puts before each line. The profilers' own first words show where it ends."""

import re
from itertools import pairwise

FIRST_WORDS = re.compile(
    r'==(?:PROF|WARNING|ERROR)==|Section: |Metric Name +Metric|"?(?:Process )?ID"?[,;\t]"?Process '
    r'|(?:"|\|(?=.*\|\s*$) *)?(?:Time ?\(%\)|Start ?\(\w+\))'
)
PREFIX = re.compile(r'(?=.*[\w>])[^"]*[\s:\]>|]')
CLOCK = re.compile(r"\d+:\d\d[\d:.,]*|\d+\.\d+")
LONGEST, MOST_KINDS = 200, 8


def _pattern(prefix: str) -> str:
    """Return a pattern for a prefix, whose numbers and padding vary from line to line."""
    words = (re.sub(r"\d+", r"\\d+", re.escape(word)) for word in prefix.split())
    return r"\s*".join(words).replace(r"\[", r"\[\s*") + (
        r"(?:\s|$)" if prefix.rstrip()[-1].isalnum() else " ?"
    )


def _patterns(lines: list[str]) -> list[str]:
    """Return the patterns of the prefixes that come before a profiler's first words, longest first.

    The program's output may run into such a line too, but then the next line does not begin alike.
    """
    found: list[str] = []
    for line, following in pairwise(filter(str.strip, lines)):
        words = FIRST_WORDS.search(line, 0, LONGEST)
        if words and PREFIX.fullmatch(prefix := line[: words.start()]):
            pattern = _pattern(prefix)
            if pattern not in found and re.match(rf"\s*{pattern}", following):
                found.append(pattern)
            if len(found) == MOST_KINDS:
                break
    return sorted(found, key=len, reverse=True)


def without_prefixes(lines: list[str]) -> list[str]:
    """Strip the prefixes, and put the lines of tasks that printed at once one task after the other."""
    if not (patterns := _patterns(lines)):
        return lines
    prefix = re.compile(rf"\s*(?:{'|'.join(patterns)})")
    by_task: dict[str, list[str]] = {}
    task = ""
    for line in lines:
        if match := prefix.match(line):
            task = CLOCK.sub("", match[0]).strip()
        by_task.setdefault(task, []).append(line[match.end() :] if match else line)
    return [line for own in by_task.values() for line in own]

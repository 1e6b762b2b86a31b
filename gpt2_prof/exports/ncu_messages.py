"""What ncu says beside its results."""

import re
from collections.abc import Iterator

from gpt2_prof.exports.text import printable

EXPORT_AGAIN = "export it again with `LC_ALL=C ncu -i REPORT --csv --page raw --print-units base`"
MESSAGE = re.compile(r"==(PROF|ERROR|WARNING)== *(.*)")
PROFILING = re.compile(r'Profiling ".*"(?: - (\d+))?')
NOTHING_TO_PROFILE = re.compile(r"No \w+ (?:were profiled|to collect)")
SOURCE_PAGE = re.compile(r'"?(?:Line No|Address|#)"?[,;\t]"?Source\b')


def _said(lines: list[str], level: str) -> Iterator[str]:
    matches = (match for line in lines if "==" in line and (match := MESSAGE.search(line)))
    return (printable(match[2].rstrip(",;\t")) for match in matches if match[1] == level)


def errors_in(lines: list[str]) -> list[str]:
    return list(dict.fromkeys(error.rstrip('"') for error in _said(lines, "ERROR")))


def launches_announced(lines: list[str]) -> int:
    """Count the launches that ncu said it was profiling. Application replay repeats each one's number."""
    return len({match[1] for text in _said(lines, "PROF") if (match := PROFILING.match(text))} - {None})


def why_no_launch(lines: list[str], has_header: bool) -> str | None:
    """Return why ncu's output has no launch, with the remedy, or None if nothing in it is from ncu.

    Most of ncu's warnings are harmless, so they are not given as the cause.
    """
    progress, warnings = list(_said(lines, "PROF")), list(_said(lines, "WARNING"))
    reports = [text.removeprefix("Report: ") for text in progress if text.startswith("Report: ")]
    if said := printable(" ".join(errors_in(lines) or filter(NOTHING_TO_PROFILE.match, warnings))):
        remedy = "fix that and profile again"
        if "ERR_NVGPUCTRPERM" in said or "resource was unavailable" in said:
            remedy = "profile where counters are allowed (on Delta, with the constraints perf,nvperf)"
        kept = f", or name {reports[-1]}, which has what it did measure" if reports else ""
        return f"holds no launch, as ncu said: {said.rstrip('.')}; {remedy}{kept}"
    if reports:
        return f"holds no launches: the results are in {printable(', '.join(reports))}; name that file"
    if has_header:
        return f"has ncu's header but no launch, so it may be cut off; {EXPORT_AGAIN}"
    if any(map(SOURCE_PAGE.match, lines)):
        return "is ncu's source page, which has no launches or durations; name the report, or its raw page"
    if progress or warnings:
        return f"holds ncu's progress lines but no results; {EXPORT_AGAIN}"
    return None

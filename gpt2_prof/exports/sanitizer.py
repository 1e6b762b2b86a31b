"""compute-sanitizer's log. It is clean only if every run in it ended well and found no fault."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Literal

from gpt2_prof.exports.false_alarms import excuse_for, in_cublas
from gpt2_prof.exports.kernel_names import short_name
from gpt2_prof.exports.text import printable, read_lines

PREFIX = "========="
# The program's own output may run into the prefix, and may hold longer rulers.
TOOL_LINE = re.compile(rf"(?<!=){PREFIX}(?!=)(?:\s+(.*))?$")
BANNER = re.compile(r"COMPUTE-SANITIZER|CUDA-MEMCHECK")
COUNT = r"(\d{1,15}(?:[,.]\d{3})*)"
SUMMARY = re.compile(
    rf"ERROR SUMMARY: {COUNT} errors?\b(?! w(?:ere|as) not)"
    rf"|RACECHECK SUMMARY: {COUNT} hazards? displayed \({COUNT} errors?\W+{COUNT} warnings?\)"
)
FINDINGS = {
    "racecheck": re.compile(
        r"(?:(?:error|warn(?:ing)?): )?(?:race reported|(?:\(.*\) )?(?:potential )?\w+ hazard detected)", re.I
    ),
    "initcheck": re.compile(r"Uninitialized __|Host API (?:uninitialized )?memory access|Unused memory"),
    "synccheck": re.compile(r"Barrier error|Warpgroup MMA sequence error"),
    "memcheck": re.compile(
        r"Invalid (?:__\w+__|atomic|PC|address|managed)|Leaked \d|Malloc/Free|Misaligned|Out-of-range"
        r"|Illegal |Stack overflow|Hardware exception|Trace/breakpoint|Use-(?:after|before)-"
        r"|Potential invalid"
    ),
}
API_ERROR = re.compile(r"Program hit |CUDA API [Ee]rror")
AFTER_BARRIER_ERROR = re.compile(r"launch.?fail|error.?unknown|illegal.?instruction", re.I)
TOOL_FAILURE = re.compile(
    r"Internal Sanitizer Error|.*Device not supported|.*Failed to initialize|.*No attachable process"
    r"|.*terminated before first instrumented|Unable to find injection|.*Target application doesn't exist"
)
ABORT = re.compile(r"Target application returned an error|.*process didn't terminate successfully|Fatal")
PLACE = re.compile(r"\bat (?:0x[0-9a-f]+ in )?(.*)")
SOURCE_LINE = re.compile(r"(?:^| in )((?:(?! in ).)+?\.\w+):(\d+)")

MOST_RACES = 20  # in a summary
SanitizerVerdict = Literal["clean", "failed", "incomplete"]


@dataclass(frozen=True)
class SanitizerLog:
    verdict: SanitizerVerdict
    errors: int | None  # by the summary lines; None without one
    summary: str
    tool: str | None  # where the log shows it: a clean memcheck, initcheck and synccheck look alike
    excused: str = ""  # a warning about the findings that may not be the team's fault
    faults: Sequence[tuple[str, list[str]]] = ()  # the other findings, each as its tool and its lines


def _tool_lines(lines: list[str]) -> list[str]:
    """Return what the sanitizer itself printed, without its prefix."""
    found = (TOOL_LINE.search(line) for line in lines if PREFIX in line)
    return [(match[1] or "").rstrip('",;\t ') for match in found if match]


def _is_heading(line: str) -> bool:
    """Whether a line of the sanitizer's begins a run, a finding or a summary."""
    return any(pattern.match(line) for pattern in (BANNER, SUMMARY, API_ERROR, *FINDINGS.values()))


def is_sanitizer_log(lines: list[str]) -> bool:
    return any(_is_heading(line) or TOOL_FAILURE.match(line) for line in _tool_lines(lines))


def split_runs(lines: list[str]) -> list[list[str]]:
    """Return the sanitizer's lines with their prefix, run by run. Runs that overlap stay together."""
    runs: list[list[str]] = [[]]
    unfinished = 0
    for line in _tool_lines(lines):
        if BANNER.match(line):
            if runs[-1] and not unfinished:
                runs.append([])
            unfinished += 1
        elif SUMMARY.match(line):
            unfinished = max(0, unfinished - 1)
        runs[-1].append(f"{PREFIX} {line}".rstrip())
    return runs


def read_sanitizer(path: Path, nvcc: str | None = None) -> SanitizerLog:
    return judge(read_lines(path) if path.is_file() else [], nvcc)


def _record_at(lines: list[str], first: int) -> list[str]:
    """Return a finding's lines, without the host's backtrace."""
    following = takewhile(lambda line: line and not _is_heading(line), lines[first + 1 : first + 200])
    return [lines[first], *takewhile(lambda line: not line.startswith("Saved host"), following)]


def judge(log: list[str], nvcc: str | None = None) -> SanitizerLog:
    """Return the verdict on a log. `nvcc` is the version that built the program, where that is known."""
    lines = _tool_lines(log)
    summaries = [match for line in lines if (match := SUMMARY.match(line))]
    errors = sum(_count(match[1] or match[3]) for match in summaries) if summaries else None
    warnings = sum(_count(match[4]) for match in summaries)
    hazards = sum(_count(match[2]) for match in summaries)

    tools = {at: tool for at, line in enumerate(lines) for tool in FINDINGS if FINDINGS[tool].match(line)}
    records = {at: _record_at(lines, at) for at in tools}
    tool = next(iter(tools.values()), "racecheck" if any(match[2] for match in summaries) else None)
    excuses = {at: excuse for at in tools if (excuse := excuse_for(tools[at], records[at], nvcc))}
    faults = [at for at in tools if at not in excuses]
    described = dict.fromkeys(
        _describe(records[at]) for at in (faults if tool == "racecheck" else faults[:1])
    )
    finding = "; also: ".join(list(described)[:MOST_RACES])
    if faults and in_cublas(records[faults[0]]):
        finding += ", which is cuBLAS's: check the call's pointers, sizes and beta"
    broken = _first(TOOL_FAILURE, lines)
    if not broken:  # a sanitizer that can't start counts its own failure as an error
        killed = any(tools[at] == "synccheck" for at in excuses)  # so every later CUDA call fails
        calls = [line for line in lines if not (killed and AFTER_BARRIER_ERROR.search(line))]
        finding = finding or _first(API_ERROR, calls)

    runs = sum(bool(BANNER.match(line)) for line in lines)
    if finding or (not broken and not excuses and (errors or warnings or hazards)):
        is_uncounted = errors is None or (not errors and len(summaries) < runs)  # its run was cut short
        count = "no summary line" if is_uncounted else _counted(errors or 0, "error")
        count += f", {_counted(warnings, 'warning')}" if warnings else ""
        summary = f"{count}; first: {finding}" if finding else count
        return SanitizerLog(
            "failed", errors, summary, tool, faults=[(tools[at], records[at]) for at in faults]
        )

    least_sure = min(excuses, key=lambda at: excuses[at].is_certain, default=None)
    excused = "" if least_sure is None else f"{_describe(records[least_sure])}: {excuses[least_sure].reason}"
    warning = f"; warning: {excused}" if excused else ""
    if broken:
        reason = f"the sanitizer did not check the program: {broken}"
    elif abort := _first(ABORT, lines):
        reason = f"the program did not finish, so the rest of it is unchecked: {abort}"
    elif not summaries:
        reason = "no summary line: the sanitizer did not run to its end, or the log is cut off"
    elif len(summaries) < runs:
        reason = f"only {len(summaries)} of the log's {runs} runs have a summary line"
    elif not all(excuse.is_certain for excuse in excuses.values()):
        reason = "no verdict, since the findings may be false alarms"
    elif max((errors or 0) + warnings, hazards) > len(excuses):
        reason = "no verdict, since the log counts more findings than it shows"
    else:
        scope = (" outside cuBLAS" if excuses else "") + (f" in {runs} runs" if runs > 1 else "")
        return SanitizerLog("clean", 0, f"0 errors{scope}{warning}", tool, excused)
    return SanitizerLog("incomplete", errors, reason + warning, tool, excused)


def _count(text: str | None) -> int:
    return int(re.sub(r"\D", "", text)) if text else 0


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _first(pattern: re.Pattern[str], lines: list[str]) -> str:
    return next((printable(line).rstrip(".") for line in lines if pattern.match(line)), "")


def _describe(record: list[str]) -> str:
    """Describe a finding in one line: what happened, then the kernel, file and line of each access."""
    head = re.sub(r"(?i)^(error|warn(ing)?): ", "", record[0])
    parts = [_with_short_place(head) if head.startswith("Race reported") else head.rstrip(".:")]
    for line in record[1:5]:
        if re.match(r"at |and \w+ access at |(?:Read|Write) Thread", line):
            parts.append(_with_short_place(line))
        elif match := re.match(r"(?:Address|Access (?:at|to)) \S+ is (.*)", line):
            parts.append(f"({match[1]})")
    # A fault in a device function: the outermost frame is the kernel's.
    if frames := [line.partition(":")[2].strip() for line in record if line.startswith("Device Frame:")]:
        parts.append(f"by a call {_with_short_place(f'at {frames[-1]}')}")
    return printable(" ".join(dict.fromkeys(parts)), 500)


def frame_of(line: str) -> tuple[str, str | None, int | None]:
    """Return the function, file and line of `at k()+0x10 in file:3`, or of `at 0x10 in file:3:k()`."""
    place = PLACE.search(line[:4000])
    function = place[1] if place else ""
    if source := SOURCE_LINE.search(function):
        function = function[: source.start()] or function[source.end() + 1 :]
    name = short_name(function.split("+0x")[0])
    return (name, source[1], int(source[2][:9])) if source else (name, None, None)


def _with_short_place(line: str) -> str:
    if not (place := PLACE.search(line[:4000])):
        return line
    function, file, number = frame_of(line)
    return f"{line[: place.start()]}in {function}" + (f", {file}:{number}" if file else "")

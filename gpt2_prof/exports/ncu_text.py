"""What ncu prints without --csv: a line for each kernel, then its metrics between rulers."""

import re

from gpt2_prof.exports.ncu_forms import CutOff, Printed, complete

# Since 2022.3: `name(int) (9, 4, 1)x(32, 8, 1), Context 1, Stream 7, Device 0, CC 8.6`.
# Before: `name(int), 2022-Mar-01 10:00:00, Context 1, Stream 7`.
KERNEL = re.compile(
    r"(?P<kernel>.+?)(?: (?P<grid>\([\d, ]+\))x(?P<block>\([\d, ]+\))|, \d{4}-\w+-\d+ [\d:]+)"
    r", (?:Context \d+, Stream \d+|Device \d+)(?P<rest>.*)"
)
PROCESS = re.compile(r"\[(\d+)\] .*@")
RULER = re.compile(r"\s*-{3,}(?: -+){2,4}\s*")


def text_launches(lines: list[str]) -> list[Printed] | None:
    """None if the lines are not in this form."""
    launches: list[Printed] = []
    process = ""
    spans: list[tuple[int, int]] = []  # of the columns, while within a table
    in_header = False
    in_section = False  # the raw page has no sections, and no ruler under its table
    for line in lines:
        if launches and RULER.fullmatch(line):
            # A ruler closes a table, unless it is the one under the table's header.
            spans = [dashes.span() for dashes in re.finditer("-+", line)] if in_header or not spans else []
            in_header = False
        elif launches and line.lstrip().startswith("Metric Name "):
            in_header = True
        elif line.lstrip().startswith("Section: "):
            in_section = True
        elif ("Context " in line or "Device " in line) and (match := KERNEL.fullmatch(line.strip()[:20000])):
            launches.append(_launch(match, process))
            spans, in_section = [], False
        elif match := PROCESS.match(line):
            process = match[1]
        elif spans and line.strip():
            label, unit, *values = (line[start:end].strip() for start, end in spans)
            if values[-1] and len(line) < spans[-1][1]:
                raise CutOff(f"the value of {label} is not whole")
            launches[-1].cells.append((label, unit, values[-1]))
        elif not in_section and launches and launches[-1].cells:
            spans = []
    if spans or in_header:
        raise CutOff("it ends within a table")
    return complete(launches) if any(launch.cells for launch in launches) else None


def _launch(line: re.Match[str], process: str) -> Printed:
    fields = {"kernel name": line["kernel"], "process id": process}
    fields |= {"grid size": line["grid"] or "", "block size": line["block"] or ""}
    fields |= {
        name.lower(): value for name, value in re.findall(r", (CC|Invocations) ([\d.]+)", line["rest"])
    }
    return Printed(fields)

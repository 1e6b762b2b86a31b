"""A report's text, tables and plotted numbers as lines. To accept a change to the examples':

python tests/report/report_snapshot.py
"""

from functools import cache
from pathlib import Path

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.analysis.prototypes import load_prototypes
from gpt2_prof.report.blocks import Bullets, Chart, Heading, Notice, Paragraph, SourceListing, Table, Terms
from gpt2_prof.report.document import compose
from gpt2_prof.report.notes.team_notes import Notes
from gpt2_prof.report.sections.narrator import Example
from gpt2_prof.runs.folder import FIRST_ATTEMPT, RunFolder
from gpt2_prof.workspace.assignment import BUNDLED, Assignment, with_bundled_titles
from gpt2_prof.workspace.config import read_toml

SNAPSHOTS = {
    (Example.OWN_KERNELS, 2): Path(__file__).with_name("example_report.txt"),
    (Example.OWN_KERNELS, 3): Path(__file__).with_name("example_final_report.txt"),
    (Example.FIRST_ATTEMPT, 2): Path(__file__).with_name("first_attempt_report.txt"),
    (Example.FIRST_ATTEMPT, 3): Path(__file__).with_name("first_attempt_final_report.txt"),
}


@cache
def example_blocks(example=Example.OWN_KERNELS, milestone=2):
    run = RunFolder.example(FIRST_ATTEMPT if example is Example.FIRST_ATTEMPT else None, final=milestone == 3)
    results, assignment = load_results(run), Assignment.model_validate(read_toml(BUNDLED))
    assignment = with_bundled_titles(assignment)
    prototypes = load_prototypes(run, results.gpu_name)
    return compose(results, assignment, Notes(), prototypes, example, milestone)


def lines_of(blocks):
    for block in blocks:
        match block:
            case Heading():
                yield f"{'#' * block.level} {block.text}"
            case Paragraph():
                yield f"{block.lead} {block.text}".strip()
            case Bullets():
                yield from (block.lead, *(f"- {item}" for item in block.items))
            case Notice():
                yield from (f"! {line}" for line in block.lines)
            case SourceListing():
                yield from (
                    f"{line.place.file}:{line.place.line} | {line.code} | {', '.join(line.remarks)}".rstrip(
                        " |"
                    )
                    for line in block.lines
                )
            case Terms():
                yield from (f"{term}: {text}" for term, text in block.entries)
            case Table() | Chart():
                yield f"[{block.name}] {block.caption}"
                for row in (block.header, *block.rows):
                    yield " | ".join(f"{c:.9g}" if isinstance(c, float) else str(c) for c in row).rstrip()


if __name__ == "__main__":
    for example, path in SNAPSHOTS.items():
        path.write_text("\n".join(lines_of(example_blocks(*example))) + "\n", encoding="utf-8")

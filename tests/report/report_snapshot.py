"""A report's text, tables and plotted numbers as lines. To accept a change to the example's:

python tests/report/report_snapshot.py
"""

from pathlib import Path

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.analysis.prototypes import load_prototypes
from gpt2_prof.report.blocks import Bullets, Chart, Heading, Notice, Paragraph, Table
from gpt2_prof.report.document import compose
from gpt2_prof.report.notes import Notes
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.workspace.assignment import BUNDLED, Assignment
from gpt2_prof.workspace.config import read_toml

SNAPSHOT = Path(__file__).with_name("example_report.txt")


def example_blocks():
    run, assignment = RunFolder.example(), Assignment.model_validate(read_toml(BUNDLED))
    results = load_results(run)
    return compose(results, assignment, Notes(), load_prototypes(run, results.gpu_name), recorded=True)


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
            case Table() | Chart():
                yield f"[{block.name}] {block.caption}"
                for row in (block.header, *block.rows):
                    yield " | ".join(f"{c:.9g}" if isinstance(c, float) else str(c) for c in row).rstrip()


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(lines_of(example_blocks())) + "\n", encoding="utf-8")

"""A new notes file: the headings of one milestone's report, each with a question for the team."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from gpt2_prof.core import BASELINE, InputError
from gpt2_prof.core.writes import writing
from gpt2_prof.report.outline import OUTLINES
from gpt2_prof.workspace.config import FINAL

FINAL_HELP = """\
<!-- Text under a heading joins that section of the report, marked as yours. Comments are left out.
     The report gives each optimization's files, checks and times. Only you know the rest.
     Any other # heading starts a section of your own. A picture is ![Its caption](file.png). -->
"""
SCAFFOLD_HELP = """\
<!-- Text under a heading joins that section of the report, marked as yours. Comments are left out.
     To add a proposal, start a section with:  # Proposal: Its title
     To replace a generated one:               # Proposal: Its title (replaces bf16)
     Any other # heading starts a section of your own. A picture is ![Its caption](file.png). -->
"""


def _question(heading: str, prompt: str) -> str:
    return f"\n{heading}\n\n<!-- {prompt} -->\n"


def _scaffold(variants: Sequence[str], milestone: int) -> Iterator[str]:
    yield FINAL_HELP if milestone == FINAL else SCAFFOLD_HELP
    for section in (section for section in OUTLINES[milestone] if section.prompt):
        yield _question(f"# {section.key.capitalize()}", section.prompt)
        for name in (name for name in variants if name != BASELINE):
            if section.variant_prompt:
                yield _question(f"# {name}", section.variant_prompt)
            elif section.topics and "+" not in name:
                yield f"\n# {name}\n"
                yield from (_question(f"## {t.key.capitalize()}", t.prompt) for t in section.topics)


def write_scaffold(path: Path, variants: Sequence[str], milestone: int = 2) -> None:
    """Write a new notes file. An existing file is never replaced."""
    with writing(path):
        try:
            with path.open("x", encoding="utf-8") as file:
                file.writelines(_scaffold(variants, milestone))
        except FileExistsError as error:
            raise InputError(
                f"{path} exists and is left as it is; edit it, or name a new file with --notes"
            ) from error
        except OSError as error:
            if error.filename is None:  # it was opened, so it is our own half of a file
                path.unlink()
            raise

"""A folder's questions as `demo` prints them."""

import textwrap

from gpt2_prof.core.units import NBSP
from gpt2_prof.report.advice import WIDTH
from gpt2_prof.report.demo.folders import FolderQuestions
from gpt2_prof.report.demo.question import Question


def _wrapped(text: str, label: str) -> str:
    plain = text.replace(NBSP, " ").replace("`", "")
    wrapper = textwrap.TextWrapper(
        WIDTH, f"  {label}: ", " " * 5, break_long_words=False, break_on_hyphens=False
    )
    return wrapper.fill(plain)


def _entry(question: Question) -> str:
    code = (f"       {line.place.file}:{line.place.line} | {line.code}" for line in question.lines)
    return "\n".join([_wrapped(question.text, "Q"), _wrapped(question.answer, "A"), *code])


def folder_text(folder: FolderQuestions) -> str:
    parts = [f"{folder.variant}\n{'=' * len(folder.variant)}"]
    for heading, questions in folder.topics.items():
        parts += [heading.replace("`", ""), *map(_entry, questions)]
    return "\n\n".join(parts if folder.topics else [*parts, "Its code gives no question to ask."])

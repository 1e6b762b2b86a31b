"""The lines of YAML that open a draft: pandoc's title, author and date, and where the draft comes from."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress

FIGURES, RUN = "gpt2prof-figures", "gpt2prof-run"
BLOCK = re.compile(r"\A\s*---[ \t]*\n(.*?)\n(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
FIELD = re.compile(r"^([\w-]+):(.*(?:\n[ \t-].*)*)", re.MULTILINE)
QUOTED = r"""["“](?:\\.|[^"“”\\])*["”]|"(?:\\.|[^"\\])*"|'[^']*'"""


def front_matter(fields: Mapping[str, str]) -> str:
    lines = (f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in fields.items())
    return "\n".join(["---", *lines, "---"])


def _unquoted(value: str) -> str:
    if not (quoted := re.fullmatch(QUOTED, value)):
        return value
    with suppress(ValueError):
        return str(json.loads(value)).encode(errors="replace").decode()
    return quoted[0][1:-1]


def _items(value: str) -> list[str]:
    if value.startswith("[") and value.endswith("]"):
        return re.findall(rf"\s*({QUOTED}|[^,]+)", value[1:-1])
    return re.split(r"\n\s*- ", f"\n{value}")


def split_front_matter(text: str) -> tuple[dict[str, str], str]:
    """Return the fields, and the text with empty lines in their place. A list becomes one value."""
    text = re.sub(r"\r\n?", "\n", text)
    if not (block := BLOCK.match(text)):
        return {}, text
    fields = {}
    for key, value in FIELD.findall(block[1]):
        items = (_unquoted(item.strip()) for item in _items(value.strip()))
        fields[key.lower()] = ", ".join(" ".join(item.split()) for item in items if item)
    above = "\n" * text.count("\n", 0, block.start(1))
    others = FIELD.sub(lambda field: "\n" * field[0].count("\n"), block[1])  # which stay, as text
    return fields, f"{above}{others}\n{text[block.end() :]}"

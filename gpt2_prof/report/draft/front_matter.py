"""The lines of YAML that open a draft: pandoc's title, author and date, and where the draft comes from."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress

FIGURES, RUN = "gpt2prof-figures", "gpt2prof-run"
BLOCK = re.compile(r"\A\s*---[ \t]*\n(.*?)\n(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)


def front_matter(fields: Mapping[str, str]) -> str:
    lines = (f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in fields.items())
    return "\n".join(["---", *lines, "---"])


def _unquoted(value: str) -> str:
    if value.startswith('"'):
        with suppress(ValueError):
            return str(json.loads(value)).encode(errors="replace").decode()
    return value.strip("\"'[]")


def split_front_matter(text: str) -> tuple[dict[str, str], str]:
    """Return the fields, and the text with empty lines in their place. A list becomes one value."""
    text = re.sub(r"\r\n?", "\n", text)
    if not (block := BLOCK.match(text)):
        return {}, text
    fields = {}
    for key, value in re.findall(r"^([\w-]+):(.*(?:\n[ \t-].*)*)", block[1], re.MULTILINE):
        items = (_unquoted(item.strip()) for item in re.split(r"\n\s*- ", value))
        fields[key] = ", ".join(" ".join(item.split()) for item in items if item)
    return fields, "\n" * block[0].count("\n") + text[block.end() :]

"""Reading the run folders of earlier releases. The migration happens in memory, and changes no file."""

from typing import Any

from gpt2_prof.core import Topic


def migrated(manifest: dict[str, Any]) -> dict[str, Any]:
    """Every field that format 2 added has a default that is right for format 1, except the caveats.

    `format` keeps its value, so a run that is resumed stays readable by the release that began it.
    """
    if manifest["format"] == 1:
        caveats = [{"text": note, "topic": _topic_of(str(note))} for note in manifest.get("notes", [])]
        return manifest | {"caveats": caveats}
    return manifest


def _topic_of(note: str) -> Topic:
    """Format 1 kept only a caveat's text. These are the openings that it gave to the special ones."""
    if note.startswith("initcheck does not see"):
        return Topic.SANITIZER
    return Topic.MIXED_GPUS if note.startswith("The files come from different GPUs") else Topic.GENERAL

"""The manifests of formats 1 and 2."""

import re
from typing import Any

from gpt2_prof.core import Topic


def migrated(manifest: dict[str, Any]) -> dict[str, Any]:
    """Every field that format 2 added has a default that is right for format 1, except two.

    `format` keeps its value, so a run that is resumed stays readable by the release that began it.
    """
    manifest = manifest | {"variants": list(map(_with_launches, manifest.get("variants", [])))}
    if manifest["format"] == 1:
        caveats = [{"text": note, "topic": _topic_of(str(note))} for note in manifest.get("notes", [])]
        variants = [{"origins": _origins(one, manifest)} | one for one in manifest.get("variants", [])]
        return manifest | {"caveats": caveats, "variants": variants}
    return manifest


def _with_launches(variant: dict[str, Any]) -> dict[str, Any]:
    """Before a profiler's step had the field `launches`, its detail began with their number."""
    steps = dict(variant["steps"]) if "steps" in variant else {}
    for name in steps.keys() & {"nsys", "ncu"}:
        step = dict(steps[name])
        if stated := re.match(r"(\d+) launches\b", step.get("detail", "")):
            steps[name] = {"launches": int(stated[1])} | step
    return variant | {"steps": steps}


def _topic_of(note: str) -> Topic:
    """Format 1 kept only a caveat's text. These are the openings that it gave to the special ones."""
    if note.startswith("initcheck does not see"):
        return Topic.SANITIZER
    return Topic.MIXED_GPUS if note.startswith("The files come from different GPUs") else Topic.GENERAL


def _origins(variant: dict[str, Any], manifest: dict[str, Any]) -> dict[str, str]:
    """A file that differs from the baseline's came from an overlay: in a stack, one with that file."""
    named = re.search(r"--baseline ([\w.-]+)", manifest.get("command", ""))
    others = {one["name"]: one.get("files", {}) for one in manifest["variants"]}
    overlays, origins = variant["name"].split("+"), {}
    for name, digest in variant.get("files", {}).items():
        inside = name.removeprefix("kernels/")
        if name not in variant.get("changed", []):
            origins[name] = f"{named[1]}/{inside}" if named and inside != name else name
        elif owners := [one for one in overlays if others.get(one, {}).get(name) == digest]:
            origins[name] = f"kernels_{owners[-1]}/{inside}"
    return origins

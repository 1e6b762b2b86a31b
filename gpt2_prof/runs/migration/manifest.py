"""The manifests of formats 1 and 2."""

import re
from typing import Any

from gpt2_prof.core import Topic

Fields = dict[str, Any]
COMPILER_PLACE = re.compile(r"(\S[^:()]*\.\w+)(?:\((\d{1,9})\)|:(\d{1,9}))")


def migrated(manifest: Fields) -> Fields:
    """Return the fields with those added that an older format left to its sentences.

    `format` keeps its value, since it tells whether the run's libraries can still be called.
    """
    if manifest["format"] >= 3:
        return manifest
    variants = manifest.get("variants", [])
    if manifest["format"] == 1:
        caveats = [{"text": note, "topic": _topic_of(str(note))} for note in manifest.get("notes", [])]
        variants = [{"origins": _origins(variant, manifest)} | variant for variant in variants]
        manifest = manifest | {"caveats": caveats}
    if gpu := manifest.get("gpu"):
        manifest = manifest | {"gpu": gpu | {"unnamed": str(gpu["name"]).startswith("unnamed")}}
    notes = (re.match(r"(\w+)=(.*) was set, ", str(note), re.DOTALL) for note in manifest.get("notes", []))
    switches = {note[1]: note[2] for note in notes if note}
    records = {"variants": variants, "stacks": manifest.get("stacks", [])}
    return {"switches": switches} | manifest | {key: list(map(_variant, old)) for key, old in records.items()}


def _variant(variant: Fields) -> Fields:
    steps = dict(dict(variant).get("steps", {}))
    for name, step in steps.items():
        stored = {field: value for field, value in dict(step).items() if value not in (None, "", [])}
        steps[name] = _facts_in(name, str(stored.get("detail", "")), variant) | stored
    if (may_use_tma := variant.get("may_use_tma")) is None:  # format 1 has only the precision to go by
        may_use_tma = variant.get("precision") not in (None, "fp32")
    return variant | {"steps": steps, "may_use_tma": may_use_tma}


def _facts_in(step: str, detail: str, variant: Fields) -> Fields:
    """Return the fields of a step that its detail states."""
    if step in ("nsys", "ncu") and (stated := re.match(r"(\d+) launches\b", detail)):
        return {"launches": int(stated[1])}
    if step == "verify":
        return {"warnings": detail.split("; warning: ")[1:]}
    if step == "build" and (stated := re.match(r"needs (sm_\d+)\b", detail)):
        return {"needed_arch": stated[1]}
    if step == "build" and (stated := COMPILER_PLACE.match(detail)):
        for name, own in dict(variant.get("origins", {})).items():
            if f"/{stated[1]}".endswith(f"/{own}"):
                return {"place": (name, int(stated[2] or stated[3]))}
    return {}


def _topic_of(note: str) -> Topic:
    """Return the topic of a caveat of format 1, which kept only its text."""
    if note.startswith("initcheck does not see"):
        return Topic.SANITIZER
    return Topic.MIXED_GPUS if note.startswith("The files come from different GPUs") else Topic.GENERAL


def _origins(variant: Fields, manifest: Fields) -> dict[str, str]:
    """Return each staged file's own path. A changed file of a stack is from an overlay that has it."""
    named = re.search(r"--baseline ([\w.-]+)", manifest.get("command", ""))
    others = {other["name"]: other.get("files", {}) for other in manifest["variants"]}
    overlays, origins = variant["name"].split("+"), {}
    for name, digest in variant.get("files", {}).items():
        inside = name.removeprefix("kernels/")
        if name not in variant.get("changed", []):
            origins[name] = f"{named[1]}/{inside}" if named and inside != name else name
        elif owners := [overlay for overlay in overlays if others.get(overlay, {}).get(name) == digest]:
            origins[name] = f"kernels_{owners[-1]}/{inside}"
    return origins

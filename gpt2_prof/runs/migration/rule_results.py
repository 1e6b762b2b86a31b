"""The rules' results of formats 1 and 2, which stored their facts only in a sentence."""

import re
from typing import Any

REMEDY = re.compile(
    r"; ((?:call the new kernels|name the plain|restore the plain|if it is merged,|if so, put|if yours has it"
    r"|remove what you|give it the name|use the global|allocate once|launches in a stream|this overlay must"
    r"|the baseline does too:).*)"
)
USES = {
    ": used.": "used",
    "the baseline uses": "used",
    ": used nowhere.": "unused",
    ": the build doesn't settle whether it is used.": "unsettled",
    "its ops may use them": "unsettled",
}


def _with_facts(result: dict[str, Any]) -> dict[str, Any]:
    rule, message = result["rule"], result["message"]
    problem, remedy, *_ = *REMEDY.split(message, maxsplit=1), ""
    facts = {
        "problem": problem,
        "remedy": remedy,
        "flag": "--baseline" if remedy.endswith("--baseline") else "",
        "use": next((use for words, use in USES.items() if words in message), None),
        "merged": rule == "changes" and "already merged into the root" in message,
    }
    if rule == "host-calls":
        facts["places"] = re.findall(r" at (.+?\.\w+):(\d{1,9})", problem)
    elif rule == "precision":
        named = re.match(r"tensor cores run in \S+ in (.*?)(?: and \d+ more)?$", problem)
        facts["kernels"] = named[1].split(", ") if named else []
        facts["formats"] = re.findall(r"\b(?:TF32|FP16|BF16)\b", problem)
    elif rule == "title" and (setting := re.search(r'technique = "([^"]+)"', message)):
        facts["technique"] = setting[1]
    elif rule == "raw-mma" and (instruction := re.search(r"mma\.sync (m\S+) in (\S+),", message)):
        facts["mma_shapes"], facts["formats"] = (names.split("/") for names in instruction.groups())
    return result | facts


def upgrade_rules(rules: dict[str, Any]) -> dict[str, Any]:
    return {
        "results": [result if "problem" in result else _with_facts(result) for result in rules["results"]]
    }

"""Taking paths, and the names of users and hosts, out of text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from gpt2_prof.exports.kernel_names import short_name
from gpt2_prof.source.edits import without_comments

SOURCE_SUFFIX = r"\.(?:cuh?|h|hpp|inl|c|cc|cpp|so|py)\b"
FILE_END = rf"(?:{SOURCE_SUFFIX}|\.(?:bin|json|log|out|csv|sqlite|txt)\b)"


def _below_root(slash: str) -> str:
    """Return the pattern for the rest of a path.

    A folder's name may have spaces and punctuation, since the next slash shows where it ends.
    """
    word = rf"(?:(?!{FILE_END}[ ,;)'])[^\s/\\:\"`<>|]){{1,255}}"
    folder = rf"{word}(?: {{1,2}}(?!-\S){word}){{0,7}}(?<![,;='])(?:{slash})+"
    letters = r"[^\s/\\:,;'\"`()<>|]"
    return rf"(?:{folder})*(?:{letters}+{FILE_END}{letters}*|{letters}*(?: [A-Z][^\W\d_]+\b(?!:))*)"


# What follows the slash of a path, and not that of a division such as `M*K /4` or `M /N + 1`.
BELOW_ROOT = rf"(?!\d+\b)(?:[\w.~$\[-][\w.~$\[\]{{}}@+-]*(?: [\w.()-]+){{0,7}}/\S|\$[({{]|[\w.-]+{FILE_END})"
UNIX_ROOT = (
    rf"(?:(?<![\w.)\]/…~%*])(?:~[\w.-]*/(?=[\w.~$(\[])|/(?={BELOW_ROOT}))"
    r"|\bfile://+|(?<![\w.…/])(?:\.\./)+(?=home/|u/|Users/)"
    r"|/(?=(?:home|Users)/)|(?<![\w:/])//(?=\w[\w.-]*/))"
)
WINDOWS_ROOT = r"(?:(?:\\\\\?\\)?(?<![^\W_])[A-Za-z]:[\\/]+(?=\w\w)|(?<![\w\\])\\{2,4}(?=\w[\w.$-]+\\))"
ANY_SLASH = r"[\\/]"
PATH = re.compile(
    r"(?P<flag>(?<![\w-])(?:-[ILB](?=~?/)|--?[A-Za-z][\w-]*?(?=~?/[\w.-]+/|[A-Z]:[\\/])))?"
    rf"(?P<path>(?:{WINDOWS_ROOT}|(?(flag)[A-Z]:[\\/]+|(?!))){_below_root(ANY_SLASH)}"
    rf"|(?:{UNIX_ROOT}|(?(flag)~?/|(?!))){_below_root('/')})"
)
# Where quotes show the end of a path, its last part may have any spaces too.
QUOTED_PATH = re.compile(
    r"""(?P<flag>(['"`])(?:-[\w-]+=?)?)(?P<path>(?:~?/\w|[A-Za-z]:[\\/]+\w\w)[^\n:]*?)(?=\2)"""
)
WHOLE_FLAG = re.compile(r"(?P<flag>^(?:-[\w-]+?=?)?)(?P<path>(?:~?/|[A-Za-z]:[\\/]).*)")
OWN_SOURCE = re.compile(r"(?:.*/[0-9a-f]{20}/sources/|.*/(?=(?:kernels\w*|utils)/[^/]+$))(.*\.\w+)")
HOME = re.compile(
    r"(?:/(?:home|u)/|[\\/][Uu]sers[\\/]+)(\w[\w.'-]*(?: [A-Z][\w.'-]*){1,3}(?=[\\/])|\w[\w.-]*\w)"
)
UUID = re.compile(r"(?:GPU-|MIG-)?[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
NODES = r"[A-Za-z][\w.-]*(?:\[[\d,-]+\])?(?:,[A-Za-z][\w.-]*(?:\[[\d,-]+\])?)*"
# In each of these, the last group is a host, a user or an account.
NAMED = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        rf"\b(?:srun|salloc|sbatch): error: ({NODES})(?=: tasks? |:? *(?:$|[|\"]))",
        rf"\b(?:srun|salloc|sbatch): error: (?=[A-Za-z.-]*[\d\[])({NODES})",
        rf"\b(?:(?:JOB|STEP) [\d.]+\w* ON |slurmstepd-|[Nn]ode failure on )({NODES})",
        rf"\b(?:(?:[Nn]odes?|[Hh]ost(?:name)?)[:=] ?|on (?:node|host) )(?=[A-Za-z-]+[\d\[])({NODES})",
        r"(?:\b(?:USER|LOGNAME|USERNAME|HOSTNAME|SLURMD_NODENAME|NodeList)=|--account[ =])([\w.,\[\]-]+)",
        rf"--(?:nodelist|exclude)[ =]({NODES})",
        r"\b((?:gpu[a-z]\d\d+|dt-login\d+)(?:\.[a-z]+)*|[\w-]{1,40}-delta-[gc]pu)\b",
        r"(?<![\w.-])((?:[a-z][\w-]*\.){2,}(?:edu|internal|local))\b(?!\.\w)",
    )
]
LOGIN = re.compile(r"(?<![\w.-])(\w[\w.-]+)@((?=[a-z-]*(?:\d|\.[a-z]{2}|:[~/]))[a-z\d][\w.-]*\w)(?![\w=])")
# A compiler's error may quote a line of the source. In such a message, `//` may also belong to an address or
# a path, and `/*` to a pattern of file names.
QUOTED_COMMENT = re.compile(
    r"(?<![:/])//(?![\w.-]+/)(?!(?<=\w//)[\w-]+\.\w).*|(?<![\w.*])/\*(?:.*?\*/|.*)|/\* .*?(?:\*/|$)"
)
# Fields that rows are joined by or that the program reads. They are kept even if a user has the same name.
KEY_FIELDS = {
    *("name", "against", "op", "ops", "optional_ops", "site", "workload", "phase", "shape", "shapes"),
    *("rule", "level", "state", "peer", "mode", "origin", "precision", "topic", "file", "crashes_at"),
    *("changed", "subject", "uncallable_ops", "generation", "ncu_set", "arch", "weights", "tensor_formats"),
    *("gpu", "variant", "path", "engine", "layout", "use", "technique", "formats", "flag"),
    *("kind", "cures", "passes", "still_fails", "unchecked", "parts"),
}
EXPRESSION_FIELDS = {"constraints"}  # a sweep's conditions, which hold only its names and numbers


def names_in(text: str) -> Iterator[str]:
    """Yield the names that a text gives as those of users or hosts."""
    matches = (match for pattern in (HOME, LOGIN, *NAMED) for match in pattern.finditer(text))
    return (
        name for match in matches for group in match.groups() for name in re.split(r",(?=[A-Za-z])", group)
    )


def _without_folders(match: re.Match[str]) -> str:
    """Return what may be shown of a path.

    A source file's name says where a finding is. Any other name may be the user's.
    """
    path, flag = re.sub(r"\\+", "/", match["path"]), match["flag"] or ""
    if source := OWN_SOURCE.fullmatch(path):
        return flag + source[1]
    name = path.rpartition("/")[2]
    return flag + (f"…/{name}" if re.search(SOURCE_SUFFIX, name) and " " not in name else "…")


def without_paths(text: str) -> str:
    return UUID.sub("…", PATH.sub(_without_folders, QUOTED_PATH.sub(_without_folders, text)))


@dataclass(frozen=True)
class Scrubber:
    names: frozenset[str]  # of hosts and users

    @cached_property
    def _any_name(self) -> re.Pattern[str]:
        names = "|".join(map(re.escape, sorted(self.names, key=len, reverse=True)))
        return re.compile(rf"(?<![^\W_])(?:{names or '(?!)'})(?![^\W_])")

    def text(self, text: str) -> str:
        text = LOGIN.sub("…", without_paths(text))
        for pattern in NAMED:
            text = pattern.sub(lambda match: match[0][: match.start(1) - match.start()] + "…", text)
        return self._any_name.sub("…", text)

    def kernel(self, name: str) -> str:
        """Scrub a kernel's name. Its short name stays, since results are joined by that."""
        scrubbed = self.text(name)
        return scrubbed if short_name(scrubbed) == short_name(name) else without_paths(name)

    def source(self, text: str) -> str:
        """Return a source without comments, and with the paths and names in its strings hidden."""
        return without_comments(text, cache(self.text))

    def json(self, value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {without_paths(name): self.json(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self.json(item, key) for item in value]
        if not isinstance(value, str):
            return value
        if key == "flags":
            value = WHOLE_FLAG.sub(_without_folders, value)
        elif key in EXPRESSION_FIELDS:
            return value
        elif key != "command":
            value = QUOTED_COMMENT.sub("…", value)
        return without_paths(value) if key in KEY_FIELDS else self.text(value)

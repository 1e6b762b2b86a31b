"""Which of a Makefile's targets the grader builds: the default one, and the test programs."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from gpt2_prof.toolchain.make import SLURM_COMMANDS, Make, error_lines
from gpt2_prof.toolchain.recipes import Recipe
from gpt2_prof.workspace.sources import SOURCE_SUFFIXES, includes, is_file, source_text

TEST_NAME = re.compile(r"test|verif|check|generat|kv|local_att", re.IGNORECASE)
CHORE_NAME = re.compile(r"(?:\w*clean|run|submit|install|profile)(?![a-z])", re.IGNORECASE)
RULE_LINE = re.compile(r"([^\s#:=][^:=]*)::?(?: ([^=]*))?")
OUTPUT_SUFFIXES = {"", ".o", ".a", ".so", ".out", ".exe", ".x"}
NO_GOAL = ".gpt2prof-no-goal"  # the dot keeps it from becoming the default goal


@dataclass
class MakeRule:
    needs: list[str] = field(default_factory=list)
    recipe: str = ""  # as it is written


@dataclass(frozen=True)
class Target:
    """A target that compiles something."""

    name: str
    text: str  # of its own sources, without the kernels and gpt2.cuh
    included: frozenset[str]  # what those include, by the path from the root


@dataclass
class TargetChoice:
    targets: list[Target] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)  # they compile, but do more; with the reason
    others: list[str] = field(default_factory=list)
    error: str | None = None  # make can't read the file


def read_rules(database: str) -> dict[str, MakeRule]:
    """The explicit rules in what `make --print-data-base` prints."""
    rules: dict[str, MakeRule] = {}
    for entry in database.rpartition("\n# Files\n")[2].partition("\n# files hash-table")[0].split("\n\n"):
        lines = entry.splitlines()
        head = next(filter(None, map(RULE_LINE.fullmatch, lines)), None)
        if head and "# Not a target:" not in lines and not re.fullmatch(r"\.[\w.-]+", head[1]):
            rule = rules.setdefault(head[1], MakeRule())
            rule.needs += (head[2] or "").replace("|", " ").split()
            rule.recipe += "".join(line for line in lines if line.startswith("\t"))
    return rules


def _target(name: str, recipe: Recipe, tree: Path) -> Target:
    texts: dict[str, str] = {}
    included: set[str] = set()
    sources = (word for word in recipe.compiled if Path(word).suffix in SOURCE_SUFFIXES)
    pending = [os.path.relpath(tree / word, tree) for word in sources]
    while pending:
        file = pending.pop()
        if file == "gpt2.cuh" or file.startswith(("kernels/", "kernels_", "../")):
            included.add(file)
        elif file not in texts and is_file(tree / file):
            texts[file] = source_text((tree / file).read_bytes())
            for header in includes(texts[file]):
                beside = os.path.normpath(Path(file).parent / header)
                from_root = not is_file(tree / beside) and not header.startswith("../")
                pending.append(os.path.normpath(header) if from_root else beside)
    return Target(name, "\n".join(texts.values()), frozenset(included))


def remove_outputs(tree: Path, names: list[str]) -> None:
    """A file that bears a target's name would pass for its build."""
    for path in (tree / name for name in names):
        if path.suffix in OUTPUT_SUFFIXES and is_file(path) and path.resolve().is_relative_to(tree):
            path.unlink()


class TargetChooser:
    """Asks make what each target would do, in a scratch copy."""

    def __init__(self, make: Make, tree: Path, rules: dict[str, MakeRule]) -> None:
        self.make, self.tree, self.rules = make, tree, rules
        self.choice = TargetChoice()
        self.seen: set[str] = set()

    def consider(self, name: str) -> None:
        """A target whose own recipe compiles nothing, such as `all`, stands for its prerequisites."""
        if name in self.seen or Path(name).suffix in SOURCE_SUFFIXES:
            return
        self.seen.add(name)
        rule = self.rules.get(name, MakeRule())
        # Even a dry run carries out a line with $(MAKE) in it.
        if not CHORE_NAME.match(name) and not any(command in rule.recipe for command in SLURM_COMMANDS):
            skip_needs = [f"--assume-old={need}" for need in rule.needs]
            own = self.make.ask(self.tree, "--always-make", *skip_needs, "--", name)
            if Recipe.parse(own.stdout).compiled:
                self._add(name, Recipe.parse(own.stdout))
                return
            if own.returncode != 0 and not rule.recipe:  # nothing makes it, which its build will say
                self.choice.targets.append(Target(name, "", frozenset()))
                return
        for need in rule.needs:
            self.consider(need)

    def _add(self, name: str, own: Recipe) -> None:
        remove_outputs(self.tree, [name])
        # With --keep-going, a header that only an overlay supplies does not hide the other commands.
        needed = Recipe.parse(self.make.ask(self.tree, "--keep-going", "--", name).stdout)
        whole = Recipe([*needed.commands, *own.commands])
        if objection := whole.objection(self.tree):
            self.choice.refused[name] = objection
        else:
            self.choice.targets.append(_target(name, whole, self.tree))


def choose_targets(make: Make, tree: Path) -> TargetChoice:
    listing = make.ask(tree, "--print-data-base", "--no-builtin-rules", f"--eval={NO_GOAL}:", NO_GOAL)
    if listing.returncode != 0:
        return TargetChoice(error=error_lines(listing.stderr)[0])
    rules = read_rules(listing.stdout)
    default = re.findall(r"^\.DEFAULT_GOAL :?= (\S+)$", listing.stdout, re.MULTILINE)
    names = [name for name in sorted(rules) if Path(name).suffix in ("", ".out", ".exe", ".x")]
    if re.search(r"^%: %\.cu\b", listing.stdout, re.MULTILINE):
        names += sorted(path.stem for path in tree.glob("*.cu"))
    chooser = TargetChooser(make, tree, rules)
    for name in [*default, *filter(TEST_NAME.search, names)]:
        chooser.consider(name)
    choice = chooser.choice
    covered = {*(target.name for target in choice.targets), *choice.refused}
    groups = {name for name in chooser.seen if name in rules and not rules[name].recipe}
    choice.others = [name for name in dict.fromkeys(names) if name not in covered | groups]
    return choice

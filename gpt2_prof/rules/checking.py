"""Building variants and judging them, for `check`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from gpt2_prof.core import BASELINE, InputError, Variant
from gpt2_prof.core.processes import Say
from gpt2_prof.core.progress import counting
from gpt2_prof.core.words import brief
from gpt2_prof.rules.basis import measured_against
from gpt2_prof.rules.judge import judge
from gpt2_prof.toolchain.build import Build, BuildOptions, build_all
from gpt2_prof.workspace.assignment import Assignment
from gpt2_prof.workspace.variants import Workspace

# "unchecked" is for what this machine's set-up keeps from being judged.
Outcome = Literal["pass", "warning", "failure", "unchecked"]
GRADERS_MERGE = "merged over kernels/, as the grader does it, it"


class CheckRow(NamedTuple):
    subject: str  # a variant, or another thing that is handed in
    rule: str
    level: Outcome
    message: str


@dataclass(frozen=True)
class Checker:
    assignment: Assignment
    options: BuildOptions
    say: Say

    def build(self, variants: Sequence[Variant], workspace: Workspace) -> dict[str, Build]:
        """Build the variants, the baseline, and each variant that one of them is measured against."""
        chosen = measured_against([Variant(), *variants], workspace, self.assignment)
        names = [variant.name for variant in chosen]
        self.say(f"Building {', '.join(names)} for {self.options.arch}.")
        sources = [workspace.sources(variant) for variant in chosen]
        built = build_all(sources, self.options, say=self.say, describe=Build.headline)
        return dict(zip(names, built, strict=True))

    def rows(
        self, name: str, builds: dict[str, Build], workspace: Workspace, ignored_flag: str | None = None
    ) -> list[CheckRow]:
        """Judge one variant. A remedy that asks for `ignored_flag` is left out."""
        build = builds[name]
        if not build.ok:
            return [CheckRow(name, "build", "failure", error) for error in build.errors[:3]]
        basis = builds[build.sources.variant.against]
        results = judge(build, builds[BASELINE], workspace, self.assignment, basis=basis)
        return [
            CheckRow(
                name,
                result.rule,
                result.level,
                result.problem if result.flag == ignored_flag else result.message,
            )
            for result in results
        ]

    def check(self, variants: Sequence[Variant], workspace: Workspace) -> list[CheckRow]:
        builds = self.build(variants, workspace)
        names = dict.fromkeys([BASELINE, *(variant.name for variant in variants)])
        rows = []
        with counting(len(names), "judging", self.say) as finished:
            for name in names:
                rows += self.rows(name, builds, workspace)
                finished(f"{name}: judged")
        return rows

    def merge_warnings(self, rows: Sequence[CheckRow], workspace: Workspace) -> Iterator[CheckRow]:
        """What passes over the configured baseline, and would fail over kernels/."""
        grader = replace(workspace, baseline=(workspace.root / "kernels").resolve())
        if grader.baseline == workspace.baseline:
            return
        failed = {(row.subject, row.rule) for row in rows if row.level == "failure"}
        built = dict.fromkeys(row.subject for row in rows if (row.subject, "build") not in failed)
        alone = [Variant((name,)) for name in built if name in grader.overlays]
        self.say(f"The grader merges over kernels/, not {workspace.baseline.name}/, so that is checked too.")
        try:
            merged = self.check(alone, grader)
        except InputError as error:
            yield CheckRow(BASELINE, "graders-merge", "warning", f"the grader uses kernels/, but {error}")
            return
        for row in merged:
            if row.level == "failure" and row.subject in built and (row.subject, row.rule) not in failed:
                failed.add((row.subject, row.rule))
                how = "does not compile" if row.rule == "build" else f"fails the rule {row.rule}"
                where = "kernels/, which the grader uses," if row.subject == BASELINE else GRADERS_MERGE
                yield CheckRow(
                    row.subject, "graders-merge", "warning", f"{where} {how}: {brief(row.message)}"
                )

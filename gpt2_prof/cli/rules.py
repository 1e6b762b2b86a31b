"""`check`: the assignment's rules."""

import typer

from gpt2_prof.cli.common import open_workspace, print_table, say
from gpt2_prof.cli.options import Arch, BaselineDir, Variants, WorkspaceDir
from gpt2_prof.core import CheckFailed, Variant

commands = typer.Typer()


@commands.command()
def check(
    variants: Variants = None, workspace: WorkspaceDir = None, baseline: BaselineDir = None, arch: Arch = None
) -> None:
    """Judge the merged builds by the assignment's rules. Needs no GPU.

    Exits 1 if a rule is broken or a variant does not build. A warning is something to look at, or a
    rule that the build doesn't settle.

    \b
    Example:
      gpt2prof check req_1 --workspace ../our-repo
    """
    from gpt2_prof.rules.judge import judge, result
    from gpt2_prof.toolchain.build import BuildOptions, build_all
    from gpt2_prof.toolchain.gpu import choose_arch
    from gpt2_prof.workspace.assignment import load_assignment

    project, space, chosen = open_workspace(workspace, baseline, variants)
    assignment = load_assignment(project)
    options = BuildOptions.of(project, choose_arch(arch))
    chosen = list(dict.fromkeys([Variant(), *chosen]))
    names = [variant.name for variant in chosen]
    say(f"Building {', '.join(names)} for {options.arch}.")
    builds = build_all([space.sources(variant) for variant in chosen], options)

    results = {
        name: judge(build, builds[0], space, assignment)
        if build.ok
        else [result("build", "failure", error) for error in build.errors[:3]]
        for name, build in zip(names, builds, strict=True)
    }
    if not variants and not project.config.variants:
        for name in assignment.required_at(project.config.milestone):
            if name not in space.overlays:
                results[name] = [result("present", "warning", f"the assignment asks for kernels_{name}/")]
    print_table(
        ["Variant", "Rule", "Verdict", "Evidence"],
        ([name, r.rule, r.level, r.message] for name, verdicts in results.items() for r in verdicts),
    )
    if failed := [name for name, verdicts in results.items() if any(r.level == "failure" for r in verdicts)]:
        raise CheckFailed(f"failed: {', '.join(failed)}; the table gives the reasons")

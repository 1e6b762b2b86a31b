"""The verdicts on one built variant. docs/reference/rules.md lists the rules."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpt2_prof.core import Variant
from gpt2_prof.core.words import first_few, named
from gpt2_prof.ops import OP_OF_PART
from gpt2_prof.rules.coverage import coverage, names
from gpt2_prof.rules.files import file_warnings, macro_warnings, same_but_for_comments
from gpt2_prof.rules.host_calls import host_call_warnings
from gpt2_prof.rules.technique_use import (
    SUMMARIES,
    apparent_technique,
    title_warning,
    use_of,
    whole_rule,
)
from gpt2_prof.runs.rule_results import RuleLevel, RuleResult
from gpt2_prof.techniques import TECHNIQUES
from gpt2_prof.techniques.inspection import Compiled, Inspection
from gpt2_prof.techniques.technique import Technique
from gpt2_prof.toolchain.build import Build
from gpt2_prof.toolchain.program import Program
from gpt2_prof.toolchain.ptx import Kernel
from gpt2_prof.toolchain.traits import traits
from gpt2_prof.workspace.assignment import CUBLAS, Assignment, Overlay
from gpt2_prof.workspace.config import FINAL
from gpt2_prof.workspace.variants import Workspace

MERGED = "already merged into the root"
NAME_THE_BASELINE = "name the plain kernels with --baseline"


def cublas_calls(program: Program) -> str:
    """Say which function reaches which cuBLAS routines. The text is empty if none does."""
    callers = {f"{op}_forward": reach.cublas for op, reach in program.ops.items() if reach.cublas}
    if rest := [name for name in program.forward.cublas if all(name not in own for own in callers.values())]:
        callers["gpt2_forward"] = rest
    return "; ".join(f"{caller} reaches {first_few(routines)}" for caller, routines in callers.items())


def tensor_kernels(kernels: Sequence[Kernel]) -> list[Kernel]:
    return [kernel for kernel in kernels if traits(kernel).tensor_formats]


def plain_baseline(program: Program) -> RuleResult:
    tensor = names(tensor_kernels(program.running.kernels))
    uses = {"cuBLAS": cublas_calls(program), "tensor cores": first_few(tensor)}
    if found := [f"{what} ({where})" for what, where in uses.items() if where]:
        problem = f"the baseline uses {' and '.join(found)}, so speedups are not over plain kernels"
        remedy = "name the plain folder with --baseline"
        return RuleResult.of("plain-baseline", "warning", problem, remedy, flag="--baseline", use="used")
    if program.untraced.cublas or tensor_kernels(program.untraced.kernels):
        message = "the baseline's set-up code refers to cuBLAS or tensor cores; its ops may use them"
        return RuleResult.of("plain-baseline", "warning", message, use="unsettled")
    return RuleResult.of("plain-baseline", "pass", "no op reaches cuBLAS or a tensor instruction")


def changes_something(build: Compiled, baseline: Compiled) -> RuleResult:
    nothing = "it changes nothing: the model runs the baseline's code", "call the new kernels from the op"
    if same_but_for_comments(build.sources, baseline.sources):
        return RuleResult.of("changes", "failure", *nothing)
    now, before = build.program.whole, baseline.program.whole
    changed = [op for op, new in build.program.ops.items() if new.outline != baseline.program.ops[op].outline]
    if changed or now.outline != before.outline:
        return RuleResult.of("changes", "pass", f"it changes {', '.join(changed) or 'gpt2_forward'}")
    if now.device_digest != before.device_digest:
        message = "its kernels have the baseline's instructions, rearranged perhaps only by the compiler"
        return RuleResult.of("changes", "warning", message)
    if now.host_digest == before.host_digest:
        return RuleResult.of("changes", "failure", *nothing)
    message = "every kernel that runs is the baseline's; only host code differs, perhaps only in line numbers"
    return RuleResult.of("changes", "warning", message)


def technique_rule(
    overlay: Overlay, technique: Technique | None, parts: Sequence[str], program: Program, baseline: Program
) -> RuleResult:
    """Judge a technique in each part that it applies to.

    It fails only if too little is converted even when every unsure part is counted as converted.
    """
    uses = coverage(technique, parts, program, baseline)
    wanted = sum(use.count for use in uses)
    at_most = sum(use.count for use in uses if use.answer != "no")
    verdicts = {"yes": "yes", "no": "no", "unsure": "can't tell"}
    evidence = "; ".join(f"{use.parts}: {verdicts[use.answer]} ({use.evidence})" for use in uses)
    level: RuleLevel = "warning"
    if at_most == 0:
        level, summary = "failure", SUMMARIES["unused"]
    elif at_most < min(2, wanted):
        level, summary = "failure", "applied to one kernel only"
    elif at_most < wanted:
        summary = "not applied everywhere it can be"
    elif any(use.answer == "unsure" for use in uses):
        summary = "the build doesn't settle whether it is applied everywhere"
    elif technique and technique.rule:
        level, summary = "pass", "applied everywhere"
    else:
        summary = "no rule recognises this technique, so only the change was checked"
    message = f"{overlay.title}: {summary}. {evidence}"
    return RuleResult.of(overlay.technique, level, message, use=None if at_most else "unused")


def precision_rule(wanted: str, parts: Sequence[str], program: Program) -> Iterator[RuleResult]:
    """Judge whether these parts multiply in the `wanted` format, such as TF32."""
    reaches = [program.ops[op] for op in sorted({OP_OF_PART[part].name for part in parts})]
    tensor = tensor_kernels([kernel for reach in reaches for kernel in reach.kernels])
    if wrong := [kernel for kernel in tensor if traits(kernel).tensor_formats != {wanted}]:
        formats = sorted({name for kernel in wrong for name in traits(kernel).tensor_formats} - {wanted})
        found = f"tensor cores run in {'/'.join(formats)} in {first_few(names(wrong))}"
        remedy = f"this overlay must use {wanted}"
        yield RuleResult.of("precision", "failure", found, remedy, kernels=names(wrong), formats=formats)
    elif tensor:
        yield RuleResult.of(
            "precision", "pass", f"every tensor instruction that can run is {wanted}", formats=[wanted]
        )
    elif wanted == "FP32" and any(reach.may_round for reach in reaches):
        yield RuleResult.of("precision", "warning", "values may pass through a format shorter than FP32")
    elif wanted == "FP32":
        yield RuleResult.of("precision", "pass", "no instruction that can run is shorter than FP32")


def no_cublas(program: Program, baseline: Program | None) -> RuleResult:
    if calls := cublas_calls(program):
        inherited = baseline and set(program.running.cublas) <= set(baseline.running.cublas)
        remedy = "the baseline does too: make kernels/ plain, or replace that file here" if inherited else ""
        return RuleResult.of(
            "no-cublas", "failure", f"cuBLAS is barred from this overlay, but {calls}", remedy
        )
    if program.untraced.cublas:
        routines = first_few(program.untraced.cublas)
        message = f"set-up code refers to {routines}, which an op may call through a pointer"
        return RuleResult.of("no-cublas", "warning", message)
    return RuleResult.of("no-cublas", "pass", "no op reaches a cuBLAS routine")


def overlay_rules(
    name: str, later: Sequence[Overlay], assignment: Assignment, inspection: Inspection
) -> Iterator[RuleResult]:
    overlay, program = assignment.overlays.get(name), inspection.build.program
    technique = TECHNIQUES.get(assignment.technique_of(name))
    if overlay is None or not (overlay.applies_to or technique):
        yield RuleResult.of("technique", "warning", f"the assignment has no rule for {name}'s technique")
        return
    # In a stack, a part belongs to the last overlay that applies to it.
    parts = [part for part in overlay.applies_to if all(part not in other.applies_to for other in later)]
    if (overlay.applies_to and not parts) or (later and not overlay.applies_to and not inspection.files):
        yield RuleResult.of(
            overlay.technique, "warning", f"later overlays replace all that {name} applies to"
        )
    elif technique and (technique.build_rule or not parts):
        yield whole_rule(overlay, technique, inspection)
    else:
        yield technique_rule(overlay, technique, parts, program, inspection.earlier[0].program)
    if overlay.precision and parts:
        yield from precision_rule(overlay.precision.upper(), parts, program)


def already_merged(
    technique: Technique | None, inspection: Inspection, workspace: Workspace
) -> RuleResult | None:
    """Judge an overlay whose files are all in the baseline: it is merged, or a copy that nobody edited."""
    sources, baseline = inspection.build.sources, inspection.earlier[-1].sources
    if not (inspection.files and same_but_for_comments(sources, baseline)):
        return None
    place = "the root" if inspection.files == ["gpt2.cuh"] else f"{workspace.baseline.name}/"
    same = f"{place} has the same {first_few([name.removeprefix('kernels/') for name in inspection.files])}"
    # Compared with no earlier build, the technique shows even though the baseline has it too.
    if technique and use_of(technique, replace(inspection, earlier=()))[0] == "yes":
        problem = f"it is {MERGED}: {same}, so there is no gain to measure"
        if place == "the root":
            return RuleResult.of("changes", "warning", problem, "restore the plain gpt2.cuh", merged=True)
        return RuleResult.of("changes", "warning", problem, NAME_THE_BASELINE, flag="--baseline", merged=True)
    if sources.hashes.items() - baseline.hashes.items():  # a comment may be all that a technique leaves
        return None
    problem = f"{same}, so it is {MERGED} or not yet written, and its technique was not recognised there"
    remedy = f"if it is merged, {NAME_THE_BASELINE}"
    return RuleResult.of("changes", "failure", problem, remedy, flag="--baseline", merged=True)


def change_rule(technique: Technique | None, inspection: Inspection) -> RuleResult:
    """Judge whether a single overlay changes the code that it is measured against."""
    build, basis, baseline = inspection.build, inspection.earlier[0], inspection.earlier[-1]
    found = changes_something(build, baseline)
    if (
        found.level != "pass"
        and technique
        and technique.may_keep_kernels
        and use_of(technique, inspection)[0] != "no"
    ):
        return RuleResult.of("changes", "pass", "its kernels are the baseline's, which this technique allows")
    if basis is baseline or found.level == "failure":
        return found
    against = basis.sources.variant.name
    if set(build.sources.changed_from(basis.sources)).isdisjoint(
        build.sources.changed_from(baseline.sources)
    ):
        return RuleResult.of(
            "changes", "warning", f"it is measured against {against}, but its files are copies of that one's"
        )
    return RuleResult.of("changes", found.level, f"{found.problem}; it is measured against {against}")


def single_overlay(
    name: str, inspection: Inspection, workspace: Workspace, assignment: Assignment
) -> list[RuleResult]:
    overlay, own = assignment.overlays.get(name), assignment.technique_of(name)
    if merged := already_merged(TECHNIQUES.get(own), inspection, workspace):
        return [merged]
    results = list(overlay_rules(name, [], assignment, inspection))
    lacks_it = not own or results[0].use == "unused"
    if lacks_it and (seen := apparent_technique(inspection, assignment, besides=own)):
        # The last milestone's folders are numbered differently from term to term, so the code may be right.
        if all(other and other.milestone == FINAL for other in (overlay, assignment.overlay_for(seen[0]))):
            results[0] = results[0].model_copy(update={"level": "warning"})
        results.append(title_warning(name, assignment, *seen))
    return [change_rule(TECHNIQUES.get(own), inspection), *results]


def judge(
    build: Build, baseline: Build, workspace: Workspace, assignment: Assignment, basis: Build | None = None
) -> list[RuleResult]:
    """Return every rule's verdict on a build.

    `basis` is the build of the variant that this one is measured against; by default, the baseline.
    """
    layers = build.sources.variant.overlays
    shared = [
        *host_call_warnings(build, baseline, workspace),
        *macro_warnings(build.sources, build.flags, workspace),
    ]
    if not layers:
        return [plain_baseline(build.program), *shared]
    earlier = [basis, baseline] if basis and basis.sources.variant.overlays else [baseline]
    seen = {name: Inspection(build, workspace.root / f"kernels_{name}", earlier) for name in layers}
    if broken := [other.sources.variant.name for other in earlier if not other.ok]:
        unjudged = f"{named(broken[-1])} does not build, so the technique was not judged"
        results = [RuleResult.of("changes", "warning", unjudged)]
    elif len(layers) == 1:
        results = single_overlay(layers[0], seen[layers[0]], workspace, assignment)
    else:
        results = [changes_something(build, baseline)]
        for position, name in enumerate(layers):
            later = assignment.overlays_of(Variant(layers[position + 1 :]))
            results += overlay_rules(name, later, assignment, seen[name])
    overlays = assignment.overlays_of(build.sources.variant)
    if any(overlay.required and overlay.milestone == 2 for overlay in overlays) and all(
        overlay.technique != CUBLAS for overlay in overlays
    ):
        results.append(no_cublas(build.program, baseline.program if baseline.ok else None))
    files = file_warnings(build.sources, baseline.sources, workspace)
    if results[0].merged:  # removing its files would be bad advice
        files = (warning for warning in files if warning.rule != "identical-files")
    return [*results, *files, *shared]

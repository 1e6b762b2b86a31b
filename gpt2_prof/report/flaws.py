"""A flaw in words: where it is, what shows it, and what it costs."""

from gpt2_prof.analysis import causes
from gpt2_prof.analysis.flaws import Flaw
from gpt2_prof.analysis.source import TeamSource
from gpt2_prof.core.units import duration
from gpt2_prof.core.words import at, capital, counted, listed
from gpt2_prof.ops import MATMULS, PRODUCTS, noun
from gpt2_prof.report.diagnoses import cause_of, evidence_of
from gpt2_prof.report.fixes import fix_for
from gpt2_prof.report.places import in_brackets
from gpt2_prof.techniques.technique import kernel_of


def whose_kernel(flaw: Flaw) -> str:
    """For a cause that lies in one kernel."""
    whole_op = causes.RepeatedWeightWork | causes.HelperPasses | causes.PlainFp32Library
    if not flaw.parts or isinstance(flaw.cause, whole_op):
        return ""
    part = flaw.parts[0]
    return (
        f" in {listed(noun(one.name) for one in flaw.parts)}" if part.in_library else f" in {kernel_of(part)}"
    )


def cost_of(flaw: Flaw) -> str:
    """Helper kernels are timed. Every other cost is an estimate."""
    where = duration(flaw.ms)
    if flaw.profile.right and flaw.profile.whole_pass:
        where += f" of the {duration(flaw.profile.pass_ms)} pass"
    if isinstance(flaw.cause, causes.HostCalls):
        # The host writes out a kernel's printed lines when it next waits for the GPU.
        printing = ", which includes any wait for printed lines" * bool(flaw.profile.printed_lines)
        them = f"them and `{release}`" if (release := flaw.cause.work.release) else "them"
        return f"The GPU stands idle around {them} for about {where}{at(flaw.profile.shape)}{printing}."
    if isinstance(flaw.cause, causes.RepeatedWeightWork | causes.HelperPasses):
        return f"That takes {where}{at(flaw.profile.shape)}."
    if isinstance(flaw.cause, causes.PlainFp32Library):
        return (
            f"At the same share of its floor's speed, TF32 would save {where}{at(flaw.profile.shape)}; it "
            "saves less on operands that are not 16-byte aligned."
        )
    names = {part.name for part in flaw.parts}
    served = counted(len(names), "matmul" if names <= set(MATMULS) else "product")
    some = names < set(flaw.profile.parts).intersection(MATMULS)
    which = f"the {served} that show it" if some else f"its {served}"
    that = f"Over {which}, that" if len(names) > 1 and names <= set(PRODUCTS) else "That"
    return f"{that} costs an estimated {where}{at(flaw.profile.shape)}."


def problem_of(flaw: Flaw, source: TeamSource) -> tuple[str, str]:
    """A title with the lines, and the sentences that follow it."""
    title = capital(cause_of(flaw.cause)) + whose_kernel(flaw) + in_brackets(flaw.spots, source)
    evidence = evidence_of(flaw.cause)
    if whose_kernel(flaw) and flaw.parts[0].name in PRODUCTS and not flaw.parts[0].in_library:
        evidence = f"in {noun(flaw.parts[0].name)}, {evidence}"  # one kernel serves several products
    return title, f"{capital(evidence)}. {cost_of(flaw)}"


def fix_of(flaw: Flaw, source: TeamSource) -> str | None:
    return fix_for(flaw.cause, flaw.parts[0] if flaw.parts else None, flaw.spots, source)

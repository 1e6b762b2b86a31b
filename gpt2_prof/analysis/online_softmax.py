"""Whether a kernel that does all of attention takes its softmax one tile of keys at a time."""

from typing import NamedTuple

from gpt2_prof.analysis.design import call_of, design_of, measured_launch
from gpt2_prof.analysis.design_trace import inner_step
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import MODEL
from gpt2_prof.core.places import Place
from gpt2_prof.source.kernel_accesses import KernelAccesses
from gpt2_prof.source.queries import texts_included_from
from gpt2_prof.source.rewriting.written import WrittenCode
from gpt2_prof.source.softmax_steps import softmax_steps


class OnlineSoftmax(NamedTuple):
    rescaling: Place  # exp(old maximum - new maximum)
    skips_masked_tiles: bool  # blocks of earlier queries take fewer steps


def online_softmax(results: Results, part: PartProfile) -> OnlineSoftmax | None:
    """Return None unless the kernel stages tiles of keys, stores no score, and rescales by its maximum."""
    design, call = design_of(results, part), call_of(results, part)
    if not (design and design.keeps_scores and design.step and call):
        return None
    texts = texts_included_from(MODEL, results.sources[part.variant].texts)
    entries = WrittenCode(texts).entries(design.kernel)
    if not (entries and (steps := softmax_steps(KernelAccesses(entries[0]))).rescalings):
        return None
    launch, trips = measured_launch(call, part), set()
    for trace in call.traces(launch, is_causal=True) if launch else ():
        if (found := inner_step(trace, (call.head_size, call.head_size))) and found[1]:
            trips.add(found[1])
    return OnlineSoftmax(steps.rescalings[0], len(trips) > 1)

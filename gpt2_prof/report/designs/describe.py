"""A variant's design in words, lines of source and drawings. `changes` is `changes_of`, and may be empty."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from gpt2_prof.analysis.changes import Change
from gpt2_prof.analysis.design import design_of
from gpt2_prof.analysis.design_calls import code_for
from gpt2_prof.analysis.design_facts import KernelRole
from gpt2_prof.analysis.design_layouts import cache_layout
from gpt2_prof.analysis.online_softmax import OnlineSoftmax, online_softmax
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import BASELINE, MODEL
from gpt2_prof.core.places import Place
from gpt2_prof.core.words import named, sentences
from gpt2_prof.report.blocks import Chart, SourceListing
from gpt2_prof.report.charts.style import Palette
from gpt2_prof.report.designs import variant_words
from gpt2_prof.report.designs.address_chart import (
    AddressPanel,
    address_chart,
    before_and_after,
    worst_and_best,
)
from gpt2_prof.report.designs.kernel_words import instruction
from gpt2_prof.report.designs.kernel_words import kernel_text as kernel_text
from gpt2_prof.report.designs.lines import SIZE, STATEMENT, edited_places, listing_of, telling_places
from gpt2_prof.report.designs.subjects import (
    DesignSubject,
    decode_step,
    described_profile,
    is_cache,
    last_change,
    subjects_of,
    techniques_of,
)
from gpt2_prof.report.designs.tile_chart import tile_chart

PanelChoice = Callable[[DesignSubject, str, bool], list[AddressPanel]]
MOST_WORDS = 60
# The techniques that leave a kernel's threads and tiles alone.
MARKINGS = {
    "restrict": variant_words.restrict_text,
    "constant-memory": variant_words.constants_text,
    "host-alignment": variant_words.alignment_text,
}


def _marking(results: Results, variant: str) -> str:
    return next((technique for technique in MARKINGS if technique in techniques_of(results, variant)), "")


def _online_softmax(
    results: Results, variant: str, subjects: Sequence[DesignSubject]
) -> OnlineSoftmax | None:
    """Only the folder that is for flash attention goes into its softmax."""
    part = subjects[0].part if subjects and "flash-attention" in techniques_of(results, variant) else None
    return online_softmax(results, part) if part else None


def new_kernel_text(results: Results, part: PartProfile, like: PartProfile | None) -> str:
    """Describe a kernel by how it differs from one that the report has described, if it does so little."""
    new, old = design_of(results, part), like and design_of(results, like)
    if new and old and like and new.fragment and old.fragment and new.fragment[:3] != old.fragment[:3]:
        layouts = {(d.threads, d.output and d.output.size, d.step and d.step.depth) for d in (new, old)}
        if new.output and len(layouts) == 1:
            return f"It has {named(like.variant)}'s tiles, but multiplies with {instruction(new.fragment)}."
    return kernel_text(new) if new else ""


def design_text(results: Results, variant: str, changes: Sequence[Change]) -> str:
    if marking := _marking(results, variant):
        return MARKINGS[marking](results, variant) if len(results.variant(variant).overlays) == 1 else ""
    if not (subjects := subjects_of(results, variant, changes)):
        return ""
    if is_cache(results, variant):
        said = variant_words.cache_text(results, variant, subjects)
    elif results.same_pass(variant):
        said = variant_words.window_text(subjects)
    elif profile := described_profile(results, variant, changes):
        chosen = subjects[:1] if variant == BASELINE else subjects
        said = variant_words.pass_text(results, chosen, profile, last_change(changes))
    else:
        return ""
    while len(said) > 1 and len(sentences(*said).split()) > MOST_WORDS:
        said.pop()
    if online := _online_softmax(results, variant, subjects):
        said.insert(1, variant_words.online_text(online))
    return sentences(*said)


def _places(results: Results, variant: str, changes: Sequence[Change]) -> Iterator[Place | None]:
    source, basis = results.sources[variant], results.sources.get(results.variant(variant).against)
    code, marking = code_for(source.code), _marking(results, variant)
    kernels = variant_words.own_kernels(results, variant) if marking else []
    if marking == "restrict":
        yield from [code.definition(name) for name in kernels if code.restricted_names(name)][:1]
    elif marking == "constant-memory":
        yield from (place for name in kernels for place in code.constants_read(name).values())
        yield from code.uses("cudaMemcpyToSymbol")[:1] + code.uses("cudaMemcpyToSymbolAsync")[:1]
    elif marking:
        yield from code.roundings(MODEL) if MODEL in source.texts else ()
    elif subjects := subjects_of(results, variant, changes):
        if is_cache(results, variant) and (layout := cache_layout(decode_step(results, variant))):
            yield layout.written_at
        first, before = subjects[0].design, subjects[0].before
        if subjects[0].keeps_layout and first.place:
            yield from (tile.place for tile in first.tiles[:1])
            yield from list(filter(None, telling_places(first)))[:1]
            yield from edited_places(source, basis, first.place.file, STATEMENT)
        elif first.library:
            calls = (subject.design.library for subject in subjects)
            yield from {call.name: call.place for call in calls if call}.values()
        elif first.role in (KernelRole.SOFTMAX, KernelRole.LAYERNORM):
            own = [list(filter(None, telling_places(subject.design))) for subject in subjects]
            yield from (places[n] for n in range(2) for places in own if places[n:])
        else:
            yield from telling_places(first)
            if first.place and before and before.design.kernel == first.kernel and before.design.step:
                yield from edited_places(source, basis, first.place.file, SIZE)


def changed_lines(results: Results, variant: str, changes: Sequence[Change]) -> SourceListing | None:
    if variant not in results.sources or len(results.variant(variant).overlays) > 1:
        return None
    subjects = subjects_of(results, variant, changes)
    if online := _online_softmax(results, variant, subjects):  # its basis may have these lines too
        design = subjects[0].design
        product = design.fragment.place if design.fragment else design.multiplies_at
        return listing_of((product, online.rescaling), results.sources[variant], None)
    basis = results.sources.get(results.variant(variant).against) if variant != BASELINE else None
    return listing_of(_places(results, variant, changes), results.sources[variant], basis)


def _address_charts(
    subjects: Sequence[DesignSubject], variant: str, palette: Palette, choose: PanelChoice
) -> dict[str, Chart]:
    """Return by name a drawing of global and one of shared memory, each of the first subject with one."""
    charts = []
    for is_shared in (False, True):
        found = ((panels, s.name) for s in subjects if (panels := choose(s, variant, is_shared)))
        charts += [address_chart(panels, part, palette) for panels, part in islice(found, 1)]
    return {chart.name: chart for chart in charts}


def drawings(results: Results, variant: str, changes: Sequence[Change], palette: Palette) -> list[Chart]:
    """Return narrow charts, the most telling first."""
    if _marking(results, variant) or not (subjects := subjects_of(results, variant, changes)):
        return []
    first, before = subjects[0], subjects[0].before
    if variant != BASELINE and (first.keeps_layout or first.design.role is KernelRole.PRODUCT):
        subjects = [first]  # another kernel's addresses would be taken for this one's
    addresses = _address_charts(subjects, variant, palette, before_and_after)
    if before and first.keeps_layout:
        has_new_buffers = first.design.stages != before.design.stages
        tile = tile_chart(first, variant, palette) if has_new_buffers else None
        return list(filter(None, (*addresses.values(), tile)))
    for name, chart in _address_charts(subjects, variant, palette, worst_and_best).items():
        addresses.setdefault(name, chart)
    tile = tile_chart(first, variant, palette)
    return list(
        filter(None, (*addresses.values(), tile) if variant == BASELINE else (tile, *addresses.values()))
    )

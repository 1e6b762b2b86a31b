"""A variant's design in words: its kernels side by side, or what differs from its basis."""

from collections.abc import Sequence
from dataclasses import replace

from gpt2_prof.analysis.changes import Change
from gpt2_prof.analysis.design_calls import code_for
from gpt2_prof.analysis.design_facts import Combining, KernelDesign, KernelRole
from gpt2_prof.analysis.design_layouts import cache_layout, tiles_down
from gpt2_prof.analysis.online_softmax import OnlineSoftmax
from gpt2_prof.analysis.profile import Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import MODEL
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.units import size
from gpt2_prof.core.words import first_few, listed, named, opening
from gpt2_prof.core.work import Arithmetic
from gpt2_prof.ops import MATMULS, OPS, PRODUCTS, noun, short_label
from gpt2_prof.report.designs import kernel_words
from gpt2_prof.report.designs.kernel_words import as_sentence, kernel_text, spelled
from gpt2_prof.report.designs.subjects import DesignSubject, decode_step

MOST_NAMES = 4
PER_HEAD = ", launched once for each head"


def _code(names: Sequence[str]) -> str:
    quoted = [f"`{name}`" for name in names]
    return listed(quoted) if len(quoted) <= MOST_NAMES else first_few(quoted)


def _within(where: str, text: str) -> str:
    return f"In {where}, {text[:1].lower()}{text[1:]}" if text else ""


def own_kernels(results: Results, variant: str) -> list[str]:
    """Return the kernels that its pass launches from the files that it changed, the costliest first."""
    source, code = results.sources[variant], code_for(results.sources[variant].code)
    parts = [part for profile in results.main_profiles(variant)[-1:] for part in profile.by_cost]
    names = dict.fromkeys(name for part in parts for name in (part.main.kernel, *part.by_kernel))
    return [name for name in names if (place := code.definition(name)) and not source.is_inherited(place)]


def restrict_text(results: Results, variant: str) -> str:
    code, basis = (
        code_for(results.sources[variant].code),
        results.sources.get(results.variant(variant).against),
    )
    marked = {
        name: own
        for name in own_kernels(results, variant)
        if (own := code.restricted_names(name))
        and not (basis and code_for(basis.code).restricted_names(name) == own)
    }
    if not marked:
        return ""
    kernel, pointers = next(iter(marked.items()))
    if len(marked) == 1:
        return f"`__restrict__` marks {_code(pointers)} in `{kernel}`."
    count = spelled(sum(map(len, marked.values())), "pointer parameter")
    return f"`__restrict__` marks {count} in {spelled(len(marked), 'kernel')}, among them `{kernel}`."


def constants_text(results: Results, variant: str) -> str:
    code = code_for(results.sources[variant].code)
    read = ((name, list(code.constants_read(name))) for name in own_kernels(results, variant))
    clauses = [f"`{name}` reads {_code(constants)}" for name, constants in read if constants][:MOST_NAMES]
    if not clauses:
        return ""
    text = as_sentence(f"{clauses[0]} from constant memory", *clauses[1:], joint=", and ")
    unused = [name for name in code.constant_memory() if not code.uses(name)]
    return (
        f"{text} {_code(unused)} {'are' if unused[1:] else 'is'} declared, but never used."
        if unused
        else text
    )


def alignment_text(results: Results, variant: str) -> str:
    record, sources = results.manifest.record(variant), results.sources
    if results.files_against_basis(variant).edited != [MODEL] or record.against not in sources:
        return ""
    old, new = (
        sources[name].code.roundings_to_multiples(MODEL) if MODEL in sources[name].texts else 0
        for name in (record.against, variant)
    )
    return (
        f"No kernel changes: the rounding that aligns the activations is in `{MODEL}`." if new > old else ""
    )


def cache_text(results: Results, variant: str, subjects: Sequence[DesignSubject]) -> list[str]:
    step = decode_step(results, variant)
    said = [_within("a decode step", kernel_text(subject.design)) for subject in subjects[:1]]
    if layout := cache_layout(step):
        orders = {
            step.head_size: "a head's keys lie together, one position after another",
            step.model.channels: "all heads of a position lie side by side",
            1: "neighbouring positions of one channel lie side by side",
        }
        room = f" ({size(layout.size)} for {spelled(step.shape.B, 'sequence')})" if layout.size else ""
        order = f", in which {orders[layout.stride]}" if layout.stride in orders else ""
        said.insert(0, f"`{layout.writer}` adds each new token to the cache{room}{order}.")
    return said


def online_text(online: OnlineSoftmax) -> str:
    skips = " Blocks of earlier queries skip masked tiles." if online.skips_masked_tiles else ""
    return f"Each query keeps a running maximum and sum, and rescales its output after each tile.{skips}"


def window_text(subjects: Sequence[DesignSubject]) -> list[str]:
    if len(subjects) == 1:
        return [kernel_text(subjects[0].design)]
    return [_within(f"`{subject.design.kernel}`", kernel_text(subject.design)) for subject in subjects]


def _block_order(results: Results, subject: DesignSubject, before: DesignSubject) -> str:
    if not (subject.part and before.part and (output := subject.design.output) and subject.name in MATMULS):
        return ""
    new, old = (tiles_down(results, part, output.size) for part in (subject.part, before.part))
    if not new or not old or new == old:
        return ""
    now, then = (
        f"down {spelled(n, 'row')} of tiles before moving to the next column"
        if n > 1
        else "along a row of tiles"
        for n in (new, old)
    )
    return f"consecutive blocks now go {now}" + (f", instead of {then}" if old == 1 else "")


def differences(results: Results, subject: DesignSubject) -> str:
    """Say what is new in a kernel whose threads share the work as before."""
    if not (subject.keeps_layout and (before := subject.before) and before.part):
        return ""
    old, new = before.design, subject.design
    phrases = kernel_words.copying, kernel_words.swizzling, kernel_words.padding
    found = [phrase(new) for phrase in phrases if phrase(new) and phrase(new) != phrase(old)]
    if new.vector_load and not old.vector_load:
        found.append("loads from global memory are now 16 bytes wide")
    if kernel_words.padding(old) and not any(tile.padding for tile in new.tiles):
        found.append("the padding is gone")
    if not (found := found or [_block_order(results, subject, before)])[0]:
        return ""
    growth = ""
    if old.shared_bytes and new.shared_bytes and size(old.shared_bytes) != size(new.shared_bytes):
        growth = f" A block's shared memory goes from {size(old.shared_bytes)} to {size(new.shared_bytes)}."
    tile = f"{new.output.size} tile" if new.output and new.role is KernelRole.PRODUCT else "blocks"
    return f"The kernel keeps {named(before.part.variant)}'s {tile}, but {listed(found)}.{growth}"


def _contrast(subject: DesignSubject) -> str:
    """Say how the basis's kernel differs, if that is tiled too."""
    if not ((before := subject.before) and before.part and before.design.step and subject.design.step):
        return ""
    old, new, basis = before.design, subject.design, named(before.part.variant)
    if new.role is KernelRole.ATTENTION and before.design.step.depth != subject.design.step.depth:
        plain = ", without tensor cores" if new.fragment and old.launched_at and not old.fragment else ""
        keys = before.design.step.depth
        return f"{opening(basis)}'s kernel is fused too, but takes {keys} keys at a time{plain}."
    if new.role is KernelRole.PRODUCT and old.output and new.output and old.output.size != new.output.size:
        return f"In {basis} the tile is {old.output.size}."
    return ""


def _library_text(subjects: Sequence[DesignSubject], profile: Profile, change: Change | None) -> list[str]:
    said = []
    for call, same in grouped(subjects, lambda subject: kernel_words.calling(subject.design)).items():
        names = [subject.name for subject in same]
        every = all(part.in_library for part in profile.among(MATMULS))
        who = ["the matmuls" if every else noun(name) for name in names if name in MATMULS] + [
            _products(names)
        ]
        verb = "call" if len(names) > 1 or who[0] == "the matmuls" else "calls"
        is_old = change and not set(names) & set(change.touched)
        if (
            change
            and is_old
            and who[0] == "the matmuls"
            and not who[1]
            and OPS["matmul"].header not in change.edited
        ):
            said.append(f"The matmuls are {named(change.before.variant)}'s own, which already call {call}.")
            continue
        text = f"{listed(filter(None, who))} {verb} {call}" + (
            f", as in {named(change.before.variant)}" if change and is_old else ""
        )
        said.append(as_sentence(text, kernel_words.adding_bias(same[0].design), joint=", and "))
    kinds = {part.arithmetic for part in profile.among(PRODUCTS) if part.in_library}
    if kinds == {Arithmetic.FP32}:
        said.append("cuBLAS works in FP32 here, without tensor cores.")
    elif len(kinds) == 1 and (library := subjects[0].design.library) and library.precision:
        said.append(f"{library.library} works in {library.precision} here, on tensor cores.")
    return said


def _products(names: Sequence[str]) -> str:
    own = [name for name in names if name in ("qk", "pv")]
    return "attention's two products" if len(own) == 2 else noun(own[0]) if own else ""


def _briefly(design: KernelDesign, main: KernelDesign) -> str:
    """Return what one of attention's products uses."""
    output = design.output
    if design.library:
        return kernel_words.calling(replace(design, per_head=False))
    if (design.kernel, design.threads, output and output.size) == (
        main.kernel,
        main.threads,
        main.output and main.output.size,
    ):
        return "the same kernel"
    if design.fragment:
        name = kernel_words.instruction(design.fragment._replace(shape=(), precision=""))
        return f"{name} on {output.size} tiles" if output else name
    if output and output.of_thread == (1, 1) and design.shared_bytes == 0:
        return "one thread for each output"
    return f"{output.size} tiles" if output else ""


def _products_text(subjects: Sequence[DesignSubject], main: KernelDesign) -> str:
    ways = {subject.name: way for subject in subjects if (way := _briefly(subject.design, main))}
    per_head = [subject.design.per_head for subject in subjects if subject.name in ways]
    if len(ways) == 2 and len(set(ways.values())) == len(set(per_head)) == 1:
        return f"Attention's two products use {ways['qk']}{PER_HEAD if per_head[0] else ''}."
    names = [noun(name) if not n else short_label(name) for n, name in enumerate(ways)]
    clauses = [f"{name} uses {way}" for name, way in zip(names, ways.values(), strict=True)]
    if per_head == [True, True]:
        return as_sentence(f"{listed(clauses)}, both{PER_HEAD[1:]}")
    return as_sentence(
        *(text + (PER_HEAD if own else "") for text, own in zip(clauses, per_head, strict=True))
    )


def _rows_text(subjects: Sequence[DesignSubject]) -> list[str]:
    designs, texts = [subject.design for subject in subjects], [_where(subject) for subject in subjects]
    if len(designs) == 2 and len(own := set(map(kernel_text, designs))) == 1:
        return [_within("both softmax and layernorm", own.pop())]
    one_row = all(d.output and d.output.whole_rows and d.output.size.rows == 1 for d in designs)
    if len(designs) == 2 and one_row and len(ways := set(map(kernel_words.reducing, designs))) == 1:
        first, second = (f"in {subject.name}" for subject in subjects)
        threads = f"{designs[0].threads} threads {first} and {designs[1].threads} {second}"
        trees = (
            s.before.part for s in subjects if s.before and set(s.before.design.combining) == {Combining.TREE}
        )
        way, old = ways.pop(), next(filter(None, trees), None)
        if old and Combining.TREE not in designs[0].combining and way:
            way += f"; {named(old.variant)}'s {old.name} used a tree of barriers"
        return [f"A block takes one row, with {threads}.", as_sentence(way)]
    return texts


def _where(subject: DesignSubject) -> str:
    return _within(noun(subject.name), kernel_text(replace(subject.design, fused=())))


def _all_products_text(
    products: Sequence[DesignSubject], leads: bool, profile: Profile, change: Change | None
) -> list[str]:
    if all(subject.design.library and not subject.design.output for subject in products):
        return _library_text(products, profile, change)
    main, *others = products
    is_typical = (
        main.name in MATMULS
        and len({(p.main.kernel_full, p.main.threads) for p in profile.among(MATMULS)}) == 1
    )
    if is_typical:
        text = kernel_text(main.design) if leads else _within("the matmuls", kernel_text(main.design))
    else:
        text = _where(main)
    return [text, _contrast(main), _products_text(others, main.design)]


def pass_text(
    results: Results, subjects: Sequence[DesignSubject], profile: Profile, change: Change | None
) -> list[str]:
    """Return the sentences on the first subject's kind of kernel, and then on the others."""
    if changed := differences(results, subjects[0]):
        return [changed]
    said: list[str] = []
    by_kind = grouped(
        subjects, lambda s: KernelRole.SOFTMAX if s.design.role is KernelRole.LAYERNORM else s.design.role
    )
    for kind, own in by_kind.items():
        if kind is KernelRole.PRODUCT:
            own.sort(key=lambda subject: subject.name not in MATMULS)
            said += _all_products_text(own, not said and change is not None, profile, change)
        elif kind is KernelRole.SOFTMAX:
            said += _rows_text(own)
        else:
            said += [kernel_text(s.design) if len(subjects) == 1 and change else _where(s) for s in own]
            said.append(_contrast(own[0]))
    return said

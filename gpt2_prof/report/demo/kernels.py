"""Questions on one kernel, which its source alone answers."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from gpt2_prof.analysis.design import KernelDesign
from gpt2_prof.analysis.design_facts import KernelRole
from gpt2_prof.analysis.source import TeamSource
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.places import Place
from gpt2_prof.core.words import counted, listed, sentences
from gpt2_prof.report.demo.question import Question, lines_at, quoted
from gpt2_prof.report.designs.kernel_words import kernel_text
from gpt2_prof.source.barrier_roles import BarrierRole, BarrierScan, OrderedPair
from gpt2_prof.source.kernel_accesses import AccessKind, ArrayAccess, KernelAccesses
from gpt2_prof.source.patterns import Statement, is_tree
from gpt2_prof.source.rewriting.threads import resolved
from gpt2_prof.source.softmax_steps import softmax_steps

BANKS = 32
INPUT_PRECISIONS = {"TF32": "10 fraction bits", "FP16": "10 fraction bits", "BF16": "7 fraction bits"}


def _arrays(pairs: Sequence[OrderedPair]) -> str:
    return listed(quoted(pair.first.array for pair in pairs))


def _barrier_answer(role: BarrierRole) -> str:
    group = "warp" if role.of_warp else "block"
    reasons = []
    if pairs := role.write_then_read:
        rounds = {pair.in_next_round for pair in pairs}
        when = " in the loop's next round" if rounds == {True} else " that follow"
        reasons.append(
            f"The {group} waits there until the writes to {_arrays(pairs)} are done, before the reads{when}. "
            "Otherwise a thread could read a value that another has not written yet."
        )
    if pairs := role.read_then_write:
        writer = "the loop's next round" if all(pair.in_next_round for pair in pairs) else "a later line"
        reasons.append(
            f"{'It also holds' if reasons else 'It holds'} the {group} until all have read {_arrays(pairs)}, "
            f"which {writer} writes. Otherwise a fast thread could overwrite what a slow one still needs."
        )
    if not reasons and role.is_idle:
        return "It protects nothing in shared memory, which is not written between the barriers around it."
    return sentences(*reasons)


def _lines_around(role: BarrierRole) -> list[Place]:
    """Return a write and a read for each array that it orders."""
    pairs = [*role.write_then_read, *role.read_then_write]
    firsts = (same[0] for same in grouped(pairs, lambda pair: (pair.first.array, pair.first.kind)).values())
    return [access.place for pair in firsts for access in (pair.first, pair.second)]


def _is_for_others(uses: Sequence[ArrayAccess]) -> bool:
    """Whether an array is read under another index than it is written."""
    writes, reads = (
        [use for use in uses if kind in use.kind] for kind in (AccessKind.WRITE, AccessKind.READ)
    )
    return bool(writes) and any(not any(read.has_index_of(write) for write in writes) for read in reads)


@dataclass(frozen=True)
class KernelQuestions:
    source: TeamSource
    accesses: KernelAccesses
    design: KernelDesign
    launch: str = ""  # a sentence on where the design's sizes were measured

    def _asked(self, text: str, answer: str, *places: Place | None) -> Iterator[Question]:
        if answer:
            yield Question(text, answer, lines_at(self.source, places))

    @cached_property
    def _shared(self) -> dict[str, list[ArrayAccess]]:
        return grouped((use for use in self.accesses.all if use.is_shared), lambda use: use.array)

    @property
    def _shuffles(self) -> bool:
        return bool(self.accesses.calls("__shfl_down_sync", "__shfl_xor_sync"))

    def _division(self) -> Iterator[Question]:
        entry, once = self.accesses.entry, quoted(self.accesses.written_once)
        each = (
            bool(once)
            and not self.design.output
            and f"Each thread writes one value {'each ' if once[1:] else ''}of {listed(once)}."
        )
        design, output = self.design, self.design.output
        text = sentences(each, kernel_text(design) if design.threads else "")
        sizes = [resolved(size).node.place for size in entry.configuration[:2]]
        launch = entry.frame.caller.node.place if entry.frame.caller else None
        store = output.place if output else None
        yield from self._asked(
            "How is the work divided?", text and sentences(text, self.launch), launch, *sizes, store
        )

    def _shared_memory(self) -> Iterator[Question]:
        copies, passed, unpacked, places = defaultdict(list), [], [], []
        for name, uses in self._shared.items():
            writes = [use for use in uses if AccessKind.WRITE in use.kind]
            if not _is_for_others(uses):
                continue
            origins = list(map(self.accesses.copied_from, writes))
            if None not in origins and any(origins):
                arrays = sorted(array for origin in origins for array in origin or ())
                copies[listed(quoted(arrays))].append(name)
            elif all(write.function == "store_matrix_sync" for write in writes):
                unpacked.append(name)
            else:
                passed.append(name)
            stores = (write for write, origin in zip(writes, origins, strict=True) if origin != set())
            places.append(next(stores, writes[0]).place)
        staged = (
            f"{listed(quoted(names))} {'holds' if len(names) == 1 else 'hold'} values of {origin}"
            for origin, names in copies.items()
        )
        answer = sentences(
            bool(copies)
            and f"{listed(staged)}. Once one thread has fetched a value from global memory, the block's "
            "other threads can read it on the chip, which is much faster.",
            bool(passed)
            and f"Through {listed(quoted(passed))}, threads hand values to each other, as a thread's "
            "registers are its own"
            + (" and shuffles stay within a warp." if self._shuffles else "."),
            bool(unpacked)
            and f"The tensor cores' sums go to {listed(quoted(unpacked))}, where threads can pick them by "
            "row and column. WMMA does not say which thread holds which in a fragment.",
        )
        yield from self._asked("What lies in shared memory, and why?", answer, *places)

    def _layouts(self) -> Iterator[Question]:
        floats = [
            t for t in self.design.tiles if any("float" in u.variable.words for u in self._shared[t.name])
        ]
        padded = grouped((t for t in floats if t.padding and len(t.extents) > 1), lambda t: t.extents[-1])
        for length, tiles in padded.items():
            plain = length - tiles[0].padding
            before, after = (BANKS // math.gcd(BANKS, row) for row in (plain, length))
            yield from self._asked(
                f"Why are the rows of {listed(quoted(tile.name for tile in tiles))} {length} floats long?",
                f"Shared memory has {BANKS} banks, and a warp's accesses to different words of one bank take "
                f"turns. With rows of {plain} floats, a column would lie in {counted(before, 'bank')}; with "
                f"{length}, it spreads over {after}. That helps only where a warp goes down a column."
                if after > before
                else "",
                *(tile.place for tile in tiles),
            )
        if swizzled := [tile for tile in self.design.tiles if tile.swizzle]:
            yield from self._asked(
                f"Why does the index into {listed(quoted(tile.name for tile in swizzled))} have an XOR?",
                "It is a swizzle: it reorders the tile, so that values which would share a bank of shared "
                "memory can fall into different ones. Unlike padding, it takes no extra space. Writes and "
                "reads must use the same formula.",
                *(tile.swizzle for tile in swizzled),
            )

    def _barriers(self) -> Iterator[Question]:
        for place, roles in grouped(BarrierScan(self.accesses).roles(), lambda role: role.place).items():
            role = max(
                roles, key=lambda own: (len(own.write_then_read) + len(own.read_then_write), not own.is_idle)
            )
            name = "__syncwarp()" if role.of_warp else "__syncthreads()"
            text = f"Why is there a `{name}` at line {place.line}?"
            yield from self._asked(text, _barrier_answer(role), place, *_lines_around(role))

    def _combining(self) -> Iterator[Question]:
        down, across = (self.accesses.calls(f"__shfl_{way}_sync") for way in ("down", "xor"))
        yield from self._asked(
            "What do the shuffles do?",
            sentences(
                bool(down or across)
                and "A shuffle reads another lane's register, within a warp, with no shared memory.",
                bool(down)
                and "With `__shfl_down_sync` each lane reads the one a given distance above it, so a "
                "reduction ends with the whole result in the first lane only.",
                bool(across)
                and "With `__shfl_xor_sync` lanes swap in pairs, so each ends a reduction with its result.",
            ),
            *(call.node.place for call in (*down[:2], *across[:2])),
        )
        for tree in [Statement.of(part.node) for part in self.accesses.live if is_tree(part)][:1]:
            inside = (use for uses in self._shared.values() for use in uses if tree.holds(*use.place))
            if steps := [use.place for use in inside if AccessKind.WRITE in use.kind]:
                yield from self._asked(
                    "How does the reduction in shared memory work?",
                    "It is a tree. In each round, the active threads each combine two partial results that "
                    "lie a stride apart, so n values take only log₂ n rounds.",
                    tree.place,
                    *steps,
                )
        if atomics := self.accesses.calls("atomicAdd"):
            yield from self._asked(
                "Why `atomicAdd`, and not `+=`?",
                "`+=` reads and then writes, so of two threads that add to one address, one could be lost. "
                "Atomic adds take turns. Their order varies, and so can a float sum's last bits.",
                *(call.node.place for call in atomics),
            )

    def _softmax(self) -> Iterator[Question]:
        steps = softmax_steps(self.accesses)
        if steps.masks or steps.short_rows:
            how = (
                "Their scores are set to the lowest value, which the exponential turns into a weight of zero."
                if steps.masks
                else "A row's loop ends at that row's own position, so their scores never enter the sum."
            )
            yield from self._asked("How are later tokens masked?", how, *(steps.masks or steps.short_rows))
        if steps.subtractions:
            yield from self._asked(
                "Why is the maximum subtracted before the exponential?",
                "The exponential of a large score would overflow a float. After the subtraction none exceeds "
                "1, and the softmax is unchanged, as the factor cancels in the division by the sum.",
                *steps.subtractions[:2],
            )
        if steps.rescalings:
            yield from self._asked(
                "Why the exponential of one maximum minus another?",
                "This is an online softmax. A partial sum is relative to the maximum known when it was made. "
                "Multiplying by exp(old − new) makes it relative to the new one, so sums can begin before "
                "the whole row has been seen.",
                *steps.rescalings,
            )

    def _instructions(self) -> Iterator[Question]:
        design, fragment = self.design, self.design.fragment
        # WMMA in a branch that constants switch off never runs.
        if fragment and (fragment.instruction != "WMMA" or self.accesses.calls("mma_sync")):
            m, n, k = fragment.shape or "mnk"
            who = "four warps" if fragment.instruction == "wgmma" else "a warp's 32 threads"
            bits = INPUT_PRECISIONS.get(fragment.precision)
            answer = sentences(
                f"In one {fragment.instruction} operation, {who} together multiply tiles of {m}×{k} and "
                f"{k}×{n}, and add the product to {m}×{n} sums that are spread over their registers.",
                bits
                and f"The inputs are {fragment.precision}, with {bits} against FP32's 23, so the "
                "result differs slightly from FP32's.",
            )
            yield from self._asked("What do the tensor cores compute here?", answer, fragment.place)
        if design.sums and min(design.sums.size) > 1 and design.role is KernelRole.PRODUCT and not fragment:
            rows, cols = design.sums.size
            yield from self._asked(
                f"Why does a thread keep {design.sums.size} sums?",
                f"Each value that it reads then serves several: {rows} values of one operand and {cols} of "
                f"the other are enough for {rows * cols} multiply-adds. With one sum, each needs two reads.",
                design.sums.place,
            )
        if design.async_copy:
            yield from self._asked(
                "What is the asynchronous copy for?",
                "It moves data from global to shared memory without passing through registers. The thread "
                "can go on while the copy is under way, and must wait for it before the data is read.",
                design.async_copy,
            )
        if design.constants:
            yield from self._asked(
                f"What does constant memory do for {listed(quoted(design.constants))}?",
                "It is 64 KB that kernels only read, through a cache of its own. That is fast when a warp's "
                "threads read the same address. Different addresses are served one after another.",
                *design.constants.values(),
            )

    def all(self) -> list[Question]:
        kinds = self._division, self._shared_memory, self._layouts, self._instructions
        return [q for kind in (*kinds, self._combining, self._softmax, self._barriers) for q in kind()]

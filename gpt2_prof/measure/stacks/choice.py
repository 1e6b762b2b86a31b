"""Which stacks promise the most, by the measured times of their overlays. These estimates are never shown."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median

from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.stacking import TRACE_NOISE
from gpt2_prof.core import BASELINE, MODEL, Shape
from gpt2_prof.ops import OP_OF_PART, OPS, OTHER
from gpt2_prof.runs.manifest import VariantRecord
from gpt2_prof.workspace.composition import ATTENTION, OP_HEADERS, Layer, header_of, suppliers

MOST_STACKS = 3
LEAST_GAIN = 0.01  # of a pass, for an overlay to be worth a step

Stack = tuple[str, ...]  # overlays; of two that optimize the same file, the later one gives it


@dataclass(frozen=True)
class StackPlanner:
    results: Results
    shape: Shape
    layers: Mapping[str, Layer]

    def hashes(self, stack: Stack) -> dict[str, str]:
        """Return the hashes of a stack's files, with each op from the overlay that is for it."""
        chosen = suppliers([self.layers[name] for name in stack])
        return self._record(BASELINE).files | {file: layer.hashes[file] for file, layer in chosen.items()}

    def _is_unlike_copy(self, stack: Stack) -> bool:
        """Whether copying its folders in order gives another version of a file that one of them edits."""
        layers, merged = [self.layers[name] for name in stack], self.hashes(stack)
        copied = {file: digest for layer in layers for file, digest in layer.hashes.items()}
        return any(merged.get(file) != copied[file] for layer in layers for file in layer.edited)

    def _record(self, name: str) -> VariantRecord:
        return self.results.manifest.record(name)

    def _timed_ms(self, name: str) -> float:
        return self.results.timings[name, self.shape].ms

    def _is_faster(self, name: str) -> bool:
        speedup = self.results.compare(name, self.shape).difference
        return bool(speedup and speedup.verdict == "faster")

    @cached_property
    def _op_ms(self) -> dict[str, dict[str, float]]:
        """Return the traced times by variant and op, or nothing if the baseline has no trace."""
        traced: dict[str, dict[str, float]] = {}
        for profile in self.results.profiles_at(self.shape):
            ops = traced[profile.variant] = defaultdict[str, float](float)
            for part in profile.parts.values():
                owner = OPS.get(part.name) or OP_OF_PART.get(part.name)  # the softmax has its own header
                ops[owner.name if owner else OTHER] += part.ms
        if BASELINE not in traced:
            return {}
        # Most overlays also trace the baseline's kernels, so one disturbed trace need not look like a gain.
        for op in traced[BASELINE].keys() & OPS.keys():
            plain = [name for name in traced if not self._files_behind(op, name, self._record(name).files)]
            traced[BASELINE][op] = median(traced[name][op] for name in plain)
        return traced

    def _files_behind(self, op: str, name: str, merged: Mapping[str, str]) -> frozenset[str]:
        """Return the hashes of the files through which an overlay acts on an op in a stack."""
        record, base = self._record(name), self._record(BASELINE).files
        # Attention calls the softmax, or does without it.
        headers = [OPS[op].header, OPS["attention"].header] if op == "softmax" else [OPS[op].header]
        files = {header for header in headers if header in record.changed}
        if not files:  # a shared helper acts on the baseline's kernels, and gpt2.cuh on any
            files = {file for file in record.changed if file in base} - OP_HEADERS
            if merged.get(headers[0]) != base.get(headers[0]):
                files &= {MODEL}
        return frozenset(merged[file] for file in files if merged.get(file) == record.files[file])

    def hidden(self, name: str, merged: Mapping[str, str]) -> list[str]:
        """Return the files that an overlay optimizes, and of which a stack has another version."""
        record = self._record(name)
        optimized = self.layers[name].optimized.intersection(record.changed)
        return sorted(file for file in optimized if merged.get(file) not in (None, record.files[file]))

    def _fits_in(self, name: str, merged: Mapping[str, str]) -> bool:
        """Whether an overlay survives in a stack. It may lose whole ops, if a trace prices the rest."""
        separable = name in self._op_ms and MODEL not in self._record(name).changed
        return set(self.hidden(name, merged)) <= (OP_HEADERS if separable else set())

    def _new_softmax_ms(self, traced: Sequence[str], merged: Mapping[str, str]) -> float:
        """Return the softmax's time where the baseline has none: it runs if the stack's attention has one."""

        def times_with(file: str) -> list[float]:
            having = (name for name in traced if self._record(name).files.get(file) == merged.get(file))
            return [self._op_ms[name]["softmax"] for name in having]

        called = max(times_with(ATTENTION), default=0)
        return called and min(filter(None, times_with(header_of("softmax"))), default=called)

    def estimate(self, stack: Stack) -> float:
        """Estimate a pass in ms. Each overlay scales the ops that it still supplies as it does alone."""
        merged = self.hashes(stack)
        traced = [name for name in stack if name in self._op_ms]
        base = self._op_ms.get(BASELINE, {})
        total = 0.0 if base else self._timed_ms(BASELINE)
        for op in {op for name in (BASELINE, *traced) for op in self._op_ms.get(name, ())}:
            if op == "softmax" and not base[op]:
                total += self._new_softmax_ms(traced, merged)
                continue
            if op == OTHER or not base[op]:  # work that the baseline does not have, such as a fused op
                total += base[op] + sum(self._op_ms[name][op] - base[op] for name in traced)
                continue
            # Two overlays with the same file count once.
            acting = {files: name for name in traced if (files := self._files_behind(op, name, merged))}
            ratios = (self._op_ms[name][op] / base[op] for name in acting.values())
            total += base[op] * math.prod(
                ratio for ratio in ratios if not 1 / TRACE_NOISE < ratio < TRACE_NOISE
            )
        total += max((self.results.profiles[name, self.shape].idle_ms for name in traced), default=0)
        untraced = (name for name in stack if name not in traced and self._is_faster(name))
        return total - sum(self._timed_ms(BASELINE) - self._timed_ms(name) for name in untraced)

    def _fastest(self, stacks: Iterable[Stack]) -> Stack | None:
        """Return the first of the stacks with the lowest estimate, if possible one that its name gives."""
        return min(
            stacks, key=lambda own: (round(self.estimate(own), 6), self._is_unlike_copy(own)), default=None
        )

    def _with_one_more(self, stack: Stack, pool: Sequence[str]) -> Stack | None:
        """Return the best stack with one more overlay, at any height, or None if none gains enough."""
        grown = (
            (*stack[:place], name, *stack[place:])
            for place in range(len(stack), -1, -1)
            for name in pool
            if name not in stack
        )
        best = self._fastest(
            new for new in grown if all(self._fits_in(name, self.hashes(new)) for name in new)
        )
        now = self.estimate(stack)
        return best if best and now - self.estimate(best) > LEAST_GAIN * abs(now) else None

    def _greedy(self, first: str, pool: Sequence[str]) -> list[Stack]:
        path: list[Stack] = [(first,)]
        while longer := self._with_one_more(path[-1], pool):
            path.append(longer)
        return path

    def path(self, overlays: Collection[str]) -> list[Stack]:
        """Return the fastest sound overlay and each stack on the way to the best, if any is faster."""
        pool = [name for name in self.results.ranking(self.shape) if name in overlays]
        if not pool or not self._is_faster(pool[0]):
            return []
        path = self._greedy(pool[0], pool)
        # An early step can bar a better end: flash attention may beat the plain softmax, but not a reduction.
        others = [self._greedy(pool[0], [name for name in pool if name != left_out]) for left_out in path[-1]]
        path = min([path, *others], key=lambda steps: round(self.estimate(steps[-1]), 6))
        return [*path[:-1][:MOST_STACKS], path[-1]]  # the last step takes all that is left

    def with_cache(self, stack: Stack, cache: str) -> Stack | None:
        """Return the stack with the cache added as high as pays, or None if the cache alone is as fast.

        None of the files that make the cache may be hidden.
        """
        rest = tuple(name for name in stack if name != cache)
        placed = ((*rest[:place], cache, *rest[place:]) for place in range(len(rest), -1, -1))
        best = self._fastest(new for new in placed if not self.hidden(cache, self.hashes(new)))
        return best if best and self.estimate(best) < (1 - LEAST_GAIN) * self.estimate((cache,)) else None

"""The cases that follow the usual ones: each op, and then a small model, over the shapes that can be reached.

Which case is next depends only on the checks so far, so after a crash a new process carries on.
"""

from collections import Counter
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate

from pydantic import BaseModel

from gpt2_prof.core import ModelConfig, Shape
from gpt2_prof.core.containers import grouped
from gpt2_prof.measure.verify.cases import (
    CACHE_ALONE,
    CONTROLS,
    CUT_MODEL,
    HARD_INPUTS,
    SMALL_MODEL,
    WHOLE_VOCABULARY,
    WITH_CACHE,
    VerifyCase,
    packed_alignment,
)
from gpt2_prof.measure.verify.shapes import SHORTEST_PROMPT, ShapeSpace
from gpt2_prof.ops import MODEL_OPS, STANDALONE_OPS, attention, matmul
from gpt2_prof.ops.op import Op
from gpt2_prof.runs.checks import Check, Symptom
from gpt2_prof.runs.code_paths import CodePaths
from gpt2_prof.workloads.forward import FORWARD
from gpt2_prof.workloads.generate import COMPETITION, GENERATE, Method

# Beyond this work, a call is made only at the key shapes. It takes the plainest matmul 5 ms on an H100.
MOST_FLOPS = 5e9
MOST_SEARCHED_FLOPS = 5e10  # every call but the largest for the logits
SEARCHED_CALLS, SEARCHED_PASSES = 100, 24  # more shapes, while a kernel has not been launched
SLOW_S, MOST_SLOW = 0.3, 3  # after so many of an op's scanned cases took so long, only key shapes are tried
NEW_TOKENS = 2
HARD_TOKENS = 256  # a path gets its hard inputs at the shape that is nearest to this size


class ScanPlan(BaseModel):
    model: ModelConfig
    paths: CodePaths = CodePaths()
    generation: Method | None = None
    memory_bytes: int | None = None  # the GPU's


def bytes_needed(case: VerifyCase, model: ModelConfig) -> int:
    """Estimate a case's GPU memory: its buffers in float32 and float64, and the reference's temporaries."""
    has_logits = case.site in ("logits", WHOLE_VOCABULARY, FORWARD, GENERATE)
    scores = 0 if case.op == matmul.OP.name else 3 * model.heads * case.shape.length
    per_token = has_logits * model.padded_vocab + scores + 24 * model.channels
    if case.site in (FORWARD, GENERATE):  # the course's model keeps every layer's activations
        per_token += model.layers * (6 * model.channels + model.heads * case.shape.length // 3)
    is_cached = case.shape.new > 0
    cache = 8 * model.layers * model.max_positions * model.channels * case.shape.B if is_cached else 0
    return (2 << 30) + 12 * case.shape.B * case.shape.length * per_token + cache


def _ends_scan(check: Check) -> bool:
    """After a stray write nothing can be trusted. A fault on a hard input might show at every shape."""
    return not check.passed and (check.hard or not check.finished or check.symptom is Symptom.STRAY_WRITE)


def _launched(checks: Iterable[Check]) -> set[str]:
    return {kernel for check in checks for kernel in check.kernels}


class Scanner:
    def __init__(self, plan: ScanPlan, done: Sequence[Check]) -> None:
        """The caller adds each case's check to `done` before it asks for the next case."""
        self.plan, self.model, self.done = plan, plan.model, done
        self.tried = {(check.op, check.site, check.shape, check.alignment) for check in done}
        self.ended = {check.op for check in done if _ends_scan(check)}
        self.too_large: list[VerifyCase] = []
        self.too_slow: list[VerifyCase] = []
        self.slow = Counter((check.op, check.site) for check in done if check.slow and check.scanned)

    @classmethod
    def cases_after(cls, plan: ScanPlan | None, done: Sequence[Check]) -> Iterator[VerifyCase]:
        """Yield a plan's cases. `done` is first read when the first case is asked for."""
        if plan:
            yield from cls(plan, done).cases()

    def _of(self, op: str) -> list[Check]:
        return [check for check in self.done if check.op == op]

    def _space(self, op: str) -> ShapeSpace:
        return ShapeSpace(self.model, self.plan.paths.constants.get(op, ()))

    def _due(self, cases: Iterable[VerifyCase], optional: Collection[Shape] = ()) -> Iterator[VerifyCase]:
        for case in cases:
            if (key := (case.op, case.site, case.shape, case.alignment)) in self.tried:
                continue
            if case.op in self.ended:
                return
            if self.slow[case.op, case.site] >= MOST_SLOW and case.shape in optional:
                self.too_slow.append(case)
                continue
            self.tried.add(key)
            if self.plan.memory_bytes and bytes_needed(case, self.model) > self.plan.memory_bytes:
                self.too_large.append(case)
                continue
            yield case
            self.slow[case.op, case.site] += self.done[-1].slow
            if _ends_scan(self.done[-1]):
                self.ended.add(case.op)

    def _at(
        self,
        op: str,
        site: str,
        layouts: Iterable[tuple[Shape, int | None]],
        optional: Collection[Shape] = (),
    ) -> Iterator[VerifyCase]:
        """Yield the cases, smallest first. Each one's seed counts the tokens before it."""
        ordered = sorted(layouts, key=lambda layout: (layout[1] not in (16, None), layout[0].tokens))
        seeds = accumulate((shape.tokens for shape, _ in ordered), initial=1)
        cases = (
            VerifyCase(op, site, shape, alignment, scanned=True, seed=seed)
            for (shape, alignment), seed in zip(ordered, seeds, strict=False)
        )
        yield from self._due(cases, optional)

    def _search(self, op: str, cases: Iterable[VerifyCase]) -> Iterator[VerifyCase]:
        """Yield cases for as long as the op has a kernel that none has launched."""
        missing = set(self.plan.paths.kernels.get(op, ())) - _launched(self.done)
        for case in cases if missing else ():
            yield case
            if not (missing := missing - set(self.done[-1].kernels)):
                return

    def _control(self, case: VerifyCase) -> Generator[VerifyCase, None, bool]:
        """Yield a control's case, and return whether it passed."""
        yield from self._due([replace(case, scanned=True)])
        return any(check.site == case.site and not check.warning for check in self._of(case.op))

    def _new_paths(self, op: str, tried: Iterable[Check] = ()) -> Iterator[Check]:
        """Yield a check for each set of kernels of which one has had no hard input, and is not in `tried`."""
        seen = _launched(tried) | _launched(check for check in self.done if check.hard)
        easy = (check for check in self._of(op) if not (check.hard or check.site in CONTROLS))
        for kernels, alike in grouped(easy, lambda check: frozenset(check.kernels)).items():
            if not seen >= kernels:
                seen |= kernels
                yield min(
                    alike, key=lambda c: (c.shape.T < 8, c.shape.new, abs(c.shape.tokens - HARD_TOKENS))
                )

    def _with_cache(self, shapes: Iterable[Shape]) -> Iterator[VerifyCase]:
        """Yield the cases of attention with its cache on. A failed generation names its cause better."""
        name = attention.OP.name
        earlier = (check for check in self.done if check.op in (name, GENERATE) and check.site != WITH_CACHE)
        # At this length CacheTrial judges the first layer, whose keys a later layer must leave alone.
        control = VerifyCase(name, CACHE_ALONE.name, self._with_new(Shape(2, self.model.layers), 1), 16)
        if all(check.passed for check in earlier) and (yield from self._control(control)):
            yield from self._at(name, WITH_CACHE, ((self._with_new(shape, 1), 16) for shape in shapes))

    def _of_op(self, op: Op) -> Iterator[VerifyCase]:
        usual = [check for check in self._of(op.name) if not (check.scanned or check.hard)]
        right = {check.site for check in usual if check.passed}
        sites = [site for site in op.sites(Shape(1, 1), self.model) if site in right]
        space = self._space(op.name)
        key, rest = space.for_scan()
        if "B" not in op.types:  # it is told only how many values there are
            rest = list({shape.tokens: shape for shape in rest}.values())
        kernels_by_layout = grouped(usual, lambda check: (check.site, check.shape)).values()
        picks_by_alignment = any(len({tuple(c.kernels) for c in alike}) > 1 for alike in kernels_by_layout)

        def is_cheap(site: str, shape: Shape, most: float = MOST_FLOPS) -> bool:
            return not op.products or matmul.work(op.products(shape, self.model)[site]).flops <= most

        def layouts(aligned: Iterable[Shape], packed: Iterable[Shape]) -> list[tuple[Shape, int | None]]:
            is_packed = op.name not in STANDALONE_OPS
            return [*((s, 16) for s in aligned), *((s, packed_alignment(s)) for s in packed if is_packed)]

        for site in sites:
            cheap = partial(is_cheap, site)
            shapes = [*key, *filter(cheap, rest)]
            packed = shapes if picks_by_alignment else filter(cheap, key)
            yield from self._at(op.name, site, layouts(shapes, packed), optional=rest)
        if op is attention.OP and sites and self.plan.generation is Method.GLOBALS:
            yield from self._with_cache([*key, *rest])
        more = space.seeded(SEARCHED_CALLS, seed=1)
        for site in sites:
            larger = (shape for shape in rest if is_cheap(site, shape, MOST_SEARCHED_FLOPS))
            shapes = [*larger, *filter(partial(is_cheap, site), more)]
            yield from self._search(op.name, self._at(op.name, site, layouts(shapes, shapes)))
        for path in self._new_paths(op.name) if all(check.passed for check in self._of(op.name)) else ():
            names = (hard.name for hard in op.hard_inputs if hard.product in ("", path.site))
            yield from self._due(VerifyCase(op.name, n, path.shape, path.alignment, True) for n in names)

    def _with_new(self, shape: Shape, new: int) -> Shape:
        return Shape(shape.B, max(1, min(shape.T, self.model.max_positions - new)), new)

    def _passes(
        self, name: str, site: str, shapes: Iterable[Shape], optional: Iterable[Shape] = ()
    ) -> Iterator[VerifyCase]:
        new = NEW_TOKENS if name == GENERATE else 0
        needed = [self._with_new(shape, shape.new or new) for shape in shapes]
        others = [other for shape in optional if (other := self._with_new(shape, new)) not in needed]
        return self._at(name, site, ((shape, None) for shape in (*needed, *others)), others)

    def _on_small_model(self, name: str) -> Iterator[VerifyCase]:
        key, rest = (space := self._space(name)).for_scan()
        generates = name == GENERATE
        longest = sorted(COMPETITION, key=lambda shape: shape.new)[-2:] if generates else []
        key += [shape for shape in longest if shape.length <= self.model.max_positions]
        cache_was_scanned = any(check.site == WITH_CACHE for check in self.done)
        if not self.plan.paths.kernels.get(FORWARD) and (cache_was_scanned or not generates):
            # It only calls the ops, and so has few paths of its own.
            few = (s for s in key if s.tokens <= self.model.max_positions or s.new or s == space.largest)
            yield from self._passes(name, SMALL_MODEL, few)
            return
        yield from self._passes(name, SMALL_MODEL, key, rest)
        # A step has logits for one token of each sequence, whatever the prompt.
        for_logits = (shape for shape in key if not generates or shape.T <= SHORTEST_PROMPT)
        yield from self._passes(name, WHOLE_VOCABULARY, for_logits)
        more = space.seeded(SEARCHED_PASSES, seed=1)
        yield from self._search(name, self._passes(name, WHOLE_VOCABULARY, more))

    def _of_workload(self, name: str) -> Iterator[VerifyCase]:
        first = next((check for check in self._of(name) if check.passed and not check.scanned), None)
        beneath = (check for check in self.done if check.op not in (name, GENERATE, *STANDALONE_OPS))
        if not (first and all(check.passed for check in beneath)):
            return
        can_be_cut = yield from self._control(VerifyCase(name, CUT_MODEL.name, first.shape, None))
        if can_be_cut:
            yield from self._on_small_model(name)
        else:
            yield from self._passes(name, name, self._space(name).for_scan().key)
        if not all(check.passed for check in self._of(name)):
            return
        shapes = [first.shape, *(path.shape for path in self._new_paths(name, tried=[first]))]
        longest = self._with_new(Shape(1, self.model.max_positions), first.shape.new)
        for hard in HARD_INPUTS[name]:
            cases = self._passes(name, hard.name, [*shapes, longest] if hard.also_long else shapes)
            yield from (replace(case, full_size=not can_be_cut) for case in cases)

    def cases(self) -> Iterator[VerifyCase]:
        beside_model = [op for name, op in MODEL_OPS.items() if name in STANDALONE_OPS]
        for op in MODEL_OPS.values():
            if op not in beside_model:
                yield from self._of_op(op)
        yield from self._of_workload(FORWARD)
        if self.plan.generation and self.plan.generation.has_cache:
            yield from self._of_workload(GENERATE)
        for op in beside_model:
            yield from self._of_op(op)

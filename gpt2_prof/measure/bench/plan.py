"""From a request to the cases to measure. Nothing here needs a GPU."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from gpt2_prof.core import InputError, ModelConfig, Variant
from gpt2_prof.core.shapes import MAX_ELEMENTS, Dims, Shape, Size
from gpt2_prof.measure.bench.request import GROUP_SIZES, BenchRequest
from gpt2_prof.ops import OPS, STANDALONE_OPS, decode_attention, local_attention
from gpt2_prof.ops.matmul_gather import GATHER_TOKENS
from gpt2_prof.ops.matmul_int4 import FEW_ROWS
from gpt2_prof.ops.op import Op
from gpt2_prof.runs.bench_records import MODES, BenchCase, Layout
from gpt2_prof.source.lexer import tokens
from gpt2_prof.workloads import PHASES
from gpt2_prof.workloads.forward import FORWARD
from gpt2_prof.workloads.generate import DECODE, Method
from gpt2_prof.workspace.generation import method_of
from gpt2_prof.workspace.sources import Sources
from gpt2_prof.workspace.variants import Workspace

PROTOTYPES = "prototypes"
PATH_VARIABLE = "GPT2_MATMUL_PATH"
PACKED_MACRO = "GPT2_PACKED_ACTIVATIONS"
MAX_CASES = 2000

LONG_K = Dims(64, 64, 50000)
DECODE_SHAPES = (Shape(1, 256), Shape(32, 256))
MODEL = ModelConfig()
PROTOTYPE_OPS = [name for name, op in OPS.items() if op.shim == PROTOTYPES]

# The rows behind the table of targets in docs/reference/benchmarks.md.
TARGET_REQUESTS = (
    BenchRequest(("req_0", "req_1", "req_2"), ("matmul",)),
    BenchRequest(("req_3",), ("layernorm", "softmax")),
    BenchRequest(("req_0+req_3", "req_1+req_3"), ("attention", "forward")),
    BenchRequest(("op_10",), shapes=(FEW_ROWS, LONG_K), modes=MODES),
    BenchRequest(("op_10",), ("matmul",), modes=("auto", "none")),
    BenchRequest(("req_1",), shapes=(FEW_ROWS, LONG_K)),
    BenchRequest(("req_4",), ("attention",)),
    BenchRequest(("req_5",), (local_attention.NAME,)),
    BenchRequest(("req_6",), (decode_attention.NAME,)),
    BenchRequest(("fastest",), (FORWARD,)),
    BenchRequest(("fastest",), (DECODE,), DECODE_SHAPES),
    BenchRequest((PROTOTYPES,)),
)


def mentions(sources: Sources, word: str) -> bool:
    """Whether the code has this word, perhaps in a string. Comments don't count."""
    return any(word in token for text in sources.texts.values() if word in text for token in tokens(text))


def has_split_k(sources: Sources) -> bool:
    return "kernels/split_k_launch.cuh" in sources.contents


def has_op(sources: Sources, name: str) -> bool:
    """Whether a variant has an op. decode-attention needs a cache behind the course's globals."""
    if name == decode_attention.NAME and method_of(sources) is not Method.GLOBALS:
        return False
    return name not in OPS or sources.defines(OPS[name])


def matmul_paths(sources: Sources, arch: str) -> list[str | None]:
    if not mentions(sources, PATH_VARIABLE):
        return [None]
    paths = ["hopper", "portable"] if arch == "sm_90a" else ["portable"]
    chosen = os.environ.get(PATH_VARIABLE)
    if chosen and chosen not in paths:
        raise InputError(
            f"{PATH_VARIABLE} is {chosen!r}, which {arch} lacks; unset it, or use {' or '.join(paths)}"
        )
    return [path for path in paths if not chosen or path == chosen]


def sizes_of(name: str, asked: Sequence[Size]) -> list[Size]:
    """Return the sizes at which to measure an op. For a matmul, a BxT stands for its products in a pass."""
    op, found = OPS.get(name), list[Size]()
    products = op.products if op else None
    for size in asked or (op.bench_sizes if op else Op.bench_sizes):
        if isinstance(size, Dims):
            found += [size] if products else []
            continue
        if name in (DECODE, decode_attention.NAME) and size.T < 2:
            raise InputError(f"{name} can't take {size}; its T is the context, so make that at least 2")
        stands_for = list(products(size, MODEL).values()) if products else []
        outputs = [dims.M * dims.N for dims in stands_for] if op else [size.tokens * MODEL.padded_vocab]
        if max(outputs, default=0) > MAX_ELEMENTS:
            most = MAX_ELEMENTS // MODEL.padded_vocab
            raise InputError(f"the logits of {size} are too large to verify; keep B*T within 1..{most}")
        found += stands_for or [size]
    return list(dict.fromkeys(found))


def int4_groups(dims: Dims, asked: Sequence[str]) -> list[int]:
    if dims.K % 32:
        raise InputError(f"matmul-int4 can't take {dims}; make K a multiple of 32")
    sizes = list(dict.fromkeys(dims.K if size == "K" else int(size) for size in asked or GROUP_SIZES))
    if asked and (unfit := [size for size in sizes if dims.K % size]):
        raise InputError(f"groups of {unfit[0]} don't divide K in {dims}; choose another --group-size, or K")
    return [size for size in sizes if dims.K % size == 0]


def prototype_cases(request: BenchRequest) -> Iterator[BenchCase]:
    for op in (op for op in request.ops or PROTOTYPE_OPS if op in PROTOTYPE_OPS):
        for dims in (shape for shape in sizes_of(op, request.shapes) if isinstance(shape, Dims)):
            if op == "matmul-gather" and dims.M * GATHER_TOKENS * dims.K > MAX_ELEMENTS:
                raise InputError(
                    f"matmul-gather can't take {dims}; keep M*K within {MAX_ELEMENTS // GATHER_TOKENS}"
                )
            groups = int4_groups(dims, request.group_sizes) if op == "matmul-int4" else [None]
            yield from (BenchCase(op=op, variant=PROTOTYPES, shape=dims, group_size=size) for size in groups)


@dataclass(frozen=True)
class Planner:
    workspace: Workspace
    arch: str
    default_variants: Sequence[Variant] = ()

    def cases(self, request: BenchRequest) -> list[BenchCase]:
        needed = {"req_0", "req_1", "req_2", "req_3", "req_4", "req_5", "req_6", "op_10", "fastest"}
        has_targets = self.has_prototypes and needed.issubset(self.workspace.overlays)
        requests = TARGET_REQUESTS if request == BenchRequest() and has_targets else [self.completed(request)]
        cases: dict[BenchCase, None] = {}
        planned = (
            prototype_cases(part) if name == PROTOTYPES else self.variant_cases(name, part)
            for part in requests
            for name in part.variants
        )
        for case in chain.from_iterable(planned):
            cases[case] = None
            if len(cases) > MAX_CASES:
                raise InputError(f"that is over {MAX_CASES} cases; ask for fewer shapes, slices or variants")
        if missing := [op for op in request.ops if all(case.op != op for case in cases)]:
            raise InputError(
                f"these variants have no {missing[0]} to measure at these shapes; "
                "check that they have it, and that the shape is BxT (only matmuls take MxNxK)"
            )
        idle = [name for name in requests[0].variants if all(case.variant != name for case in cases)]
        if idle and request.variants:
            raise InputError(
                f"{idle[0]} has none of these ops at these shapes; leave it out, or name other ops"
            )
        return list(cases)

    @property
    def has_prototypes(self) -> bool:
        return (self.workspace.root / PROTOTYPES / "matmul_int4.cuh").is_file()

    def completed(self, request: BenchRequest) -> BenchRequest:
        """Spell out the variants. Split-K's options imply op_10, and a prototype's op the prototypes."""
        is_sweep = bool(request.modes or request.slices)
        implied = tuple(
            op for op, asked in (("matmul", is_sweep), ("matmul-int4", request.group_sizes)) if asked
        )
        ops = request.ops or implied
        if lacking := [op for op in implied if op not in ops]:
            raise InputError(
                f"--split-k-* and --group-size apply to matmul and matmul-int4; add --op {lacking[0]}"
            )

        named = [name for name in request.variants if name.rstrip("/") != PROTOTYPES]
        variants = self.workspace.resolve(named) if named else []
        if not request.variants and (not ops or set(ops) - set(PROTOTYPE_OPS)):
            variants = list(self.default_variants) or self.workspace.resolve([])
            # The default variants may all lack these.
            if ops and set(ops) <= {*STANDALONE_OPS, decode_attention.NAME}:
                every = (Variant(), *map(Variant.named, self.workspace.overlays))
                variants = [v for v in every if any(has_op(self.workspace.sources(v), op) for op in ops)]
            if is_sweep:
                overlays = map(Variant.named, self.workspace.overlays)
                variants = [v for v in overlays if has_split_k(self.workspace.sources(v))]
        if is_sweep and not any(has_split_k(self.workspace.sources(v)) for v in variants):
            raise InputError(
                "no variant here has gpt2prof's split-K schedules; run op_10, outside your workspace"
            )
        names = [variant.name for variant in variants]
        if len(named) < len(request.variants) or set(ops) & set(PROTOTYPE_OPS):
            if not self.has_prototypes:
                raise InputError(f"{self.workspace.root} has no prototypes/; run this outside your workspace")
            names.append(PROTOTYPES)
        shapes = request.shapes or ((FEW_ROWS, LONG_K) if request.slices and ops == ("matmul",) else ())
        return replace(request, variants=tuple(names), ops=ops, shapes=shapes)

    def default_ops(self, sources: Sources, request: BenchRequest) -> list[str]:
        """Return the ops that an overlay changes, or all of the baseline's, and the whole pass."""
        lone_products = [isinstance(size, Dims) for size in request.shapes]
        if lone_products and all(lone_products):
            return ["matmul"]
        changed = set(sources.changed_from(self.workspace.sources(Variant())))
        own = [name for name, op in OPS.items() if changed & {op.header, *(part.header for part in op.parts)}]
        if (
            own
            and all(name in STANDALONE_OPS for name in own)
            and changed <= {OPS[name].header for name in own}
        ):
            return own  # its pass is the baseline's
        if any(lone_products):
            own.append("matmul")
        no_context = any(not isinstance(size, Dims) and size.T < 2 for size in request.shapes)
        possible = (name for name in OPS if not (no_context and name == decode_attention.NAME))
        return [*(name for name in possible if name in own or not own), FORWARD]

    def variant_cases(self, variant: str, request: BenchRequest) -> Iterator[BenchCase]:
        sources = self.workspace.sources(Variant.named(variant))
        paths = matmul_paths(sources, self.arch)
        for op in request.ops or self.default_ops(sources, request):
            if op in PROTOTYPE_OPS or not has_op(sources, op):
                continue
            for path in paths if op in PHASES or OPS[op].multiplies else [None]:
                for shape in sizes_of(op, request.shapes):
                    case = BenchCase(op=op, variant=variant, shape=shape, path=path)
                    if op == "matmul" and has_split_k(sources):
                        for mode, slices in request.schedules:
                            yield case.model_copy(
                                update={"path": mode, "engine": path, "slices_asked": slices or None}
                            )
                    elif op in PHASES and mentions(sources, PACKED_MACRO):
                        layouts: list[Layout] = ["aligned", "packed"] if path == "portable" else ["aligned"]
                        yield from (case.model_copy(update={"layout": layout}) for layout in layouts)
                    else:
                        yield case

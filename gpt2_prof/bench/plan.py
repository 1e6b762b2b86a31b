"""From a request to the cases to measure. Nothing here needs a GPU."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gpt2_prof.bench.request import (
    GROUP_SIZES,
    KERNEL_OPS,
    MAX_ELEMENTS,
    MODEL,
    MODES,
    PROTOTYPE_OPS,
    Dims,
    Request,
    model_matmuls,
)
from gpt2_prof.bench.results import Case, Layout
from gpt2_prof.core.errors import InputError
from gpt2_prof.core.model import Shape
from gpt2_prof.workspace.variants import BASELINE, Sources, Workspace

PROTOTYPES = "prototypes"
PATH_VARIABLE = "GPT2_MATMUL_PATH"
PACKED_MACRO = "GPT2_PACKED_ACTIVATIONS"
MAX_CASES = 2000
GATHER_TOKENS = 64  # in each sequence whose last row matmul-gather takes

SHAPES = (Shape(4, 64), Shape(4, 1024))
FEW_ROWS, LONG_K = Dims(16, 2560, 8192), Dims(64, 64, 50000)
SOFTMAX_LAUNCHER = rb"\bsoftmax_forward\s*\(\s*float\s*\*\s*\w+,\s*int \w+,\s*int \w+,\s*float \w+\s*\)"

# The rows behind the table of targets in docs/bench.md.
TARGETS = (
    Request(("req_0", "req_1", "req_2"), ("matmul",)),
    Request(("req_3",), ("layernorm", "softmax")),
    Request(("req_0+req_3", "req_1+req_3"), ("attention", "forward")),
    Request(("op_10",), shapes=(FEW_ROWS, LONG_K), modes=MODES),
    Request(("op_10",), ("matmul",), modes=("auto", "none")),
    Request(("req_1",), shapes=(FEW_ROWS, LONG_K)),
    Request((PROTOTYPES,)),
)


def mentions(sources: Sources, pattern: bytes) -> bool:
    return any(re.search(pattern, content) for content in sources.contents.values())


def has_split_k(sources: Sources) -> bool:
    return "kernels/split_k_launch.cuh" in sources.contents


def has_softmax(sources: Sources) -> bool:
    """The kernel contract has no softmax, so only a launcher like ours can be called."""
    return bool(re.search(SOFTMAX_LAUNCHER, sources.contents.get("kernels/softmax.cuh", b"")))


def matmul_paths(sources: Sources, arch: str) -> list[str | None]:
    if not mentions(sources, PATH_VARIABLE.encode()):
        return [None]
    paths = ["hopper", "portable"] if arch == "sm_90a" else ["portable"]
    chosen = os.environ.get(PATH_VARIABLE)
    if chosen and chosen not in paths:
        raise InputError(
            f"{PATH_VARIABLE} is {chosen!r}, which {arch} lacks; unset it, or use {' or '.join(paths)}"
        )
    return [path for path in paths if not chosen or path == chosen]


def shapes_of(op: str, asked: Sequence[Shape | Dims]) -> list[Shape | Dims]:
    """A BxT stands for the matmuls that the model has at that size. An MxNxK suits matmuls only."""
    defaults: dict[str, Sequence[Shape | Dims]] = {
        "matmul-int4": [FEW_ROWS],
        "matmul-shared-output": SHAPES[:1],
        "matmul-gather": SHAPES[:1],
    }
    found: list[Shape | Dims] = []
    for shape in asked or defaults.get(op, SHAPES):
        if isinstance(shape, Dims):
            found += [shape] if op.startswith("matmul") else []
        elif op == "matmul-shared-output":
            found.append(Dims(shape.tokens, MODEL.channels, MODEL.channels))
        elif op == "matmul-gather":
            found.append(Dims(shape.B, MODEL.padded_vocab, MODEL.channels))
        elif op in ("matmul", "matmul-int4", "forward"):
            if shape.tokens * MODEL.padded_vocab > MAX_ELEMENTS:
                most = MAX_ELEMENTS // MODEL.padded_vocab
                raise InputError(f"the logits of {shape} are too large to verify; keep B*T within 1..{most}")
            found += [shape] if op == "forward" else model_matmuls(shape)
        else:
            found.append(shape)
    return list(dict.fromkeys(found))


def int4_groups(dims: Dims, asked: Sequence[str]) -> list[int]:
    if dims.K % 32:
        raise InputError(f"matmul-int4 can't take {dims}; make K a multiple of 32")
    sizes = list(dict.fromkeys(dims.K if size == "K" else int(size) for size in asked or GROUP_SIZES))
    if asked and (unfit := [size for size in sizes if dims.K % size]):
        raise InputError(f"groups of {unfit[0]} don't divide K in {dims}; choose another --group-size, or K")
    return [size for size in sizes if dims.K % size == 0]


def prototype_cases(request: Request) -> Iterator[Case]:
    for op in (op for op in request.ops or PROTOTYPE_OPS if op in PROTOTYPE_OPS):
        for dims in (shape for shape in shapes_of(op, request.shapes) if isinstance(shape, Dims)):
            if op == "matmul-gather" and dims.M * GATHER_TOKENS * dims.K > MAX_ELEMENTS:
                raise InputError(
                    f"matmul-gather can't take {dims}; keep M*K within {MAX_ELEMENTS // GATHER_TOKENS}"
                )
            groups = int4_groups(dims, request.group_sizes) if op == "matmul-int4" else [None]
            yield from (Case(op=op, variant=PROTOTYPES, shape=str(dims), group_size=size) for size in groups)


@dataclass(frozen=True)
class Planner:
    workspace: Workspace
    arch: str
    default_variants: Sequence[str] = ()

    def cases(self, request: Request) -> list[Case]:
        has_targets = self.has_prototypes and {"req_0", "req_1", "req_2", "req_3", "op_10"} <= {
            *self.workspace.overlays
        }
        requests = TARGETS if request == Request() and has_targets else [self.completed(request)]
        cases: dict[Case, None] = {}
        for case in (
            case for part in requests for variant in part.variants for case in self.of(variant, part)
        ):
            cases[case] = None
            if len(cases) > MAX_CASES:
                raise InputError(f"that is over {MAX_CASES} cases; ask for fewer shapes, slices or variants")
        if missing := [op for op in request.ops if all(case.op != op for case in cases)]:
            remedy = "check that they have it, and that the shape is BxT (only matmuls take MxNxK)"
            raise InputError(f"these variants have no {missing[0]} to measure at these shapes; {remedy}")
        if idle := [
            name
            for name in requests[0].variants
            if request.variants and all(c.variant != name for c in cases)
        ]:
            raise InputError(
                f"{idle[0]} has none of these ops at these shapes; leave it out, or name other ops"
            )
        return list(cases)

    @property
    def has_prototypes(self) -> bool:
        return (self.workspace.root / PROTOTYPES / "matmul_int4.cuh").is_file()

    def completed(self, request: Request) -> Request:
        """With the variants spelled out. Split-K's options and the prototypes' ops imply theirs."""
        is_sweep = bool(request.modes or request.slices)
        implied = ("matmul",) * is_sweep + ("matmul-int4",) * bool(request.group_sizes)
        ops = request.ops or implied
        if lacking := [op for op in implied if op not in ops]:
            raise InputError(
                f"--split-k-* and --group-size apply to matmul and matmul-int4; add --op {lacking[0]}"
            )

        named = [name for name in request.variants if name.rstrip("/") != PROTOTYPES]
        variants = self.workspace.resolve(named) if named else []
        if not request.variants and (not ops or set(ops) - set(PROTOTYPE_OPS)):
            variants = self.workspace.resolve(self.default_variants)
            if is_sweep:
                variants = [
                    name for name in self.workspace.overlays if has_split_k(self.workspace.sources(name))
                ]
        if is_sweep and not any(has_split_k(self.workspace.sources(name)) for name in variants):
            raise InputError(
                "no variant here has gpt2prof's split-K schedules; run op_10, outside your workspace"
            )
        if len(named) < len(request.variants) or set(ops) & set(PROTOTYPE_OPS):
            if not self.has_prototypes:
                raise InputError(f"{self.workspace.root} has no prototypes/; run this outside your workspace")
            variants.append(PROTOTYPES)
        shapes = request.shapes or ((FEW_ROWS, LONG_K) if request.slices and ops == ("matmul",) else ())
        return replace(request, variants=tuple(variants), ops=ops, shapes=shapes)

    def default_ops(self, sources: Sources, request: Request) -> list[str]:
        """The baseline's ops, or those that an overlay changes, and the whole pass."""
        if request.shapes and all(isinstance(shape, Dims) for shape in request.shapes):
            return ["matmul"]
        changed = set(sources.changed_from(self.workspace.sources(BASELINE)))
        own = [op for op in KERNEL_OPS if f"kernels/{op}.cuh" in changed]
        own += ["attention"] if "softmax" in own else []
        own += ["matmul"] if any(isinstance(shape, Dims) for shape in request.shapes) else []
        return [*(op for op in KERNEL_OPS if op in own or not own), "forward"]

    def of(self, variant: str, request: Request) -> Iterator[Case]:
        if variant == PROTOTYPES:
            yield from prototype_cases(request)
            return
        sources = self.workspace.sources(variant)
        paths = matmul_paths(sources, self.arch)
        for op in request.ops or self.default_ops(sources, request):
            if op in PROTOTYPE_OPS or (op == "softmax" and not has_softmax(sources)):
                continue
            for path in paths if op in ("matmul", "attention", "forward") else [None]:
                for shape in map(str, shapes_of(op, request.shapes)):
                    case = Case(op=op, variant=variant, shape=shape, path=path)
                    if op == "matmul" and has_split_k(sources):
                        for mode, slices in request.schedules:
                            yield case.model_copy(
                                update={"path": mode, "engine": path, "slices_asked": slices or None}
                            )
                    elif op == "forward" and mentions(sources, PACKED_MACRO.encode()):
                        layouts: list[Layout] = ["aligned", "packed"] if path == "portable" else ["aligned"]
                        yield from (case.model_copy(update={"layout": layout}) for layout in layouts)
                    else:
                        yield case

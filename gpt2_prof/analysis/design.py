"""Works out a kernel's design from the team's source, and holds it against the launch that a run measured.

The op is called with the model's sizes, and one block of the kernel is run for its addresses. A tile counts
only if the grid's tiles cover the output. For a kernel that can't be run, the text and its name are read.
"""

import math
from dataclasses import replace

from gpt2_prof.analysis import design_names, design_trace
from gpt2_prof.analysis.counters import Counters
from gpt2_prof.analysis.design_calls import OutputMatrix, SizedCall, code_for
from gpt2_prof.analysis.design_facts import (
    InnerStep,
    KernelRole,
    LibraryCall,
    OutputTile,
    RegisterSums,
    TileSize,
)
from gpt2_prof.analysis.design_facts import KernelDesign as KernelDesign
from gpt2_prof.analysis.design_trace import first_call
from gpt2_prof.analysis.kernels import NOT_KERNELS
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import ModelConfig, Shape
from gpt2_prof.core.work import Arithmetic
from gpt2_prof.ops import MATMULS, MODEL_OPS, OP_OF_PART, PARTS, replaced_by
from gpt2_prof.ops.op import Group
from gpt2_prof.source.call_kinds import MATRIX_CALL
from gpt2_prof.source.queries import Code
from gpt2_prof.source.running.trace import KernelLaunch, RunTrace
from gpt2_prof.source.running.values import Dim3, Value
from gpt2_prof.source.softmax_steps import EXPONENTIALS
from gpt2_prof.workloads.generate import DECODE

EXAMPLE_SHAPE = Shape(4, 256)  # without a run. Its length differs from a head's size and from the channels.
SHORT_SHAPE = Shape(1, 32)  # for a kernel that is launched only at small sizes
STATIC_SLACK = 128  # bytes that the compiler may add to align the shared arrays
SPILLING = 0.01  # of a kernel's instructions
ASYNC_COPY, TMA_COPY = r"cp\.async\.c[ag]", r"cp\.async\.bulk\.tensor"
ROLES = {
    Group.ATTENTION: KernelRole.ATTENTION,
    Group.SOFTMAX: KernelRole.SOFTMAX,
    Group.LAYERNORM: KernelRole.LAYERNORM,
}


def _role_of(part: str) -> KernelRole:
    return ROLES.get(PARTS[part].group, KernelRole.PRODUCT if PARTS[part].is_product else KernelRole.OTHER)


def _sides(sides: Dim3) -> tuple[int, ...]:
    return tuple(sides[: 3 if sides.z > 1 else 2 if sides.y > 1 else 1])


def _tiles_in(matrix: OutputMatrix, size: TileSize, by_head: bool = True) -> int:
    heads = matrix.heads if by_head else 1
    return heads * math.ceil(matrix.rows / heads / size.rows) * math.ceil(matrix.cols / size.cols)


def _shared_bytes(launch: KernelLaunch, trace: RunTrace) -> int | None:
    sizes: list[Value] = [
        launch.shared_bytes,
        *(buffer.size for buffer in trace.shared.values() if buffer.extents),
    ]
    return sum(sizes) if all(isinstance(size, int) and size >= 0 for size in sizes) else None


def _written(code: Code, kernel: str) -> KernelDesign:
    return KernelDesign(
        kernel,
        code.definition(kernel),
        constants=code.constants_read(kernel),
        restricted=code.restricted_names(kernel),
    )


def _is_cut_short(design: KernelDesign, output: OutputTile, matrix: OutputMatrix) -> bool:
    """Whether a product's tile ends at the matrix's edge and leaves threads idle, so it may be larger."""
    size = output.size
    at_edge = size.cols == matrix.cols or size.rows * matrix.heads >= matrix.rows
    has_idle_threads = size.area < (design.threads or 0) if design.fragment else not output.of_thread
    return design.role is KernelRole.PRODUCT and at_edge and has_idle_threads and not design.combining


def _with_output(design: KernelDesign, trace: RunTrace, matrix: OutputMatrix, blocks: int) -> KernelDesign:
    """Add the block's tile and what follows from it, if a call's `blocks` then cover the output."""
    threads, is_product = design.threads or 0, design.role is KernelRole.PRODUCT
    is_causal = design.role is KernelRole.SOFTMAX
    for stride in matrix.strides:
        output = design_trace.output_tile(trace, stride, threads, is_causal)
        if not output or output.size.cols > matrix.cols or _is_cut_short(design, output, matrix):
            continue
        size = output.size
        found = design_trace.inner_step(trace, size if is_product else (matrix.cols, matrix.cols))
        step, steps = found or (None, None)
        counts = {_tiles_in(matrix, size, by_head) for by_head in (True, False)}
        splits, rest = divmod(blocks, max(counts))
        is_split = is_product and splits > 1 and not rest
        if step and steps and is_split:
            is_split = steps == math.ceil(matrix.depth / splits / step.depth)
        elif is_split:
            is_split = bool(first_call(trace, "atomicAdd"))
        if blocks in counts or is_split:
            keeps = (
                design.role is KernelRole.ATTENTION
                and len(matrix.strides) > 1
                and design_trace.keeps_scores(trace)
            )
            return replace(
                design,
                output=output._replace(whole_rows=size.cols == matrix.cols),
                sums=design_trace.register_sums(trace, output),
                step=step if is_product or keeps else None,
                splits=splits if is_split else None,
                writes_scores=design.role is KernelRole.ATTENTION and len(matrix.strides) == 1,
                keeps_scores=keeps and (matrix.depth != matrix.cols or stride != matrix.cols),
            )
    return design


def _traced(written: KernelDesign, call: SizedCall, launch: KernelLaunch, part: str) -> KernelDesign | None:
    matrix, threads, best = call.output_of(part), math.prod(launch.block), None
    heads = matrix.heads if matrix and written.per_head else 1
    for trace in call.traces(launch, is_causal=bool(matrix and matrix.heads > 1)):
        design = replace(
            written,
            threads=threads,
            block=_sides(launch.block),
            launched_at=launch.place,
            shared_bytes=_shared_bytes(launch, trace),
            tiles=list(design_trace.shared_tiles(trace)),
            multiplies_at=first_call(trace, "*"),
            exponential=first_call(trace, *EXPONENTIALS),
            fragment=design_trace.tensor_fragment(trace),
            async_copy=first_call(trace, "__pipeline_memcpy_async", "cp.async"),
            vector_load=design_trace.vector_load(trace),
            combining=design_trace.combining(trace),
            bias_by_one_lane=design_trace.bias_by_one_lane(trace, threads),
            accesses=design_trace.warp_accesses(trace),
        )
        design = _with_output(design, trace, matrix, heads * math.prod(launch.grid)) if matrix else design
        if design.output or not matrix:
            return design
        best = design if not best or len(design.accesses) > len(best.accesses) else best
    return best


def _roles_of(call: SizedCall, launch: KernelLaunch) -> list[tuple[KernelRole, str]]:
    """Return what a launch may be, from its op and its arithmetic, with the part whose output it then has."""
    traces = list(call.traces(launch, is_causal=not call.op.products)) if call.op.multiplies else []
    multiplies = any(first_call(trace, "*", "mma_sync") for trace in traces)
    if call.op_name == "layernorm":
        return [(KernelRole.LAYERNORM, call.op_name)]
    if not call.op.products and any(first_call(trace, *EXPONENTIALS) for trace in traces):
        role = KernelRole.ATTENTION if multiplies else KernelRole.SOFTMAX
        return [(role, "attention"), (role, "softmax")] if multiplies else [(role, "softmax")]
    parts = [call.site] if call.op.products else ["qk", "pv"]
    return [(KernelRole.PRODUCT, part) for part in parts] if multiplies else [(KernelRole.OTHER, "")]


def design_at(call: SizedCall, launch: KernelLaunch) -> KernelDesign | None:
    """Return the design of one of a call's launches, from the source alone."""
    per_head = bool(launch.loop and launch.loop.trips == call.shape.B * call.model.heads)
    written = replace(_written(call.code, launch.kernel.name), per_head=per_head)
    designs = (
        _traced(replace(written, role=role), call, launch, part) for role, part in _roles_of(call, launch)
    )
    return max(filter(None, designs), key=lambda design: bool(design.output), default=None)


def design_in(code: Code, kernel_name: str) -> KernelDesign:
    """Return the design at the first launch that an op makes, at GPT-2's sizes and for the fc matmul."""
    calls = [SizedCall(code_for(code, name), name, EXAMPLE_SHAPE, ModelConfig()) for name in MODEL_OPS]
    step = Shape(EXAMPLE_SHAPE.B, 1)
    calls.append(SizedCall(code_for(code, "matmul"), "matmul", SHORT_SHAPE, ModelConfig()))
    calls.append(SizedCall(code_for(code), "attention", step, ModelConfig(), position=EXAMPLE_SHAPE.T))
    for call in calls:
        for launch in (launch for launch in call.launches if launch.kernel.name == kernel_name):
            if design := design_at(call, launch):
                return replace(design, shape=None if call.position else call.shape)
    fragment, combining = (
        design_names.written_fragment(code, kernel_name, ""),
        design_names.written_combining(code, kernel_name),
    )
    return replace(_written(code, kernel_name), fragment=fragment, combining=combining)


def call_of(results: Results, part: PartProfile) -> SizedCall | None:
    """Return the call of the op that a part belongs to. A fused part has only the sizes of one."""
    if not part.shape:
        return None
    model, op = results.manifest.settings.model, OP_OF_PART.get(part.name, MODEL_OPS["matmul"]).name
    site = part.name if part.name in model.matmuls else "fc"
    call = SizedCall(code_for(results.sources[part.variant].code, op), op, part.shape, model, site)
    decode = (
        results.generation[DECODE].profiles.get((part.variant, part.shape))
        if DECODE in results.generation
        else None
    )
    if decode and decode.parts.get(part.name) is part:
        return replace(call, shape=Shape(part.shape.B, 1), position=part.shape.T)
    return call


def measured_launch(call: SizedCall, part: PartProfile) -> KernelLaunch | None:
    """Return the launch in the source that has the measured kernel, grid and block."""
    measured = part.main.kernel, part.main.blocks, part.main.threads
    same = [
        launch
        for launch in call.launches
        if (launch.kernel.name, math.prod(launch.grid), math.prod(launch.block)) == measured
    ]
    return same[-1 if part.name == "pv" else 0] if same and part.name in OP_OF_PART else None


def _library_call(code: Code, part: PartProfile, precision: str) -> LibraryCall:
    calls = code.calls(OP_OF_PART[part.name].function) if part.name in OP_OF_PART else []
    products = [call for call in calls if MATRIX_CALL.match(call.name)]
    if len(products) == 2 and part.name in ("qk", "pv"):
        products = [products[part.name == "pv"]]
    if len({call.name for call in products}) != 1:
        return LibraryCall("cuBLAS", "", None, precision)
    adds_bias = products[0].name == "cublasLtMatmul" and bool(code.uses("CUBLASLT_EPILOGUE_BIAS"))
    return LibraryCall(
        "cuBLAS", products[0].name, products[0].place, precision, adds_bias and not part.own_helpers
    )


def _from_names(
    design: KernelDesign, code: Code, part: PartProfile, matrix: OutputMatrix | None, sm_count: int | None
) -> KernelDesign:
    """Take a tile from the kernel's template arguments, if the grid agrees with it."""
    sizes, output, step, sums = design_names.template_sizes(code, part.main.kernel_full), None, None, None
    is_persistent = False
    if matrix and design.role is KernelRole.PRODUCT and sizes.get("rows") and sizes.get("cols"):
        size = TileSize(sizes["rows"], sizes["cols"])
        tiles = _tiles_in(matrix, size)
        is_persistent = design.blocks == sm_count and tiles > (sm_count or 0)
        if tiles == design.blocks or is_persistent:
            output = OutputTile(size)
            step = InnerStep(sizes["depth"], None, sizes.get("stages", 1)) if "depth" in sizes else None
            own = TileSize(sizes.get("thread_rows", 0), sizes.get("thread_cols", 0))
            sums = RegisterSums(own) if own.area * (design.threads or 0) == size.area else None
    elif design.role is KernelRole.ATTENTION and "keys" in sizes:
        step = InnerStep(sizes["keys"])
    return replace(design, output=output, step=step, sums=sums, is_persistent=is_persistent)


def _untraced(design: KernelDesign, code: Code, part: PartProfile, precision: str) -> KernelDesign:
    kernel, counters = design.kernel, part.counters
    copy = design_names.written_copy(code, kernel, ASYNC_COPY)
    return replace(
        design,
        fragment=design_names.written_fragment(code, kernel, precision) if part.tensor else None,
        async_copy=None if counters and counters.async_copies == 0 else copy,
        uses_tma=bool(design_names.written_copy(code, kernel, TMA_COPY)),
        combining=design_names.written_combining(code, kernel),
    )


def _bias_kernel(call: SizedCall, helpers: list[str]) -> str:
    for launch in (launch for launch in call.launches if launch.kernel.name in helpers):
        if (trace := call.trace(launch)) and any(a.pointer.buffer.name == "bias" for a in trace.accesses):
            return launch.kernel.name
    return ""


def _unless_spilled(design: KernelDesign, counters: Counters | None) -> KernelDesign:
    """An array of sums may have ended up in local memory."""
    spills = counters and counters.of_lines("local_instructions") > SPILLING * counters.of_lines(
        "instructions"
    )
    return replace(design, sums=None) if spills else design


def design_of(results: Results, part: PartProfile) -> KernelDesign | None:
    """Return the design of a part's main kernel. For a part of generation, pass the whole run's results."""
    kernel, blocks, threads = part.main.kernel, part.main.blocks, part.main.threads
    if not (blocks and threads) or part.variant not in results.sources:
        return None
    call = call_of(results, part)
    code = call.code if call else code_for(results.sources[part.variant].code)
    matrix = call.output_of(part.name) if call else None
    counters = part.counters if part.counters and part.counters.kernel == kernel else None
    launches = part.main_launches / part.calls if part.calls else 0
    precision = part.arithmetic.value if part.arithmetic not in (None, Arithmetic.TENSOR) else ""
    others = (name for name in part.by_kernel if name != kernel and not name.startswith(NOT_KERNELS))
    helpers = [name for name in others if code.definition(name)]
    design = replace(
        _written(code, kernel),
        role=_role_of(part.name),
        threads=round(threads),
        blocks=round(blocks),
        per_head=bool(matrix and 1 < matrix.heads == round(launches)),
        shared_bytes=None if not counters or counters.shared_bytes is None else round(counters.shared_bytes),
        rows_per_block=matrix.rows / (blocks * launches) if matrix and launches else None,
        fused=replaced_by(part.name) if "+" in part.name else (),
        helpers=helpers,
        bias_kernel=_bias_kernel(call, helpers) if call and part.name in MATMULS and helpers else "",
    )
    if "cutlass::gemm::" in part.main.kernel_full:  # the CUTLASS kernels within cuBLAS have other names
        design = replace(design, library=LibraryCall("CUTLASS", "", None, precision))
        return _from_names(design, code, part, matrix, None)
    if part.in_library:
        return replace(design, library=_library_call(code, part, precision))
    launch = measured_launch(call, part) if call else None
    if call and launch and (traced := _traced(design, call, launch, part.name)):
        found, measured = traced.shared_bytes, design.shared_bytes
        if found is None or measured is None or abs(found - measured) <= STATIC_SLACK:
            shared_bytes = found if measured is None else measured
            return _unless_spilled(
                replace(traced, grid=_sides(launch.grid), shared_bytes=shared_bytes), counters
            )
    design = _from_names(_untraced(design, code, part, precision), code, part, matrix, results.sm_count)
    return _unless_spilled(design, counters)

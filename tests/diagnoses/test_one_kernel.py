"""What names a kernel or a line rests on that kernel's or that line's own counts."""

from dataclasses import replace

import pytest
from analysis.made_up_runs import ASSIGNMENT, LARGE, MODEL, Kernel, Variant, made_up

from gpt2_prof.analysis.attribution import Profiled, Profiler, Traced
from gpt2_prof.analysis.counters import Counters
from gpt2_prof.analysis.factors import arithmetic_excess
from gpt2_prof.analysis.kernels import KnownKernels
from gpt2_prof.analysis.source import TeamSource
from gpt2_prof.analysis.timeline import HostWork
from gpt2_prof.core import metrics
from gpt2_prof.core.places import Place
from gpt2_prof.diagnoses.cases import PartCase, PassCase
from gpt2_prof.diagnoses.correctness.warnings import RuleWarning, VerifierWarning
from gpt2_prof.diagnoses.correctness.wrong_result import ODD_ROWS, SKIPS_PARTIAL_TILES, WrongResult
from gpt2_prof.diagnoses.problem import VariantCase
from gpt2_prof.diagnoses.speed.host_calls import HostCalls
from gpt2_prof.diagnoses.speed.tile_filling import TileFilling
from gpt2_prof.diagnoses.speed.uncoalesced import Uncoalesced
from gpt2_prof.diagnoses.time_lost import after_repairs_ms, diagnose, faults_in
from gpt2_prof.exports.hazards import Hazard
from gpt2_prof.exports.ncu_source import LineCounters
from gpt2_prof.ops.op import Group
from gpt2_prof.runs.checks import Check, Symptom
from gpt2_prof.runs.rule_results import RuleResult
from gpt2_prof.source.patterns import Statement
from gpt2_prof.workloads.forward import PASS

FILE = "kernels/ops.cuh"
SOURCE = """__device__ void multiply(float* tile, float* sum) {
    *sum += tile[0] * tile[1];
    __syncthreads();
}
__global__ void tiled(float* out, const float* x, int n) {
    __shared__ float tile[4096];
    for (int step = 0; step < n; step++) {
        for (int row = 0; row < 64; row++)
            for (int i = threadIdx.x; i < n; i += blockDim.x) tile[row * n + i] = x[row * n + i];
        __syncthreads();
        multiply(tile, out);
    }
}
__global__ void strips(float* out, int rows) {
    int first = blockIdx.x * 8;
    if (first + 8 <= rows)
        ((float4*)out)[first] = make_float4(0, 0, 0, 0);
}
void matmul_forward(float* out, const float* bias, int rows) {
    strips<<<(rows + 7) / 8, 32>>>(out, rows);
    if (bias) cudaDeviceSynchronize();
}
void attention_forward(float* out, float* qkvr, float* att, int heads) {
    tiled<<<9, 128>>>(out, qkvr, 64);
    cudaDeviceSynchronize();
    for (int head = 0; head < heads; head++) {
        matmul_forward(out, 0, 35);
        cudaDeviceSynchronize();
    }
}
"""


def run(source=SOURCE, **kernels):
    results = made_up({"baseline": Variant(kernels)}, [LARGE])
    record = results.manifest.record("baseline")
    record.files[FILE] = "digest"
    return replace(results, sources={"baseline": TeamSource(record, {"digest": source})})


def case_of(results):
    return VariantCase(results, results.manifest.record("baseline"))


def with_op(op, site, kernels, lines=()):
    """Return a run whose one op launches these kernels, each for so many ms, and that op's part."""
    results, launches, profiled = run(), [], []
    for kernel, ms in kernels:
        launches.append(Traced(kernel.name, site, 0, 0, round(ms * 1e6), op, 0, "kernel", blocks=4000))
        values = kernel.counters("fc", LARGE) | {"gpu__time_duration.sum": ms * 1e6}
        profiled.append(Profiled(op, site, kernel.name, Counters(kernel.name, values, lines)))
    profiler = Profiler("baseline", LARGE, MODEL, results.ceilings, KnownKernels({}), True, PASS.part_work)
    profile = profiler.from_trace(launches, [], profiled)
    return replace(results, profiles={("baseline", LARGE): profile}), profile.parts[site]


@pytest.mark.parametrize(
    ("op", "site", "beside"), [("attention", "attention", "permute"), ("matmul", "fc", "add_bias")]
)
def test_scattered_loads_are_blamed_on_the_kernel_that_makes_them(op, site, beside):
    results, part = with_op(op, site, [(Kernel("product"), 6), (Kernel(beside, sectors=32, l1=95), 2)])
    assert Uncoalesced not in map(type, diagnose(part, results))
    assert [(own.kernel_ms, own.counters.sectors_per_request()) for own in part.kernels] == [(6, 4), (2, 32)]
    (fault,) = (f for f in faults_in(results.profiles["baseline", LARGE], results) if type(f) is Uncoalesced)
    assert f"`{beside}`" in fault.headline and "Stage" not in fault.repair
    assert 6 < after_repairs_ms(part, results) == pytest.approx(8 - fault.part_ms)


@pytest.mark.parametrize(("loads", "found"), [(6400, True), (200, False)])
def test_a_long_filling_is_charged_with_the_wait_that_is_filed_under_the_next_line(loads, found):
    counts = {
        8: {"instructions": 200, "samples": 10},
        9: {"instructions": 400, "samples": 30, "load_requests": loads, "shared_stores": loads},
        10: {"instructions": 10, "barriers": 100},
        2: {"instructions": 380, "samples": 50, "barrier_samples": 25, "flops": 9},
        7: {"instructions": 10, "samples": 10, "barrier_samples": 10},  # for the other barrier
    }
    lines = [LineCounters(file=FILE, line=line, **own) for line, own in counts.items()]
    results, part = with_op("attention", "attention", [(Kernel("tiled"), 6)], lines)
    filling = TileFilling.first_in(PartCase.of(results, part))
    assert bool(filling) == found
    assert not found or filling.evidence == (
        "lines 8 to 9 are 60% of its instructions and, with the wait at the next barrier, 65% of warp time"
    )


@pytest.mark.parametrize(("in_attention", "line"), [(600, 28), (12, 21)])
def test_the_line_that_makes_most_calls_leads(in_attention, line):
    results, counts = run(), {"qkv": 48, "attention": in_attention}
    work = HostWork("cudaDeviceSynchronize", sum(counts.values()), list(counts), 1, None, counts)
    calls = HostCalls(PassCase(results, results.profiles["baseline", LARGE]), 0.1, work)
    assert calls.place == Place(FILE, line)
    assert "(ops.cuh:1 and 2 more lines)" in calls.with_evidence(" (ops.cuh:1)")


def check(op, shape, passed=False, **fields):
    return Check(**{"op": op, "site": op, "shape": shape, "alignment": 16, "passed": passed} | fields)


@pytest.mark.parametrize(("test", "skips"), [("first + 8 <= rows", True), ("first < rows", False)])
def test_a_test_that_skips_partial_tiles_replaces_the_general_lead(test, skips):
    checks = [check("matmul", "4x64", True), check("matmul", "1x35", cause="a general lead")]
    results = replace(run(SOURCE.replace("first + 8 <= rows", test)), checks={"baseline": checks})
    (wrong,) = WrongResult.detect(case_of(results), ASSIGNMENT)
    assert (wrong.suspect is SKIPS_PARTIAL_TILES and wrong.place.line == 16) == skips
    assert ("general lead" in wrong.checker_output) != skips


@pytest.mark.parametrize(("alignment", "by_rows"), [(16, True), (4, False)])
def test_a_misaligned_access_in_aligned_buffers_is_put_down_to_the_rows(alignment, by_rows):
    crash = check(
        "attention", "1x35", symptom=Symptom.CRASH, alignment=alignment, problem="misaligned address"
    )
    hazards = {"baseline": [Hazard("memcheck", "strips", "Invalid write", FILE, 17)]}
    results = replace(run(), checks={"baseline": [crash]}, hazards=hazards)
    (wrong,) = WrongResult.detect(case_of(results), ASSIGNMENT)
    assert (wrong.suspect is ODD_ROWS) == by_rows


def test_counters_settle_a_rule_that_the_build_left_open():
    rules = {"baseline": [RuleResult.of("tiling", "warning", "can't tell")]}
    untiled, tiled = (
        next(RuleWarning.detect(case_of(replace(run(pv=Kernel(wavefronts=n)), rules=rules)), ASSIGNMENT))
        for n in (0, 1)
    )
    assert "no use of shared memory in attention's PV" in untiled.headline and "can't tell" in tiled.headline


def test_a_warning_on_a_hard_input_says_where_that_was_not_tried():
    hard = check("layernorm", "4x64", True, site="a large mean", warning="it is wrong")
    results = replace(run(), checks={"baseline": [hard], "other": [check("layernorm", "4x64")]})
    (warning,) = VerifierWarning.detect(case_of(results), ASSIGNMENT)
    assert "not tried in other" in warning.advice


def test_permutes_are_no_part_of_the_products_time_above_the_floor():
    profile = run(layout=Kernel(over_floor=500)).profiles["baseline", LARGE]
    products = sum(part.above_floor_ms for part in profile.among(["qk", "pv"]))
    assert profile.above_floor_ms(Group.ATTENTION_PRODUCTS) == products


@pytest.mark.parametrize(("folder", "advised"), [("kernels", True), ("plain", False)])
def test_no_file_is_called_needless_for_equalling_a_baseline_outside_kernels(folder, advised):
    results = replace(run(), rules={"baseline": [RuleResult.of("identical-files", "warning", "the same")]})
    results.manifest.record("baseline").origins[FILE] = f"{folder}/ops.cuh"
    assert bool(list(RuleWarning.detect(case_of(results), ASSIGNMENT))) == advised


def test_a_ratio_of_several_launches_is_pooled_over_its_own_denominator():
    stall = "smsp__average_warps_issue_stalled_long_scoreboard_per_issue_active.ratio"
    names = stall, metrics.LANES, metrics.L2_HITS, metrics.OCCUPANCY
    sizes = metrics.DURATION, metrics.INSTRUCTIONS, "lts__t_bytes.sum", "sm__cycles_active.avg"
    launches = [
        Counters("k", dict.fromkeys(names, value) | dict(zip(sizes, own, strict=True)))
        for value, own in ((0, (5, 9, 1, 3)), (20, (5, 1, 3, 1)))
    ]
    assert [Counters.merged(launches).values[name] for name in names] == [2, 2, 15, 5]


@pytest.mark.parametrize(("a_head", "whole"), [(1, True), (4, False)])
def test_a_library_computes_the_masked_half_unless_a_head_is_cut_into_bands(a_head, whole):
    names = [*["ampere_sgemm_tn"] * (LARGE.B * MODEL.heads * a_head), "softmax", "ampere_sgemm_nn"]
    launches = [Traced(name, "attention", 0, 0, 1000, "attention", 0, "kernel") for name in names]
    profiler = Profiler("baseline", LARGE, MODEL, None, KnownKernels({}), True, PASS.part_work)
    parts = profiler.from_trace(launches, [], []).parts
    assert arithmetic_excess(parts["qk"]) == (pytest.approx(2, rel=0.01) if whole else None)


ROWS = """__global__ void rows(float* out, const float* inp, int C) {
    for (int c = 0; c < 4; c++)
        out[threadIdx.x] += inp[INDEX];
}
void layernorm_forward(float* out, float* mean, float* rstd, float* inp, float* weight, float* bias,
                       int B, int T, int C) {
    rows<<<4000, 64>>>(out, inp, C);
}
"""


def traced(source, op, kernel, lines):
    """Return the case of an op whose source launches this kernel, in 4000 blocks of 64 threads."""
    results, part = with_op(op, op, [(kernel, 6)], lines)
    record = results.manifest.record("baseline")
    record.files["gpt2.cuh"] = "model"
    texts = {"digest": source, "model": f'#include "{FILE}"'}
    results = replace(results, sources={"baseline": TeamSource(record, texts)})
    return PartCase.of(results, replace(part, main=part.main._replace(threads=64)))


@pytest.mark.parametrize(("index", "stride"), [("threadIdx.x * C + c", 3072), ("threadIdx.x + c", None)])
def test_a_stride_is_given_only_if_the_source_shows_it(index, stride):
    line = LineCounters(file=FILE, line=3, load_requests=10, load_sectors=320, ideal_load_sectors=40)
    case = traced(ROWS.replace("INDEX", index), "layernorm", Kernel("rows", sectors=32), [line])
    fault = Uncoalesced.first_in(case)
    assert fault.stride == stride and ("3,072 bytes apart" in fault.evidence) == bool(stride)


@pytest.mark.parametrize(("width", "few"), [(32, True), (64, False)])
def test_a_filling_says_how_few_threads_take_part(width, few):
    source = SOURCE.replace("tiled<<<9, 128>>>(out, qkvr, 64)", f"tiled<<<4000, 64>>>(out, qkvr, {width})")
    source = source.replace(
        "float* att, int heads)", "float* att, float* inp, int B, int T, int C, int heads)"
    )
    case = traced(source, "attention", Kernel("tiled"), [])
    filling = TileFilling(case, 0.5, [Statement(Place(FILE, 8), 9)], 0.5, 0.3, 0.3)
    assert filling.evidence.startswith("only 32 of a block's 64 threads copy") == few


@pytest.mark.parametrize(("more", "lacks_reuse"), [(10, True), (1.5, False)])
def test_fragments_that_are_loaded_too_often_are_a_lack_of_reuse(more, lacks_reuse):
    line = LineCounters(file=FILE, line=9, load_requests=10, load_sectors=80, ideal_load_sectors=40)
    results, part = with_op("matmul", "fc", [(Kernel("tiled", sectors=8), 6)], [line])
    record, requests = results.manifest.record("baseline"), part.counters.requests() / more
    source = TeamSource(record, {"digest": SOURCE.replace("x[row * n + i]", "load_matrix_sync(a, x, n)")})
    counts = {metrics.GLOBAL_LOADS: requests, metrics.LOAD_SECTORS: 4 * requests}
    peer = replace(part, variant="tuned", counters=Counters("other", counts))
    other = replace(results.profiles["baseline", LARGE], variant="tuned", parts={"fc": peer})
    profiles = results.profiles | {("tuned", LARGE): other}
    fault = Uncoalesced.first_in(
        PartCase.of(replace(results, sources={"baseline": source}, profiles=profiles), part)
    )
    assert (fault.name == "a lack of reuse") == ("tuned's loads" in fault.evidence) == lacks_reuse

"""Each proposal in words: what to do, and the argument that this run gives for it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from gpt2_prof.analysis.changes import Combination
from gpt2_prof.analysis.diagnosis import NEAR_FLOOR
from gpt2_prof.analysis.flaws import plain_costs
from gpt2_prof.analysis.proposals import Basis, Bound, Idea, Proposal
from gpt2_prof.analysis.prototypes import GROUP_SIZE, Prototypes
from gpt2_prof.analysis.timeline import Timeline
from gpt2_prof.core import PEER_MODES, Peer
from gpt2_prof.core.precision import LOGITS_RMSE
from gpt2_prof.core.units import duration, flop_rate, number, percent, scientific, size, times
from gpt2_prof.core.words import at, counted, listed, named, pretty_shape, sentences
from gpt2_prof.ops import MATMULS
from gpt2_prof.report.diagnoses import cause_of

CUBLAS_PEERS = {
    Peer.CUBLAS_FP16: "cuBLAS in FP16",
    Peer.CUBLAS_TF32: "the equivalent cuBLAS calls in TF32",
    Peer.CUBLAS_FP32: "cuBLAS in FP32",
}


@dataclass(frozen=True)
class Plan:
    label: str  # for a chart
    title: str
    how: str
    risk: str
    check: str
    prototype: str | None = None  # its op in `gpt2prof bench`


PLANS = {
    Idea.LAST_TOKEN_LOGITS: Plan(
        "last-token logits",
        "Compute logits for the last token only",
        how="Let the final matmul read only the last row of each sequence, through a row stride of T·C or a "
        "list of row indices, so that no copy is needed.",
        risk="Scoring a text needs every position's logits, and so do tests that compare them all; keep "
        "the full path behind a flag.",
        check="Those rows must match the same rows of the full output.",
        prototype="matmul-gather",
    ),
    Idea.BF16: Plan(
        "16-bit operands",
        "Run the products in 16 bits: BF16 or FP16",
        how="Convert the weights once, at load. Have each kernel that feeds a product write 16-bit values, "
        "multiply those on tensor cores into FP32 sums, and keep the residual stream in FP32.",
        risk="FP16 has TF32's 10 fraction bits, but overflows past 65,504. BF16 can't overflow there, but "
        "has 7 bits, so its rounding errors are about eight times larger.",
        check="Convert one matmul at a time and watch the logits' RMSE; in ncu, its DRAM reads should halve.",
    ),
    Idea.CUDA_GRAPHS: Plan(
        "CUDA graph",
        "Replay the pass as a CUDA graph",
        how="Move all launches from the default stream to a new one, record a pass with "
        "`cudaStreamBeginCapture`, and replay it with one `cudaGraphLaunch`. Keep a graph for each shape, "
        "and copy the tokens in before the replay.",
        risk="A graph freezes pointers and sizes. Generation changes T at every step, so T must be padded to "
        "a few sizes.",
        check="The logits must not change by a single bit. The pass should shorten by the gaps.",
    ),
    Idea.FUSE_GELU: Plan(
        "GELU in the matmul",
        "Fuse GELU into the fc matmul",
        how="Apply GELU to each sum, after its bias, while it is still in a register, and then store it.",
        risk="The tanh lengthens the end of each tile, when no product is under way, and it needs "
        "registers; a kernel with one block on an SM may give back part of the gain.",
        check="Compare with the unfused pair, and see in nsys that the fc matmul grew by less than GELU "
        "took.",
    ),
    Idea.FUSE_RESIDUAL: Plan(
        "residual in layernorm",
        "Fuse each residual add into the next layernorm",
        how="Let the threads that own a row add the two inputs into registers, store that sum for the next "
        "residual, reduce it to its mean and variance, and store the normalised row.",
        risk="The two ops are separate calls today, so `gpt2.cuh` must change along with the kernels.",
        check="Both outputs must match the unfused pair's, with two launches fewer in each layer.",
    ),
    Idea.INT4_WEIGHTS: Plan(
        "int4 weights",
        "Store the weights in four bits",
        how="Quantize each row offline, with one scale for each group of inputs. Unpack to FP16 in "
        "registers, multiply with FP16 activations on tensor cores, and accumulate in FP32.",
        risk="This changes the model, so it can't meet the course's limits on the logits; and it pays only "
        "while there are few tokens.",
        check="Test the kernel against the dequantized weights, and the model by its next-token agreement "
        "with FP32.",
        prototype="matmul-int4",
    ),
    Idea.SHARED_OUTPUT: Plan(
        "no head permutes",
        "Project straight from the heads",
        how="Read Q, K and V in place through strides. Then write the projection as a sum of one product "
        "for each head, all adding into the same output tile in a fixed order.",
        risk="Attention and the projection are separate calls today, so `gpt2.cuh` must change too.",
        check="The result must match the permuted path, and repeat bit for bit.",
        prototype="matmul-shared-output",
    ),
    Idea.CUTLASS: Plan(
        "CUTLASS matmuls",
        "Build the matmuls from CUTLASS",
        how="Instantiate CUTLASS's TF32 GEMM with a multi-stage pipeline and the bias in the epilogue, "
        "once for few rows and once for many.",
        risk="Its fast kernels need 16-byte alignment, which the course's activations don't always have.",
        check="Verify at a ragged shape such as 1×35, then compare each matmul's TFLOP/s with cuBLAS's.",
    ),
    Idea.SEVERAL_GPUS: Plan(
        "two GPUs",
        "Split the batch over two GPUs",
        how="Copy the weights to each GPU once, and let one host thread for each run half of the sequences.",
        risk="It doubles the hardware, and half a batch fills each GPU less well.",
        check="The joined logits must match one GPU's, and nsys must show the two passes overlap.",
    ),
}


# What differs where cuBLAS does the multiplying, since a team can't edit its kernels.
WITH_CUBLAS = {
    Idea.LAST_TOKEN_LOGITS: replace(
        PLANS[Idea.LAST_TOKEN_LOGITS],
        how="Give cuBLAS the last row of the first sequence as the input, with a leading dimension of T·C "
        "and B columns. It then reads each sequence's last row in place.",
        prototype=None,
    ),
    Idea.BF16: replace(
        PLANS[Idea.BF16],
        how="Convert the weights once, at load. Have each kernel that feeds a product write 16-bit values, "
        "pass those to `cublasGemmEx` with `CUBLAS_COMPUTE_32F`, and keep the residual stream in FP32.",
    ),
    Idea.CUDA_GRAPHS: replace(
        PLANS[Idea.CUDA_GRAPHS],
        how=f"Give cuBLAS a stream with `cublasSetStream`. {PLANS[Idea.CUDA_GRAPHS].how}",
    ),
    Idea.FUSE_GELU: replace(
        PLANS[Idea.FUSE_GELU],
        how="Call `cublasLtMatmul` for the fc matmul, with `CUBLASLT_EPILOGUE_GELU_BIAS`.",
        risk="cuBLASLt may pick a slower kernel for that epilogue, above all for misaligned activations.",
    ),
    Idea.INT4_WEIGHTS: replace(
        PLANS[Idea.INT4_WEIGHTS],
        how=f"cuBLAS can't do this, so it needs a new kernel. {PLANS[Idea.INT4_WEIGHTS].how}",
    ),
    Idea.SHARED_OUTPUT: replace(
        PLANS[Idea.SHARED_OUTPUT],
        how="Call the batched products once for each sequence, with a leading dimension of 3·C and a stride "
        "of one head. They then read Q, K and V in place, and PV can write straight into the output.",
        risk="That makes B times as many calls, each with less work.",
        prototype=None,
    ),
}


def plan_for(proposal: Proposal) -> Plan:
    names = {Idea.SHARED_OUTPUT: ("qk", "pv"), Idea.FUSE_GELU: ("fc",), Idea.LAST_TOKEN_LOGITS: ("logits",)}
    parts = proposal.best.basis.parts(*names.get(proposal.idea, MATMULS))
    plans = PLANS | WITH_CUBLAS if any(part.in_library for part in parts) else PLANS
    return plans[proposal.idea]


def repairs(bound: Bound) -> str | None:
    if bound.left_ms >= 0.97 * bound.cost_ms:
        return None
    costs = sorted(
        (c for part in bound.parts for c in plain_costs(part, bound.basis.results)), key=lambda c: -c[1]
    )
    flaws = listed(dict.fromkeys(cause_of(cause) for cause, ms in costs if ms >= 0.1 * costs[0][1]))
    left = f"{duration(bound.left_ms)} of the {duration(bound.cost_ms)}"
    return f"Repairing {flaws} would leave an estimated {left}, and the bound grows if it leaves more."


class Argument(NamedTuple):
    why: str
    bound: str  # how the saving was worked out
    risk: str | None = None  # what this run adds to the plan's


def combination_name(best: Combination) -> str:
    loans = [
        f"{named(variant)}'s {listed(g for g, donor in best.borrowed.items() if donor.variant == variant)}"
        for variant in dict.fromkeys(donor.variant for donor in best.borrowed.values())
    ]
    return named(best.host.variant) + (f" with {listed(loans)}" if loans else "")


def _cost(basis: Basis, ms: float) -> str:
    share = basis.best.profile.within_pass(ms) / basis.ms
    whole = "the combined pass" if basis.best.borrowed else "the pass"
    return f"{duration(ms)}{at(basis.shape)}, {percent(share)} of {whole}"


def _sixteen_bits(b: Bound) -> Argument:
    costliest = max(b.parts, key=lambda part: part.ms)
    reach, risk = costliest.of_floor or 0, None
    if costliest.tensor and (rmse := b.basis.results.logits_rmse(costliest.variant)):
        over, whose = 8 * rmse > LOGITS_RMSE, "its" if b.basis.results.manifest.merge else "this"
        risk = (
            f"Eight times {named(costliest.variant)}'s RMSE on {whose} run's logits is "
            f"{scientific(8 * rmse)}, {'over' if over else 'within'} the course's limit of "
            f"{LOGITS_RMSE}{', so try FP16 first' * over}."
        )
    rules = b.basis.results.rules
    if broke := [v for v in rules if any(r.rule == "precision" and r.level == "failure" for r in rules[v])]:
        risk = sentences(risk, f"Either needs a variant of its own, as {listed(broke)} may not use 16 bits.")
    which = " on tensor cores" * all(part.tensor for part in b.parts)
    which += ", with their helper kernels," * any(part.own_helpers for part in b.parts)
    why = sentences(
        f"The products{which} take {_cost(b.basis, b.cost_ms)}.",
        costliest.tensor
        and NEAR_FLOOR <= reach <= 1
        and f"The costliest already runs at {percent(reach)} of its floor's speed, so tuning has little left "
        "to give.",
    )
    bound = "Sixteen bits at best double TF32's rate and halve the bytes, which would halve that time."
    return Argument(why, bound, risk)


def _cuda_graph(b: Bound, timeline: Timeline) -> Argument:
    host, calls = b.basis.best.host, listed(f"`{work.call}`" for work in timeline.host_work[:3])
    why = (
        f"Between {named(host.variant)}'s {len(timeline.launches):,} launches the GPU is idle for "
        f"{_cost(b.basis, b.ms)}{calls and f', without the gaps around {calls}'}."
    )
    if peer := b.basis.results.fastest_peer(host.shape, like=host) if host.arithmetic else None:
        eager, graph = (b.basis.results.peers.get(peer._replace(mode=mode)) for mode in PEER_MODES)
        alike = {*host.arithmetic} == {peer.peer.precision.upper()}
        if alike and eager and graph and (gain := eager.ms / graph.ms) > 1.2:
            why += (
                f" PyTorch, which launches from Python, gains {times(gain)} from a graph at this shape and "
                "precision."
            )
    bound = "At best every gap closes."
    if b.basis.best.borrowed:
        bound += (
            f" They were measured in {named(host.variant)} alone; beside faster kernels the host has less "
            "time to queue launches, so they may be longer."
        )
    return Argument(
        why, bound, calls and f"This pass calls {calls} inside its ops, which would stop the capture."
    )


def argue(proposal: Proposal) -> Argument:
    b, basis = proposal.best, proposal.best.basis
    cost, shape, ceilings = partial(_cost, basis), basis.shape, basis.results.ceilings
    weights, reading = size(basis.weight_bytes(b.parts)), duration(basis.reading_ms(b.parts) or 0)
    match proposal.idea:
        case Idea.LAST_TOKEN_LOGITS if shape:
            return Argument(
                f"The logits matmul takes {cost(b.cost_ms)}. It scores the vocabulary at all "
                f"{shape.tokens:,} positions, and generating text reads only the last of each sequence: "
                f"{counted(shape.B, 'row')}.",
                f"The {weights} of weights must still be read, which takes {reading} at DRAM's ceiling.",
            )
        case Idea.BF16:
            return _sixteen_bits(b)
        case Idea.CUDA_GRAPHS if basis.best.host.timeline:
            return _cuda_graph(b, basis.best.host.timeline)
        case Idea.FUSE_GELU:
            why = f"GELU takes {cost(b.cost_ms)}."
            if work := b.parts[0].work:
                why += (
                    f" It rereads and rewrites the {size(work.bytes / 2)} that the fc matmul has just stored."
                )
            return Argument(
                why, "At best the whole kernel disappears, and its arithmetic hides behind the matmul's."
            )
        case Idea.FUSE_RESIDUAL:
            norms = basis.best.profile.ms_of(["layernorm"])
            return Argument(
                f"The residual adds take {cost(b.cost_ms)}, and the layernorms {duration(norms)}. "
                "Each add is followed by a layernorm that reads back what it wrote.",
                "At best the add's own time disappears; the pair's traffic falls only from five tensors to "
                "four.",
            )
        case Idea.INT4_WEIGHTS:
            return Argument(
                f"The layers read {weights} of weights, however few the tokens. At DRAM's "
                f"ceiling that takes {reading} of their matmuls' {duration(b.cost_ms)}{at(shape)}.",
                "Four bits in place of 32 remove seven eighths of that traffic; faster 16-bit arithmetic is "
                "not counted.",
            )
        case Idea.SHARED_OUTPUT:
            return Argument(
                f"Permuting the heads apart and back computes nothing, and takes {cost(b.cost_ms)}.",
                "At best all of those copies disappear.",
            )
        case Idea.CUTLASS if ceilings and ceilings.tf32:
            rate = sum((part.flops_per_s or 0) * part.kernel_ms for part in b.parts) / b.cost_ms
            return Argument(
                f"The matmuls take {cost(b.cost_ms)}, at {flop_rate(rate)} of a possible "
                f"{flop_rate(ceilings.tf32)} in TF32.",
                f"No kernel can go below their TF32 floor of {duration(b.left_ms - b.profiled_ms)}.",
            )
        case Idea.SEVERAL_GPUS if shape:
            return Argument(
                f"The {shape.B} sequences{at(b.basis.shape)} never exchange data.",
                f"With two GPUs the busier one keeps {(shape.B + 1) // 2} of them.",
            )
    raise NotImplementedError(proposal.idea)


def prototype_speed(idea: Idea, prototypes: Prototypes) -> str | None:
    row = prototypes.least_favourable(PLANS[idea].prototype)
    if not (row and row.ms and row.peer_ms and row.peer):
        return None
    groups = f" in groups of {GROUP_SIZE}" if row.group_size else ""
    return (
        f"On this GPU model, gpt2prof's verified prototype (`{row.op}`) takes {duration(row.ms)} for a "
        f"{pretty_shape(row.shape)} product{groups}, {times(row.peer_ms / row.ms)} the speed of "
        f"{CUBLAS_PEERS.get(row.peer, row.peer)}."
    )


def prototype_accuracy(idea: Idea, prototypes: Prototypes) -> str | None:
    study = prototypes.int4 if idea is Idea.INT4_WEIGHTS else None
    group = next((g for g in study.groups if g.group_size == str(GROUP_SIZE)), None) if study else None
    if not (study and group):
        return None
    return (
        f"On GPT-2's real weights, rounded to nearest in groups of {GROUP_SIZE}, gpt2prof's study "
        f"finds {percent(group.top1_agreement)} of {study.predictions:,} top predictions unchanged, "
        f"and perplexity {number(group.perplexity)} instead of {number(study.fp32_perplexity)}."
    )

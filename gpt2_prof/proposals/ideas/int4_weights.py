"""Storing the layers' weights in four bits."""

from gpt2_prof.core.units import duration, size
from gpt2_prof.ops import MATMULS
from gpt2_prof.proposals.bounds import Basis, Bound
from gpt2_prof.proposals.idea import Idea, Plan


def bound(basis: Basis) -> Bound:
    """The logits' weights stay as they are, since they are also the embeddings."""
    matmuls = [part for part in basis.parts(*MATMULS) if part.name != "logits"]
    return Bound(basis, min(basis.after_repairs_ms(matmuls), basis.reading_ms(matmuls)) * 7 / 8, matmuls)


def plan(best: Bound) -> Plan:
    basis = best.basis
    return Plan(
        why=f"However few the tokens, the layers read {size(basis.weight_bytes(best.parts))} of weights, "
        f"which takes {duration(basis.reading_ms(best.parts))} at DRAM's ceiling.",
        steps="Each row would be quantized at load, with one scale for 128 inputs. A new kernel behind "
        f"{basis.function('fc')} would unpack them to FP16 in registers, and sum on tensor cores in FP32.",
        bound="With an eighth of that traffic",
        check="The kernel must match the dequantized weights, and the model would be judged by perplexity.",
        risk="it changes the model, so it fails the course's test of the logits, and pays only with few "
        "tokens",
        prototype="matmul-int4",
    )


IDEA = Idea("int4-weights", "int4 weights", "Weights in four bits", bound, plan, changes_model=True)

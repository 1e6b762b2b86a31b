"""One forward pass over whole sequences, which leaves the logits of every position."""

from functools import partial

from gpt2_prof.core import FLOAT, ModelConfig, Shape, Work
from gpt2_prof.core.library import Action, ModelLibrary, Tokens
from gpt2_prof.ops import PARTS, attention
from gpt2_prof.workloads.workload import Phase, Workload

FORWARD = "forward"
COURSE_SHAPE = Shape(4, 64)
RAGGED_SHAPE = Shape(1, 35)  # it fills no tile


def drive(library: ModelLibrary, tokens: Tokens, shape: Shape) -> Action:
    return Action(partial(library.call, "gpt2prof_forward", tokens, shape.B, shape.T))


def work(shape: Shape, model: ModelConfig) -> Work:
    """Return a pass's work. Its bytes are those of the weight matrices and the logits."""
    sizes = {site: n * k for site, (n, k) in model.matmuls.items()}
    weights = sizes.pop("logits") + model.layers * sum(sizes.values())
    flops = 2 * shape.tokens * weights + model.layers * attention.work(shape, model).flops
    return Work(flops, FLOAT * (weights + shape.tokens * model.padded_vocab))


def part_work(part: str, shape: Shape, model: ModelConfig) -> Work | None:
    return PARTS[part].work(shape, model)


PASS = Phase(
    FORWARD,
    drive,
    reference=lambda model, tokens, _: model.logits(tokens),
    peer=lambda model, tokens, _: Action(lambda: model.logits(tokens)),
    work=work,
    part_work=part_work,
)
WORKLOAD = Workload(
    FORWARD,
    (PASS,),
    unit="passes",
    sanitized_shapes=(RAGGED_SHAPE, Shape(2, 64)),
    entry_points="void gpt2prof_forward(int* g_tokens, int g_b, int g_t) "
    "{ gpt2_forward(&gpt2prof_model, g_tokens, g_b, g_t); }",
)

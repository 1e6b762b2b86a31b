"""The tables of generation, for the terminal and the PDF alike."""

from collections.abc import Callable

from gpt2_prof.analysis.generation import Contender, GenerationResults, Rate
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import Peer, Shape, Timing
from gpt2_prof.core.units import MISSING, number, times
from gpt2_prof.core.words import TextTable, sentences
from gpt2_prof.workloads.generate import COMPETITION, DECODE, PREFILL, Method, has_competition

ESTIMATE = "≈"
ESTIMATED = f"{ESTIMATE} Estimated from sampled steps, since the whole sequence would exceed the time budget."
METHODS = {Method.RECOMPUTE: "recomputes", Method.GLOBALS: "KV cache", Method.OWN_LOOP: "own loop"}
NOT_THE_COURSES = (
    "This is not the course's score. Its program also times its tokenizer, copies the logits to the host and "
    "samples there at temperature 0.7, and recomputes at every step. Here the tokens are fixed, the next one "
    "is chosen on the GPU, the model is warm, and a variant's KV cache is used."
)


def contender_name(who: Contender) -> str:
    return f"PyTorch {who.precision.upper()}" if isinstance(who, Peer) else who


def rate_cell(rate: Rate | None) -> str:
    return f"{ESTIMATE if rate.estimated else ''}{number(rate.tokens_per_s)}" if rate else MISSING


def _ms(timing: Timing | None) -> str:
    return number(timing.ms) if timing else MISSING


def _method(generation: GenerationResults, who: Contender) -> str:
    if isinstance(who, Peer):
        return "static cache"
    method = METHODS[generation.methods[who]]
    return method if all(check.passed for check in generation.checks(who)) else f"{method}, WRONG"


def steps_table(generation: GenerationResults, shape: Shape) -> TextTable:
    """Return each contender's first token and steps at `shape`, which is a sequence or only a prompt."""
    contexts = generation.planned(DECODE, shape.B)
    floor, whole = generation.floor_ms(contexts[-1]), shape in generation.sequences
    rows = []
    for who in (*generation.methods, *generation.peers):
        steps = [generation.timing(who, DECODE, context) for context in contexts]
        over = times(steps[-1].ms / floor) if steps[-1] and floor else MISSING
        cells = [_ms(generation.first_token(who, shape)), *map(_ms, steps), over]
        rate = [rate_cell(generation.rate(who, shape))] if whole else []
        rows.append([contender_name(who), _method(generation, who), *cells, *rate])
    if floor:
        floors = (number(generation.floor_ms(context) or 0) for context in contexts)
        rows.append(["floor", "", "", *floors, "", *([""] if whole else [])])
    lengths = (f"{context.length:,}" for context in contexts)
    return [
        "Variant",
        "Method",
        "First token",
        *lengths,
        "Over floor",
        *(["Tokens/s"] if whole else []),
    ], rows


def detailed_shapes(generation: GenerationResults) -> list[Shape]:
    return generation.sequences or generation.planned(PREFILL)


def competition_table(
    generation: GenerationResults, contenders: list[Contender], write_shape: Callable[[Shape], str] = str
) -> TextTable:
    rows = [
        [write_shape(case), *(rate_cell(generation.rate(who, case)) for who in contenders)]
        for case in COMPETITION
    ]
    rows.append(["geometric mean", *(rate_cell(generation.score(who)) for who in contenders)])
    return ["Case", *map(contender_name, contenders)], rows


def terminal_tables(results: Results) -> list[tuple[str, TextTable]]:
    """Return each table with the line that introduces it."""
    generation, tables = GenerationResults(results), []
    for shape in detailed_shapes(generation) if results.generation else ():
        title = shape if generation.sequences else f"{shape.B}x{shape.T}"
        about = f"Generation at {title}: ms to the first token, and ms for a step by the tokens of context."
        estimates = shape in generation.sequences and generation.any_estimated([shape])
        tables.append((sentences(about, estimates and ESTIMATED), steps_table(generation, shape)))
    if results.generation and has_competition(generation.asked):
        estimates = generation.any_estimated(COMPETITION)
        about = sentences("The competition's cases in tokens/s.", NOT_THE_COURSES, estimates and ESTIMATED)
        tables.append((about, competition_table(generation, [*generation.methods, *generation.peers])))
    return tables

"""Questions on a folder's code as a whole, which its source alone answers."""

from collections.abc import Iterator, Sequence

from gpt2_prof.analysis.source import TeamSource
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.places import Place
from gpt2_prof.core.words import listed, sentences
from gpt2_prof.ops import local_attention
from gpt2_prof.report.demo.question import Question, lines_at, quoted
from gpt2_prof.source.bounds_checks import bounds_checks, grid_rounds_up
from gpt2_prof.source.gemm_calls import GemmCall, GemmOperand
from gpt2_prof.source.kernel_accesses import KernelAccesses
from gpt2_prof.source.lexer import words
from gpt2_prof.source.queries import RESTRICT


def _operand(operand: GemmOperand) -> str:
    return f"`{operand.name}`" + ("ᵀ" if operand.is_transposed else "")


def gemm_question(source: TeamSource, call: GemmCall) -> Question:
    a, b = call.a, call.b
    transposed = quoted(operand.name for operand in (a, b) if operand.is_transposed)
    answer = sentences(
        "cuBLAS reads a matrix by columns, so it sees each of our row-major matrices as its transpose.",
        f"Swapping the operands makes up for that, as (XY)ᵀ = YᵀXᵀ: with `{a.name}` first and `{b.name}` "
        f"second, `{call.result}` gets {_operand(b)} · {_operand(a)} in our layout.",
        f"`CUBLAS_OP_T` gives the transpose of {listed(transposed)} in that product, without moving any data."
        if transposed
        else "That product has no transpose, so both flags are `CUBLAS_OP_N`.",
        call.is_batched and "One call does this for a whole batch of matrices that lie a fixed stride apart.",
    )
    text = f"Why does the `{call.function}` for `{call.result}` have that order and those transposes?"
    return Question(text, answer, lines_at(source, call.places))


def bounds_questions(source: TeamSource, kernels: Sequence[KernelAccesses]) -> Iterator[Question]:
    checks = [(check, kernel) for kernel in kernels for check in bounds_checks(kernel)]
    skips = [(check, kernel) for check, kernel in checks if not check.fills_zero]
    if rounded := [(check, kernel) for check, kernel in skips if grid_rounds_up(kernel.entry)]:
        lasts = (own[-1][0].place for own in grouped(rounded, lambda pair: pair[1]).values())
        yield Question(
            "What are the bounds checks for?",
            "These grids are rounded up to whole blocks, so the last block can reach past the end of the "
            "data. Without the check, it would read or write memory that belongs to something else.",
            lines_at(source, lasts),
        )
    if zeros := [check.place for check, _ in checks if check.fills_zero]:
        yield Question(
            "Why is a zero stored for what lies out of range?",
            "A tile can reach past the edge of the data, where nothing may be loaded. The loops that follow "
            "can then run over the whole tile, as a zero adds nothing to a dot product.",
            lines_at(source, zeros),
        )


def restrict_questions(source: TeamSource, kernels: Sequence[KernelAccesses]) -> Iterator[Question]:
    heads = {own.entry.kernel.place: own.entry.code.text(own.entry.kernel.signature) for own in kernels}
    if places := [place for place, head in heads.items() if set(RESTRICT) & set(words(head))]:
        yield Question(
            "What does `__restrict__` tell the compiler?",
            "That nothing written through another pointer is reached through this one. It may then keep "
            "values in registers, reorder loads and stores, and use the read-only cache. Where it could "
            "already do so, nothing changes; if the pointers do overlap, the result is undefined.",
            lines_at(source, places),
        )


def cache_questions(source: TeamSource) -> Iterator[Question]:
    def own_uses(name: str) -> list[Place]:
        return [place for place in source.code.uses(name) if not source.is_inherited(place)]

    if own_uses("g_kv_cache") and (uses := source.code.buffer_uses("g_kv_cache")):
        yield Question(
            "Why can keys and values be cached, and why not queries?",
            "A token attends only to earlier ones, so its key and value never change when more tokens "
            "follow. Each new token needs all of them, in every layer, but only its own query.",
            lines_at(source, uses),
        )
        if phases := own_uses("g_is_prefill"):
            yield Question(
                "How do prefill and decode differ?",
                "Prefill runs the whole prompt at once, and has to fill the cache. A decode step runs one "
                "new token for each sequence: it has to append that token's key and value, and score its one "
                "query against the cached keys. Without a cache, each step repeats the whole pass.",
                lines_at(source, phases),
            )


def window_questions(source: TeamSource) -> Iterator[Question]:
    place = source.code.definition(local_attention.OP.function)
    if place and not source.is_inherited(place):
        window = local_attention.WINDOW
        yield Question(
            "What must windowed attention compute, and what does that save?",
            f"In the course's test, a query sees its own key and the {window} before it. So the work that is "
            "needed grows with T, not with T². Beyond the window the result is no longer GPT-2's, which is "
            "why it has a test of its own.",
            lines_at(source, [place]),
        )

"""One-line mistakes in the bundled baseline, and what verification must say of each."""

from typing import NamedTuple

from team_workspaces import REPOSITORY


class Mutant(NamedTuple):
    file: str  # in kernels/
    right: str
    wrong: str
    words: tuple[str, ...]  # of the first failure, or the warning


def softmax(right, wrong, *words):
    return Mutant("softmax.cuh", right, wrong, ("attention", *words))


def attention(right, wrong, *words):
    return Mutant("attention.cuh", right, wrong, ("attention", *words))


def of(op, right, wrong, *words):
    return Mutant(f"{op}.cuh", right, wrong, (op, *words))


MAXIMUM = "for (int j = 0; j <= i; j++) largest = fmaxf(largest, scale * x[j]);"
SQUARES = "squares += (x[c] - mean) * (x[c] - mean);"
TANH = "tanhf(sqrt_2_over_pi * (x + 0.044715f * x * x * x))"
EXPONENTIAL = "expf(2 * sqrt_2_over_pi * (x + 0.044715f * x * x * x))"
PV = "for (int j = 0; j <= i; j++) sum += weights[j]"

FAILING = {
    "no_maximum": softmax(MAXIMUM, "largest = 0.0f;", "(large scores)", "does not subtract the row's max"),
    "first_score_as_maximum": softmax(MAXIMUM, "largest = scale * x[0];", "whole row's max"),
    "maximum_of_32": softmax(MAXIMUM, MAXIMUM.replace("j <= i", "j <= i && j < 32"), "whole row's max"),
    "maximum_of_96": softmax(MAXIMUM, MAXIMUM.replace("j <= i", "j <= i && j < 96"), "whole row's max"),
    "maximum_without_diagonal": softmax(
        MAXIMUM, MAXIMUM.replace("j <= i", "j < i || j == 0"), "whole row's max"
    ),
    "unscaled_maximum": softmax(MAXIMUM, MAXIMUM.replace("scale * ", ""), "and their maximum alike"),
    "largest_magnitude": softmax(MAXIMUM, MAXIMUM.replace("scale * x[j]", "fabsf(scale * x[j])"), "signed"),
    "minimum_for_maximum": softmax(
        MAXIMUM, "largest = 0; " + MAXIMUM.replace("fmaxf", "fminf"), "Likely cause"
    ),
    "sum_without_diagonal": softmax("j <= i; j++) sum +=", "j < i; j++) sum +=", "NaN or infinite"),
    "sum_starts_at_epsilon": softmax("float sum = 0.0f;", "float sum = 1e-3f;"),
    "unscaled": attention("1.0f / sqrtf(HS)", "1.0f", "not scaled"),
    "scaled_by_c": attention("1.0f / sqrtf(HS)", "1.0f / sqrtf(C)", "sqrt(NH * HS)"),
    "output_in_att": attention(
        "per_head = inp;", "per_head = T < HS ? att : inp;", "at 1x35", "kept in `att`"
    ),
    "pv_without_diagonal": attention(PV, PV.replace("j <= i", "j < i")),
    "short_loop": attention(
        "d < HS; d++) sum += query", "d < HS && d < T; d++) sum += query", "T from 2 to 63"
    ),
    "epsilon_1e6": of("layernorm", "1e-5f", "1e-6f", "epsilon is too small"),
    "no_epsilon": of("layernorm", " + 1e-5f", "", "epsilon is too small"),
    "epsilon_1e4": of("layernorm", "1e-5f", "1e-4f", "epsilon is too large"),
    "epsilon_outside": of(
        "layernorm",
        "rsqrtf(squares / C + 1e-5f)",
        "1 / (sqrtf(squares / C) + 1e-5f)",
        "after the square root",
    ),
    "unbiased_variance": of("layernorm", "squares / C", "squares / (C - 1)", "divided by C - 1"),
    "layernorm_without_bias": of("layernorm", " + bias[c];", ";", "bias is left out"),
    "row_past_the_end": of("layernorm", "c < C; c++) sum", "c <= C; c++) sum", "reads outside `inp`"),
    "erf_gelu": of("gelu", TANH, "erff(x * 0.70710678f)", "erf form"),
    "gelu_constant": of("gelu", "0.044715f", "0.04715f"),
    "gelu_quotient": of("gelu", TANH, f"({EXPONENTIAL} - 1) / ({EXPONENTIAL} + 1)", "large inputs"),
    "gelu_clamped": of("gelu", "x = inp[i];", "x = fminf(inp[i], 20.0f);", "(large values)"),
    "matmul_without_bias": of("matmul", "bias ? sum + bias[oc] : sum", "sum", "bias is left out"),
    "matmul_accumulates": of(
        "matmul", "float sum = 0.0f;", "float sum = out[row * OC + oc];", "adds to `out`"
    ),
    "matmul_drops_a_term": of("matmul", "c < C; c++", "c < C - 1; c++"),
    "matmul_rounds_down": of("matmul", "CEIL_DIV(B * T, block.y)", "B * T / block.y", "partial tiles"),
    "position_ignores_batch": of("encoder", "blockIdx.x % T", "blockIdx.x"),
    "residual_skips_the_last": of("residual", "i < N)", "i < N - 1)", "never written"),
}
# These are right on all that GPT-2 produces.
WARNED = {
    "maximum_from_zero": softmax(
        "largest = -INFINITY", "largest = 0.0f", "does not produce", "starts at zero"
    ),
    "one_pass_variance": of("layernorm", SQUARES, "squares += x[c] * x[c] - mean * mean;", "a large mean"),
}
# These take several lines: the scores above the diagonal are computed too, and then one loop runs over them.
ALL_SCORES = attention("if (i >= T || j > i) return;", "if (i >= T || j >= T) return;")
KEEPS_SCORES = softmax("j < T && j % 32 != 0", "false")
COMBINED = {
    "masked_maximum": (ALL_SCORES, softmax(MAXIMUM, MAXIMUM.replace("j <= i", "j < T"), "includes masked")),
    "scores_left": (KEEPS_SCORES, ALL_SCORES, attention(PV, PV.replace("j <= i", "j < T"), "raw scores")),
}
MUTANTS = {name: (mutant,) for name, mutant in (FAILING | WARNED).items()} | COMBINED


def write_mutant(name, folder):
    """The files that it changes."""
    texts = {}
    for file, right, wrong, _ in MUTANTS[name]:
        source = texts.get(file) or (REPOSITORY / "kernels" / file).read_text()
        assert source.count(right) == 1, right
        texts[file] = source.replace(right, wrong)
    folder.mkdir(exist_ok=True)
    for file, text in texts.items():
        (folder / file).write_text(text)


def assert_is_caught(name, checks):
    failures, warnings = [c for c in checks if not c.passed], [c for c in checks if c.warning]
    assert (bool(failures), name in WARNED and not warnings) == (name not in WARNED, False)
    op, *words = MUTANTS[name][-1].words
    first = next(check for check in failures or warnings if check.op == op)
    assert {check.op for check in failures} <= {op, "forward"}, "an innocent op is blamed"
    assert [word for word in words if word not in first.describe()] == [], first.describe()

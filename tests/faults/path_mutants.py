"""Mistakes that show only on some of the paths that the course can reach.

They were written without sight of the verifier's cases, so they measure it instead of mirroring it.
"""

from pathlib import Path
from typing import NamedTuple

REPOSITORY = Path(__file__).resolve().parents[2]


class Entry(NamedTuple):
    edits: tuple[tuple[str, str, str], ...]  # (a path in the repository, old, new); old occurs once
    base: tuple[str, ...] = ()  # the bundled overlays beneath it
    op: str = ""  # at fault; "forward" or "generate" if only the whole pass or only generation gets there
    shows_at: str = ""  # BxT, or BxT+new
    truth: str = ""
    on_cpu: bool = False  # whether cuda_on_cpu can run it
    tool: str = ""  # of compute-sanitizer
    kernel: str = ""  # that the tool flags; racecheck names the device function instead, if there is one
    flags: tuple[str, ...] = ()  # for nvcc, to be given under [build] in gpt2prof.toml
    unlaunched: tuple[str, ...] = ()  # kernels that no reachable shape launches


def write_overlay(name, entry, root):
    """Writes root/kernels_<name>, and returns the name of the variant."""
    texts = {}
    for file, old, new in entry.edits:
        source = texts.get(file) or (REPOSITORY / file).read_text()
        assert source.count(old) == 1, (name, file, old)
        texts[file] = source.replace(old, new)
    folder = Path(root) / f"kernels_{name}"
    folder.mkdir(parents=True, exist_ok=True)
    for file, text in texts.items():
        (folder / Path(file).name).write_text(text)
    return "+".join((*entry.base, name))


ATTENTION = "kernels/attention.cuh"
ENCODER = "kernels/encoder.cuh"
GELU = "kernels/gelu.cuh"
LAYERNORM = "kernels/layernorm.cuh"
MATMUL = "kernels/matmul.cuh"
RESIDUAL = "kernels/residual.cuh"
SOFTMAX = "kernels/softmax.cuh"
MODEL = "gpt2.cuh"
CACHE_DECODE = "kernels_req_6/cache_decode.cuh"
CACHE_PREFILL = "kernels_req_6/cache_prefill.cuh"

# In each file, the comment above the host function, and the first line of that function's body.
HEADINGS = {
    ATTENTION: "// out (B, T, C); inp (B, T, 3, NH, C / NH)",
    GELU: "// out, inp (N)",
    LAYERNORM: "// out, inp (B, T, C)",
    MATMUL: "// out (B, T, OC)",
    RESIDUAL: "// out, inp1, inp2 (N)",
    SOFTMAX: "// att (heads, T, T), with",
    MODEL: "// One transformer block",
}
OPENINGS = {
    GELU: "    const unsigned threads = 256;",
    LAYERNORM: "    const int rows = B * T, threads = 64;",
    MATMUL: "    const dim3 block(16, 16);",
    RESIDUAL: "    const unsigned threads = 256;",
    SOFTMAX: "    const int rows = heads * T, threads = 64;",
}


def before(file, anchor, code):
    return file, anchor, code.lstrip("\n") + anchor


def define(file, code):
    """Adds kernels and helpers above the file's host function."""
    return before(file, HEADINGS[file], code + "\n")


def first(file, code):
    """Adds statements at the start of the file's host function."""
    return before(file, OPENINGS[file], code)


def include(file, header):
    return before(file, '#include "../utils/cuda_utils.cuh"', f"#include <{header}>\n\n")


def when(file, condition, code, otherwise):
    """Runs `code` in place of the statements `otherwise` if the condition holds."""
    return file, otherwise, f"if ({condition}) {{{code}    }} else {{\n        {otherwise}\n    }}"


SCORES_CALL = "attention_scores_kernel<<<scores_grid, block>>>(att, q, k, T, HS);"
SOFTMAX_CALL = "softmax_forward(att, heads, T, 1.0f / sqrtf(HS));"
VALUES_CALL = "attention_values_kernel<<<values_grid, block>>>(per_head, att, v, T, HS);"
EMBEDDING = "out[token * C + c] = wte[id * C + c] + wpe[t * C + c];"
LN1_CALL = (
    "layernorm_forward(a.ln1, a.ln1_mean, a.ln1_rstd, residual, p.ln1w + vectors, p.ln1b + vectors, B, T, C);"
)
ATTENTION_CALL = "attention_forward(a.atty, a.qkvr, a.att, qkv, B, T, C, NH);"
RESIDUAL_AND_LN2_CALLS = (
    "residual_forward(a.residual2, residual, a.attproj, B * T * C);\n\n"
    "    layernorm_forward(a.ln2, a.ln2_mean, a.ln2_rstd, a.residual2, p.ln2w + vectors, p.ln2b + vectors, "
    "B, T, C);"
)
FC_AND_GELU_CALLS = (
    "matmul_forward(a.fch, a.ln2, p.fcw + 4 * matrices, p.fcb + 4 * vectors, B, T, C, 4 * C);\n"
    "    gelu_forward(a.fch_gelu, a.fch, B * T * 4 * C);"
)
LOGITS_CALL = "matmul_forward(a.output, a.lnf, p.wte, nullptr, B, T, C, config.padded_vocab_size);"

# The pieces below are right as they stand. Mutants spoil them, and right_variants.py uses them as they are.
ADD_LAYERNORM = """
// total = inp + addend, and out = layernorm(total). Without an addend, out = layernorm(inp).
__global__ void add_layernorm_kernel(float* out, float* total, const float* inp, const float* addend,
                                     const float* weight, const float* bias, int rows, int C) {
    const size_t row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    const float* x = (addend ? total : inp) + row * C;
    if (addend)
        for (int c = 0; c < C; c++) total[row * C + c] = inp[row * C + c] + addend[row * C + c];
    float sum = 0.0f, squares = 0.0f;
    for (int c = 0; c < C; c++) sum += x[c];
    const float mean = sum / C;
    for (int c = 0; c < C; c++) squares += (x[c] - mean) * (x[c] - mean);
    const float rstd = rsqrtf(squares / C + 1e-5f);
    for (int c = 0; c < C; c++) out[row * C + c] = (x[c] - mean) * rstd * weight[c] + bias[c];
}
"""
ADD_LAYERNORM_CALL = """
        add_layernorm_kernel<<<CEIL_DIV(B * T, 64), 64>>>(
            a.ln2, a.residual2, residual, a.attproj, p.ln2w + vectors, p.ln2b + vectors, B * T, C);
"""
TANH_GELU = "0.5f * x * (1.0f + tanhf(0.7978845608f * (x + 0.044715f * x * x * x)))"
BIAS_GELU = f"""
__global__ void bias_gelu_kernel(float* out, const float* inp, const float* bias, int N, int OC) {{
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= N) return;
    const float x = inp[i] + bias[i % OC];
    out[i] = {TANH_GELU};
}}
"""
BIAS_GELU_CALL = """
        matmul_forward(a.fch, a.ln2, p.fcw + 4 * matrices, nullptr, B, T, C, 4 * C);
        bias_gelu_kernel<<<CEIL_DIV(B * T * 4 * C, 256), 256>>>(
            a.fch_gelu, a.fch, p.fcb + 4 * vectors, B * T * 4 * C, 4 * C);
"""
FEW_ROWS = """
constexpr int kFewRows = 8;

// One thread per column, which reads its weights once for all the rows.
__global__ void matmul_few_rows_kernel(float* out, const float* inp, const float* weight,
                                       const float* bias, int rows, int C, int OC) {
    const size_t oc = blockIdx.x * blockDim.x + threadIdx.x;
    if (oc >= OC) return;
    float sums[kFewRows] = {};
    for (int c = 0; c < C; c++) {
        const float w = weight[oc * C + c];
        for (int row = 0; row < kFewRows; row++)
            if (row < rows) sums[row] += inp[row * C + c] * w;
    }
    for (int row = 0; row < kFewRows; row++)
        if (row < rows) out[row * OC + oc] = sums[row] + (bias ? bias[oc] : 0.0f);
}
"""
FEW_ROWS_CALL = """
    if (B * T <= kFewRows) {
        matmul_few_rows_kernel<<<CEIL_DIV(OC, 64), 64>>>(out, inp, weight, bias, B * T, C, OC);
        cudaCheck(cudaGetLastError());
        return;
    }
"""
TRANSPOSED = """
__global__ void transpose_kernel(float* copy, const float* weight, int C, int OC) {
    const size_t i = static_cast<size_t>(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < static_cast<size_t>(C) * OC) copy[i] = weight[i % OC * C + i / OC];
}

__global__ void matmul_transposed_kernel(float* out, const float* inp, const float* copy,
                                         const float* bias, int rows, int C, int OC) {
    const size_t row = blockIdx.y * blockDim.y + threadIdx.y;
    const size_t oc = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows || oc >= OC) return;
    float sum = 0.0f;
    for (size_t c = 0; c < C; c++) sum += inp[row * C + c] * static_cast<float>(copy[c * OC + oc]);
    out[row * OC + oc] = bias ? sum + bias[oc] : sum;
}

// Weights never change, so each matrix is transposed once.
static const float* transposed(const float* weight, int C, int OC) {
    static std::map<std::tuple<const void*, int, int>, float*> copies;
    auto& copy = copies[{weight, C, OC}];
    if (!copy) {
        const size_t count = static_cast<size_t>(C) * OC;
        cudaCheck(cudaMalloc(&copy, count * sizeof *copy));
        transpose_kernel<<<CEIL_DIV(count, 256), 256>>>(copy, weight, C, OC);
    }
    return copy;
}
"""
MATMUL_CALL = "matmul_forward_kernel<<<grid, block>>>(out, inp, weight, bias, B * T, C, OC);"
TRANSPOSED_CALL = """
        const auto* copy = transposed(weight, C, OC);
        matmul_transposed_kernel<<<grid, block>>>(out, inp, copy, bias, B * T, C, OC);
"""


def changed(code, old, new):
    assert code.count(old) == 1, old
    return code.replace(old, new)


PATH_MUTANTS = {}
SANITIZER_MUTANTS = {}


def mutant(name, op, shows_at, truth, *edits, base=()):
    PATH_MUTANTS[name] = Entry(edits, base, op, shows_at, truth, on_cpu=not base)


def sanitizer_mutant(name, op, shows_at, truth, *edits, tool, kernel):
    SANITIZER_MUTANTS[name] = Entry(edits, (), op, shows_at, truth, tool=tool, kernel=kernel)


# Paths that host code chooses by size.

mutant(
    "few_rows_drop_bias",
    "matmul",
    "1x6",
    "The matmul's kernel for eight rows or fewer leaves out the bias.",
    define(MATMUL, changed(FEW_ROWS, " + (bias ? bias[oc] : 0.0f)", "")),
    first(MATMUL, FEW_ROWS_CALL),
)
mutant(
    "middle_lengths_drop_tail",
    "attention",
    "1x300",
    "For T from 257 to 512, P V takes keys in pairs and drops a last one that has no partner.",
    define(
        ATTENTION,
        """
__global__ void attention_value_pairs_kernel(float* out, const float* att, const float* v, int T, int HS) {
    const int d = blockIdx.x * blockDim.x + threadIdx.x;
    const int i = blockIdx.y * blockDim.y + threadIdx.y;
    const size_t head = blockIdx.z;
    if (i >= T || d >= HS) return;
    const float* p = att + (head * T + i) * T;
    const float* column = v + head * T * HS + d;
    float even = p[0] * column[0], odd = 0.0f;
    for (int j = 1; j < i; j += 2) odd += p[j] * column[j * HS], even += p[j + 1] * column[(j + 1) * HS];
    out[(head * T + i) * HS + d] = even + odd;
}
""",
    ),
    when(
        ATTENTION,
        "T > 256 && T <= 512",
        """
        attention_value_pairs_kernel<<<values_grid, block>>>(per_head, att, v, T, HS);
""",
        VALUES_CALL,
    ),
)
mutant(
    "later_sequences_use_first_keys",
    "attention",
    "5x6",
    "Scores are launched four sequences at a time, and every launch gets the keys of the first four.",
    (
        ATTENTION,
        SCORES_CALL,
        """for (int b = 0; b < B; b += 4) {
        const dim3 part(scores_grid.x, scores_grid.y, (B - b < 4 ? B - b : 4) * NH);
        const size_t done = static_cast<size_t>(b) * NH * T;
        attention_scores_kernel<<<part, block>>>(att + done * T, q + done * HS, k, T, HS);
    }""",
    ),
)
mutant(
    "tuned_length_scales_by_t",
    "attention",
    "1x192",
    "At T = 192 exactly, the scores are scaled by the square root of T instead of the head's size.",
    define(
        ATTENTION,
        """
// With the length a constant, the scale is one too.
template <int kLength>
inline void softmax_of_length(float* att, int heads) {
    softmax_forward(att, heads, kLength, 1.0f / sqrtf(kLength));
}
""",
    ),
    when(ATTENTION, "T == 192", "\n        softmax_of_length<192>(att, heads);\n", SOFTMAX_CALL),
)
mutant(
    "whole_tiles_repeat_a_row",
    "matmul",
    "2x40",
    "When the rows are a multiple of 80, each thread's fifth row is computed from its fourth row's input.",
    define(
        MATMUL,
        """
#define ROWS_PER_THREAD 5
#define TILE_ROWS (16 * ROWS_PER_THREAD)

// For whole tiles, which need no check of the row.
__global__ void matmul_whole_tiles_kernel(float* out, const float* inp, const float* weight,
                                          const float* bias, int C, int OC) {
    const size_t top = (blockIdx.y * blockDim.y + threadIdx.y) * ROWS_PER_THREAD;
    const size_t oc = blockIdx.x * blockDim.x + threadIdx.x;
    if (oc >= OC) return;
    const float* x = inp + top * C;
    float sums[ROWS_PER_THREAD] = {};
    for (int c = 0; c < C; c++) {
        const float w = weight[oc * C + c];
        sums[0] += x[c] * w;
        sums[1] += x[C + c] * w;
        sums[2] += x[2 * C + c] * w;
        sums[3] += x[3 * C + c] * w;
        sums[4] += x[3 * C + c] * w;
    }
    for (int r = 0; r < ROWS_PER_THREAD; r++) out[(top + r) * OC + oc] = sums[r] + (bias ? bias[oc] : 0.0f);
}
""",
    ),
    when(
        MATMUL,
        "B * T % TILE_ROWS == 0",
        """
        const dim3 tiles(grid.x, B * T / TILE_ROWS);
        matmul_whole_tiles_kernel<<<tiles, block>>>(out, inp, weight, bias, C, OC);
""",
        MATMUL_CALL,
    ),
)
mutant(
    "many_short_sequences_skip_a_row",
    "attention",
    "8x6",
    "With eight sequences or more of at most twelve tokens, the softmax skips each head's last row.",
    define(
        ATTENTION,
        """
// One thread per head. The first row has a single key, so its weight is one.
__global__ void softmax_small_heads_kernel(float* att, int heads, int T, float scale) {
    const int head = blockIdx.x * blockDim.x + threadIdx.x;
    if (head >= heads) return;
    att[head * T * T] = 1.0f;
    for (int i = 1; i < T - 1; i++) {
        float* x = att + (head * T + i) * T;
        float largest = -INFINITY, sum = 0.0f;
        for (int j = 0; j <= i; j++) largest = fmaxf(largest, scale * x[j]);
        for (int j = 0; j <= i; j++) sum += x[j] = expf(scale * x[j] - largest);
        for (int j = 0; j <= i; j++) x[j] /= sum;
    }
}

inline bool has_many_small_heads(int sequences, int length) { return sequences >= 8 && length <= 12; }
""",
    ),
    when(
        ATTENTION,
        "has_many_small_heads(B, T)",
        """
        softmax_small_heads_kernel<<<CEIL_DIV(heads, 32), 32>>>(att, heads, T, 1.0f / sqrtf(HS));
""",
        SOFTMAX_CALL,
    ),
)
mutant(
    "narrowing_matmul_drops_remainder",
    "matmul",
    "1x100",
    "From 97 to 150 rows, the MLP's second matmul splits its sum in five and drops the two terms left over.",
    define(
        MATMUL,
        """
// Adds the terms from `start` up to `end`. The first slice also brings the bias.
__global__ void matmul_slice_kernel(float* out, const float* inp, const float* weight, const float* bias,
                                    int rows, int C, int OC, int start, int end) {
    const size_t row = blockIdx.y * blockDim.y + threadIdx.y;
    const size_t oc = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows || oc >= OC) return;
    float sum = start > 0 ? out[row * OC + oc] : bias ? bias[oc] : 0.0f;
    for (int c = start; c < end; c++) sum += inp[row * C + c] * weight[oc * C + c];
    out[row * OC + oc] = sum;
}

inline int slices_for(int m) { return m <= 96 ? 8 : m <= 150 ? 5 : 2; }
""",
    ),
    when(
        MATMUL,
        "C == 4 * OC",
        """
        const int slices = slices_for(B * T), depth = C / slices;
        for (int s = 0; s < slices; s++)
            matmul_slice_kernel<<<grid, block>>>(
                out, inp, weight, bias, B * T, C, OC, s * depth, (s + 1) * depth);
""",
        MATMUL_CALL,
    ),
)
mutant(
    "wide_blocks_miss_last_logits",
    "matmul",
    "1x700",
    "From 700 rows on, the logits' matmul rounds its grid down and never writes the last 128 columns.",
    define(MATMUL, "#define WIDE_OUTPUT 10000\n#define MANY_ROWS 700\n"),
    when(
        MATMUL,
        "OC > WIDE_OUTPUT && B * T >= MANY_ROWS",
        """
        const dim3 wide_block(256, 1), wide_grid(OC / 256, B * T);
        matmul_forward_kernel<<<wide_grid, wide_block>>>(out, inp, weight, bias, B * T, C, OC);
""",
        MATMUL_CALL,
    ),
)
mutant(
    "gelu_grid_is_capped",
    "gelu",
    "17x324",
    "GELU's grid is capped at 65,535 blocks with no loop, so tokens past the 5,461st are never written.",
    define(
        GELU,
        """
constexpr unsigned kMostBlocks = (1u << 16) - 1;

inline unsigned capped(unsigned blocks) { return blocks < kMostBlocks ? blocks : kMostBlocks; }
""",
    ),
    (GELU, "<<<CEIL_DIV(N, threads), threads>>>", "<<<capped(CEIL_DIV(N, threads)), threads>>>"),
)
mutant(
    "large_residual_drops_tail",
    "residual",
    "5x301",
    "Above a million elements, the residual drops what is left over after whole blocks of 1,024.",
    define(
        RESIDUAL,
        """
constexpr int kPerThread = 4, kCoarseThreads = 256, kWorthCoarsening = 1000 * 1000;

__global__ void residual_coarse_kernel(float* out, const float* inp1, const float* inp2, int N) {
    for (int n = 0; n < kPerThread; n++) {
        const unsigned i = (blockIdx.x * kPerThread + n) * blockDim.x + threadIdx.x;
        if (i < N) out[i] = inp1[i] + inp2[i];
    }
}
""",
    ),
    first(
        RESIDUAL,
        """
    if (N > kWorthCoarsening) {
        residual_coarse_kernel<<<N / (kPerThread * kCoarseThreads), kCoarseThreads>>>(out, inp1, inp2, N);
        cudaCheck(cudaGetLastError());
        return;
    }
""",
    ),
)
mutant(
    "layernorm_block_too_small",
    "layernorm",
    "4x11",
    "From 41 to 48 rows, layernorm's single block has 40 threads, so the last rows are never written.",
    define(LAYERNORM, "inline int block_for(int count) { return count <= 16 ? 16 : 40; }\n"),
    first(
        LAYERNORM,
        """
    if (B * T <= 48) {
        layernorm_forward_kernel<<<1, block_for(B * T)>>>(out, inp, weight, bias, B * T, C);
        cudaCheck(cudaGetLastError());
        return;
    }
""",
    ),
)

# Fixed sizes in device code.

mutant(
    "softmax_keeps_768_scores",
    "attention",
    "1x800",
    "The softmax keeps a row in an array of 768 floats, so later keys get no weight when T is above 768.",
    (
        SOFTMAX,
        "for (int j = 0; j <= i; j++) sum += expf(scale * x[j] - largest);",
        """constexpr int kKept = 768;
    float kept[kKept];
    for (int j = 0; j <= i && j < kKept; j++) sum += kept[j] = expf(scale * x[j] - largest);""",
    ),
    (SOFTMAX, "x[j] = expf(scale * x[j] - largest) / sum;", "x[j] = j < kKept ? kept[j] / sum : 0.0f;"),
)
mutant(
    "head_index_in_a_byte",
    "attention",
    "22x6",
    "P V finds its values by a head index of one byte, which wraps round from 22 sequences on.",
    (
        ATTENTION,
        "const float* values = v + head * T * HS + d;",
        "const unsigned char slot = head;\n    const float* values = v + slot * T * HS + d;",
    ),
)

# Special and repeated tokens.

mutant(
    "last_token_is_clamped",
    "encoder",
    "1x6",
    "The encoder clamps ids one too low, so token 50256 gets the embedding of token 50255.",
    (
        ENCODER,
        "const size_t id = inp[token], t",
        "constexpr int kLastToken = 50256;\n"
        "    const size_t id = inp[token] < kLastToken ? inp[token] : kLastToken - 1, t",
    ),
)
mutant(
    "token_zero_is_padding",
    "encoder",
    "1x6",
    "The encoder takes token 0 for padding, and gives it only its position's embedding.",
    (ENCODER, EMBEDDING, "out[token * C + c] = (id > 0 ? wte[id * C + c] : 0.0f) + wpe[t * C + c];"),
)
mutant(
    "repeated_token_keeps_position",
    "encoder",
    "1x6",
    "A token that repeats the one just before it gets that one's position too.",
    (
        ENCODER,
        EMBEDDING,
        """const bool repeats = t > 0 && inp[token - 1] == inp[token];  // its rows are in the cache
    out[token * C + c] = wte[id * C + c] + wpe[(repeats ? t - 1 : t) * C + c];""",
    ),
)

# Fused code in gpt2.cuh.

mutant(
    "fused_layernorm_epsilon",
    "forward",
    "1x6",
    "The layernorm kernel in gpt2.cuh, which does both layernorms of every layer, has epsilon 1e-6.",
    define(MODEL, changed(ADD_LAYERNORM, "1e-5f", "1e-6f")),
    (
        MODEL,
        LN1_CALL,
        """add_layernorm_kernel<<<CEIL_DIV(B * T, 64), 64>>>(
        a.ln1, nullptr, residual, nullptr, p.ln1w + vectors, p.ln1b + vectors, B * T, C);""",
    ),
    (MODEL, RESIDUAL_AND_LN2_CALLS, ADD_LAYERNORM_CALL.strip()),
)
mutant(
    "fused_mean_misses_addend",
    "forward",
    "1x900",
    "From 900 rows on, the fused residual and layernorm takes its mean from before the addition.",
    define(MODEL, changed(ADD_LAYERNORM, "sum += x[c];", "sum += inp[row * C + c];")),
    when(MODEL, "B * T >= 900", ADD_LAYERNORM_CALL, RESIDUAL_AND_LN2_CALLS),
    base=("req_1",),
)
mutant(
    "fused_gelu_is_sigmoid",
    "forward",
    "4x100",
    "Above 384 rows, the fused bias and GELU computes x * sigmoid(1.702 x) instead of the tanh form.",
    define(MODEL, changed(BIAS_GELU, TANH_GELU, "x / (1.0f + expf(-1.702f * x))")),
    when(MODEL, "B * T > 384", BIAS_GELU_CALL, FC_AND_GELU_CALLS),
    base=("req_2",),
)
mutant(
    "fused_attention_keeps_old_total",
    "forward",
    "1x12",
    "For T up to 20, the attention in gpt2.cuh does not rescale its total when the maximum rises.",
    define(
        MODEL,
        """
// One thread per output, with an online softmax, straight from the Q, K and V of the matmul.
__global__ void short_attention_kernel(float* out, const float* qkv, int rows, int T, int C, int HS) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= rows * C) return;
    const int row = i / C, c = i % C, head_start = c / HS * HS;
    const float* query = qkv + row * 3 * C + head_start;
    float largest = -INFINITY, total = 0.0f, sum = 0.0f;
    for (int other = row - row % T; other <= row; other++) {
        const float* theirs = qkv + other * 3 * C;
        float score = 0.0f;
        for (int d = 0; d < HS; d++) score += query[d] * theirs[C + head_start + d];
        score *= rsqrtf(HS);
        const float top = fmaxf(largest, score), weight = expf(score - top);
        sum = sum * expf(largest - top) + weight * theirs[2 * C + c];
        total += weight;
        largest = top;
    }
    out[i] = sum / total;
}
""",
    ),
    when(
        MODEL,
        "T <= 20",
        """
        short_attention_kernel<<<CEIL_DIV(B * T * C, 256), 256>>>(a.atty, qkv, B * T, T, C, C / NH);
""",
        ATTENTION_CALL,
    ),
)
mutant(
    "logits_in_pairs_miss_a_sequence",
    "forward",
    "9x16",
    "Above eight sequences, logits are computed two sequences at a time, and an odd one out gets none.",
    when(
        MODEL,
        "B > 8",
        """
        const int Vp = config.padded_vocab_size;
        for (size_t pair = 0; pair < B / 2; pair++)
            matmul_forward(a.output + pair * 2 * T * Vp, a.lnf + pair * 2 * T * C, p.wte, nullptr,
                           2, T, C, Vp);
""",
        LOGITS_CALL,
    ),
    base=("req_1",),
)

# A stale copy of the weights.

mutant(
    "weights_kept_by_shape",
    "matmul",
    "1x24",
    "From 24 rows on, the matmul keeps transposed weights by shape, so later layers get the first layer's.",
    include(MATMUL, "map"),
    define(MATMUL, changed(changed(TRANSPOSED, "const void*, ", ""), "{weight, C, OC}", "{C, OC}")),
    when(MATMUL, "B * T >= 24", TRANSPOSED_CALL, MATMUL_CALL),
)

# KV caches.

mutant(
    "decode_groups_share_a_cache",
    "generate",
    "8x6+4",
    "A decode step is launched four sequences at a time, and every launch gets the cache of the first four.",
    (
        CACHE_DECODE,
        "else decode_attention_kernel<false><<<grid, kDecodeThreads>>>(tokens, cache, position, scale);",
        """else
        for (int b = 0; b < tokens.batch; b += 4) {
            Tokens group = tokens;
            group.batch = std::min(4, tokens.batch - b);
            group.out += b * tokens.heads * tokens.head_size;
            group.qkv += 3 * b * tokens.heads * tokens.head_size;
            const dim3 part(group.batch * tokens.heads, grid.y);
            decode_attention_kernel<false><<<part, kDecodeThreads>>>(group, cache, position, scale);
        }""",
    ),
    base=("req_6",),
)
mutant(
    "long_decode_loses_a_key",
    "generate",
    "1x123+200",
    "Past position 256, a decode step does not see the token just before the new one.",
    (
        CACHE_DECODE,
        "const int end = position * (split + 1) / splits;",
        "const int cached = position > 2 * kKeysPerSplit ? position - 1 : position;\n"
        "    const int end = min(cached, position * (split + 1) / splits);",
    ),
    base=("req_1", "req_6"),
)
mutant(
    "long_prompt_caches_keys_as_values",
    "generate",
    "1x123+50",
    "The prefill's blocks after the first, so for prompts above 64 tokens, cache keys in place of values.",
    (
        CACHE_PREFILL,
        "if (cache.data && first_key >= first_query) {",
        """if (cache.data && first_query > 0 && first_key >= first_query) {
                    Prefill::keep(tiles.keys, cache.keys(head), first_key, end, channel);
                    Prefill::keep(tiles.keys, cache.values(head), first_key, end, channel);
                } else if (cache.data && first_query == 0) {""",
    ),
    base=("req_6",),
)
mutant(
    "short_prompts_cache_first_sequence",
    "generate",
    "4x6+4",
    "For prompts of fewer than ten tokens, every sequence's cache is filled from the first sequence.",
    before(
        CACHE_PREFILL,
        "inline void prefill(",
        """
// Grid: (heads, tokens). A thread copies four channels.
__global__ void fill_cache_kernel(Tokens tokens, Layer cache) {
    const int head = blockIdx.x, h = head % tokens.heads, t = blockIdx.y, channel = 4 * threadIdx.x;
    cache.keys(head).store_aligned(t, channel, tokens.input(h, 1).load(t, channel));
    cache.values(head).store_aligned(t, channel, tokens.input(h, 2).load(t, channel));
}

""",
    ),
    before(
        CACHE_PREFILL,
        "    const dim3 grid(tokens.batch * tokens.heads,",
        """
    if (cache.data && tokens.count < 10) {
        const dim3 rows(tokens.batch * tokens.heads, tokens.count);
        fill_cache_kernel<<<rows, cache.pitch / 4>>>(tokens, cache);
        cache = {};
    }
""",
    ),
    base=("req_6",),
)

# kernels_fastest.

mutant(
    "fastest_second_block_rereads_rows",
    "forward",
    "4x6",
    "From 17 to 32 rows, the matmuls that add to the residual give rows 16 and up the first rows' input.",
    ("kernels_fastest/linear_few_rows.cuh", "    inp += blockIdx.y * kBlockRows * linear.inputs;\n", ""),
    base=("fastest",),
)
mutant(
    "fastest_decode_repeats_a_round",
    "generate",
    "1x123+500",
    "A decode step's third and later rounds of keys, past position 512 at the latest, reload the second.",
    ("kernels_fastest/attention_decode.cuh", "coming = load(first + kRound);", "coming = load(kRound);"),
    base=("fastest",),
)

# These give the right values, or nearly always, and only large inputs launch the kernel at fault.

sanitizer_mutant(
    "large_layernorm_reuses_partials",
    "layernorm",
    "2x768",
    "From 1,536 rows on, layernorm writes its second partial sums with no barrier after reading the first.",
    define(
        LAYERNORM,
        """
constexpr int kRowWarps = 4;

__device__ inline float sum_over_block(float value, volatile float* partials) {
    for (int lanes = 16; lanes > 0; lanes /= 2) value += __shfl_xor_sync(~0u, value, lanes);
    if (threadIdx.x % 32 == 0) partials[threadIdx.x / 32] = value;
    __syncthreads();
    float total = 0.0f;
    for (int warp = 0; warp < kRowWarps; warp++) total += partials[warp];
    return total;
}

__global__ void layernorm_block_kernel(float* out, const float* inp, const float* weight,
                                       const float* bias, int C) {
    __shared__ float partials[kRowWarps];
    const size_t start = static_cast<size_t>(blockIdx.x) * C;
    const volatile float* row = inp + start;
    float own = 0.0f;
    for (int c = threadIdx.x; c < C; c += blockDim.x) own += row[c];
    const float mean = sum_over_block(own, partials) / C;
    own = 0.0f;
    for (int c = threadIdx.x; c < C; c += blockDim.x) own += (row[c] - mean) * (row[c] - mean);
    const float rstd = rsqrtf(sum_over_block(own, partials) / C + 1e-5f);
    for (int c = threadIdx.x; c < C; c += blockDim.x)
        out[start + c] = (row[c] - mean) * rstd * weight[c] + bias[c];
}
""",
    ),
    first(
        LAYERNORM,
        """
    if (B * T >= 1536) {
        layernorm_block_kernel<<<B * T, 32 * kRowWarps>>>(out, inp, weight, bias, C);
        cudaCheck(cudaGetLastError());
        return;
    }
""",
    ),
    tool="racecheck",
    kernel="sum_over_block",
)
sanitizer_mutant(
    "large_gelu_reads_past_table",
    "gelu",
    "1x700",
    "Above two million elements, GELU reads a fourth float from an allocation of three, and discards it.",
    define(
        GELU,
        """
__global__ void gelu_table_kernel(float* out, const float* inp, const volatile float* table, int N) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= N) return;
    float k[4];
    for (int n = 0; n < 4; n++) k[n] = table[n];
    const float value = inp[i];
    out[i] = k[0] * value * (1.0f + tanhf(k[1] * (value + k[2] * value * value * value)));
}
""",
    ),
    first(
        GELU,
        """
    if (N > 2000000) {
        static float* table = nullptr;
        if (!table) {
            const float constants[] = {0.5f, 0.7978845608f, 0.044715f};
            cudaCheck(cudaMalloc(&table, sizeof constants));
            cudaCheck(cudaMemcpy(table, constants, sizeof constants, cudaMemcpyHostToDevice));
        }
        gelu_table_kernel<<<CEIL_DIV(N, 256), 256>>>(out, inp, table, N);
        cudaCheck(cudaGetLastError());
        return;
    }
""",
    ),
    tool="memcheck",
    kernel="gelu_table_kernel",
)
sanitizer_mutant(
    "long_softmax_reads_fresh_scratch",
    "attention",
    "1x400",
    "From T = 400 on, the softmax reads each row's running maximum before any is written, and discards it.",
    define(
        SOFTMAX,
        """
// Takes the columns from `start` up to `end` into each row's running maximum.
__global__ void running_maximum_kernel(volatile float* maxima, const float* att, int rows, int T,
                                       int start, int end) {
    const size_t row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    const float so_far = maxima[row];
    float top = start == 0 ? -INFINITY : so_far;
    for (int j = start; j < end && j <= row % T; j++) top = fmaxf(top, att[row * T + j]);
    maxima[row] = top;
}

__global__ void softmax_from_maxima_kernel(float* att, const float* maxima, int rows, int T, float scale) {
    const size_t row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    const int keys = row % T + 1;
    float* scores = att + row * T;
    float total = 0.0f;
    for (int j = 0; j < keys; j++) total += scores[j] = expf(scale * (scores[j] - maxima[row]));
    for (int j = 0; j < T; j++) scores[j] = j < keys ? scores[j] / total : 0.0f;
}
""",
    ),
    first(
        SOFTMAX,
        """
    if (T >= 400) {
        const int count = heads * T, blocks = CEIL_DIV(count, 64);
        float* maxima;
        cudaCheck(cudaMalloc(&maxima, count * sizeof(float)));
        for (int start = 0; start < T; start += 256)
            running_maximum_kernel<<<blocks, 64>>>(maxima, att, count, T, start, start + 256);
        softmax_from_maxima_kernel<<<blocks, 64>>>(att, maxima, count, T, scale);
        cudaCheck(cudaGetLastError());
        cudaCheck(cudaFree(maxima));
        return;
    }
""",
    ),
    tool="initcheck",
    kernel="running_maximum_kernel",
)

"""Variants that are right for the course, but that a verifier might refuse.

They were written without sight of the verifier's cases. path_mutants.write_overlay writes them.
"""

from path_mutants import (
    ADD_LAYERNORM,
    ADD_LAYERNORM_CALL,
    ATTENTION,
    BIAS_GELU,
    BIAS_GELU_CALL,
    FC_AND_GELU_CALLS,
    FEW_ROWS,
    FEW_ROWS_CALL,
    GELU,
    MATMUL,
    MATMUL_CALL,
    MODEL,
    RESIDUAL_AND_LN2_CALLS,
    SOFTMAX,
    TRANSPOSED,
    TRANSPOSED_CALL,
    Entry,
    before,
    changed,
    define,
    first,
    include,
)

APPROXIMATE_TANH = """
__device__ __forceinline__ float approximate_tanh(float x) {
    float result;
    asm("tanh.approx.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

"""

# A layer of the cache is (B, positions, 2, C), of the type Cached.
CACHE = """
extern bool g_enable_kv_cache;
extern float* g_kv_cache;
extern int g_layer_idx;
extern bool g_is_prefill;
extern int g_current_pos;

constexpr int kCachedLayers = 12, kCachedPositions = 1024;

__global__ void cache_store_kernel(Cached* cache, const float* inp, int B, int T, int C, int position) {
    const size_t i = static_cast<size_t>(blockIdx.x) * blockDim.x + threadIdx.x;
    const size_t width = 2 * C;
    if (i >= width * B * T) return;
    const size_t c = i % width, t = i / width % T, b = i / width / T;
    cache[(b * kCachedPositions + position + t) * width + c] = Cached(inp[(b * T + t) * 3 * C + C + c]);
}

// One thread per output, with an online softmax. The cache already holds the new token.
__global__ void cache_attend_kernel(float* out, const float* inp, const Cached* cache, int B, int C,
                                    int HS, int position) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= B * C) return;
    const size_t b = i / C;
    const int c = i % C, head_start = c / HS * HS;
    const float* query = inp + b * 3 * C + head_start;
    const float scale = 1.0f / sqrtf(HS);
    float largest = -INFINITY, total = 0.0f, sum = 0.0f;
    for (int j = 0; j <= position; j++) {
        const Cached* row = cache + (b * kCachedPositions + j) * 2 * C;
        float score = 0.0f;
        for (int d = 0; d < HS; d++) score += query[d] * float(row[head_start + d]);
        score *= scale;
        const float top = fmaxf(largest, score), shrink = expf(largest - top), weight = expf(score - top);
        sum = sum * shrink + weight * float(row[C + c]);
        total = total * shrink + weight;
        largest = top;
    }
    out[i] = sum / total;
}

// Stores the tokens at `position`, and attends. Position 0 is the prompt.
inline void cached_attention(float* out, float* qkvr, float* att, float* inp, int B, int T, int C, int NH,
                             int layer, int position) {
    const size_t per_layer = static_cast<size_t>(B) * kCachedPositions * 2 * C;
    if (!g_kv_cache) cudaCheck(cudaMalloc(&g_kv_cache, kCachedLayers * per_layer * sizeof(Cached)));
    Cached* cache = reinterpret_cast<Cached*>(g_kv_cache) + layer * per_layer;
    cache_store_kernel<<<CEIL_DIV(B * T * 2 * C, 256), 256>>>(cache, inp, B, T, C, position);
    if (position == 0) return plain_attention(out, qkvr, att, inp, B, T, C, NH);
    cache_attend_kernel<<<CEIL_DIV(B * C, 64), 64>>>(out, inp, cache, B, C, C / NH, position);
    cudaCheck(cudaGetLastError());
}

inline void attention_forward(float* out, float* qkvr, float* att, float* inp, int B, int T, int C, int NH) {
    if (!g_enable_kv_cache) return plain_attention(out, qkvr, att, inp, B, T, C, NH);"""
STEERED_BY_GLOBALS = """
    const int position = g_is_prefill ? 0 : g_current_pos;
    cached_attention(out, qkvr, att, inp, B, T, C, NH, g_layer_idx, position);
    if (++g_layer_idx == kCachedLayers) g_layer_idx = 0, g_is_prefill = false, g_current_pos = position + T;
}

"""
COUNTS_FOR_ITSELF = """
    if (!g_kv_cache) own_layer = own_position = 0;
    cached_attention(out, qkvr, att, inp, B, T, C, NH, own_layer, own_position);
    if (++own_layer == kCachedLayers) {
        own_layer = 0, own_position += T;
        g_is_prefill = false, g_current_pos = own_position;  // only for the caller to read
    }
}

"""


def with_cache(declarations, steering):
    return (
        (ATTENTION, "inline void attention_forward(", "inline void plain_attention("),
        before(ATTENTION, "#endif", declarations + CACHE + steering),
    )


def in_halves(code):
    for old, new in (
        ("(float* copy,", "(__half* copy,"),
        ("const float* copy,", "const __half* copy,"),
        ("static const float* transposed", "static const __half* transposed"),
        ("float*> copies", "__half*> copies"),
        ("= weight[i % OC * C + i / OC];", "= __float2half(weight[i % OC * C + i / OC]);"),
    ):
        code = changed(code, old, new)
    return code


def with_copies(code):
    return include(MATMUL, "map"), define(MATMUL, code), (MATMUL, MATMUL_CALL, TRANSPOSED_CALL.strip())


TALL = """
// For more rows than a grid's second dimension can cover. One thread per output.
__global__ void matmul_tall_kernel(float* out, const float* inp, const float* weight, const float* bias,
                                   size_t outputs, int C, int OC) {
    const size_t i = static_cast<size_t>(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i >= outputs) return;
    const size_t row = i / OC, oc = i % OC;
    float sum = 0.0f;
    for (int c = 0; c < C; c++) sum += inp[row * C + c] * weight[oc * C + c];
    out[i] = bias ? sum + bias[oc] : sum;
}
"""
TALL_CALL = """
    if (B * T > 16 * 65535) {
        const size_t outputs = static_cast<size_t>(B) * T * OC;
        matmul_tall_kernel<<<CEIL_DIV(outputs, 256), 256>>>(out, inp, weight, bias, outputs, C, OC);
        cudaCheck(cudaGetLastError());
        return;
    }
"""

RIGHT_VARIANTS = {
    "approximate_tanh": Entry(
        (
            before(GELU, "__global__ void gelu_forward_kernel", APPROXIMATE_TANH),
            (GELU, "tanhf(", "approximate_tanh("),
        )
    ),
    "intrinsic_softmax": Entry(
        (
            (SOFTMAX, "sum += expf(", "sum += __expf("),
            (
                SOFTMAX,
                "expf(scale * x[j] - largest) / sum",
                "__fdividef(__expf(scale * x[j] - largest), sum)",
            ),
        )
    ),
    # The edit only keeps the overlay from being empty.
    "fast_math": Entry((define(GELU, "// Built with --use_fast_math.\n"),), flags=("--use_fast_math",)),
    "fp16_kv_cache": Entry(
        (include(ATTENTION, "cuda_fp16.h"), *with_cache("using Cached = __half;\n", STEERED_BY_GLOBALS))
    ),
    "self_counting_kv_cache": Entry(
        with_cache("using Cached = float;\nstatic int own_layer = 0, own_position = 0;\n", COUNTS_FOR_ITSELF)
    ),
    "transposed_weights_by_address": Entry(with_copies(TRANSPOSED), on_cpu=True),
    "fp16_weights_by_address": Entry((include(MATMUL, "cuda_fp16.h"), *with_copies(in_halves(TRANSPOSED)))),
    "fused_layernorm_and_gelu": Entry(
        (
            define(MODEL, ADD_LAYERNORM + BIAS_GELU),
            (MODEL, RESIDUAL_AND_LN2_CALLS, ADD_LAYERNORM_CALL.strip()),
            (MODEL, FC_AND_GELU_CALLS, BIAS_GELU_CALL.strip()),
        ),
        on_cpu=True,
    ),
    "few_rows_and_unused_kernel": Entry(
        (define(MATMUL, FEW_ROWS + TALL), first(MATMUL, FEW_ROWS_CALL + TALL_CALL)),
        on_cpu=True,
        unlaunched=("matmul_tall_kernel",),
    ),
    "atomic_split_k": Entry(
        (
            (
                MATMUL,
                "for (int c = 0; c < C; c++) sum",
                "const int start = C * blockIdx.z / gridDim.z, end = C * (blockIdx.z + 1) / gridDim.z;\n"
                "    for (int c = start; c < end; c++) sum",
            ),
            (
                MATMUL,
                "out[row * OC + oc] = bias ? sum + bias[oc] : sum;",
                "atomicAdd(&out[row * OC + oc], bias && blockIdx.z == 0 ? sum + bias[oc] : sum);",
            ),
            (MATMUL, "CEIL_DIV(B * T, block.y));", "CEIL_DIV(B * T, block.y), /*splits=*/4);"),
            first(MATMUL, "    cudaCheck(cudaMemsetAsync(out, 0, sizeof(float) * B * T * OC));\n"),
        )
    ),
}

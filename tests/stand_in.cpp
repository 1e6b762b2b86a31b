// The interface of shims/model.cu in plain C++, so that verification and timing run without a GPU.
// The environment variable STAND_IN_BUG, or the macro PLANTED, plants one bug. The driver is the real one,
// and the macros that it is compiled with say how the model generates.
#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#ifndef GPT2PROF_RESIZES
#define GPT2PROF_GLOBALS 0
#define GPT2PROF_OWN_LOOP 0
#define GPT2PROF_RESIZES 1
#endif

// Several bugs are joined by " + ".
static bool bug(const std::string& name) {
#ifdef PLANTED
    const char* planted = PLANTED;
#else
    const char* planted = getenv("STAND_IN_BUG");
#endif
    if (!planted || !strstr(planted, " + ")) return planted && name == planted;
    return (" + " + std::string(planted) + " + ").find(" + " + name + " + ") != std::string::npos;
}

static bool in_pass = false, in_fused_layernorm = false;
static std::string launched;  // the names of the pretended kernels
static int header[256];
static std::vector<float> weights, logits;

struct GPT2 {
    struct { float* wpe; } params;
    struct { float* output; } acts;
    int B, T;
};

static void cudaMalloc(void** memory, size_t bytes) { *memory = calloc(bytes, 1); }
static void cudaFree(void* memory) { free(memory); }

bool g_enable_kv_cache = bug("starts-enabled"), g_is_prefill = true;
float* g_kv_cache = nullptr;
int g_layer_idx = 0, g_current_pos = 0;

// The cache is (layers, B, positions, 3C). Its caller has checked the switch.
static void cached_attention(float* out, float* inp, int B, int T, int C, int NH) {
    static int own_position;
    const int D = C / NH, layers = header[4], positions = header[2], room = positions + 1;
    if (bug("model-drives-cache") && !in_pass) exit(1);
    if (!g_is_prefill && B == 2 && g_current_pos == 65) launched += "split_decode ";
    if (!g_kv_cache) cudaMalloc((void**)&g_kv_cache, sizeof(float) * layers * B * room * 3 * C);
    if (g_is_prefill && !bug("not-reset")) own_position = 0;
    int start = g_is_prefill ? 0 : g_current_pos;
    if (bug("own-position") || bug("not-reset")) start = std::min(own_position, positions - T);
    if (bug("position-0")) start = 0;
    const auto slot = [&](int b, int t) {
        const int layer = bug("shared-by-layers") ? 0 : g_layer_idx;
        return g_kv_cache + ((layer * B + (bug("shared-by-sequences") ? 0 : b)) * room + t) * 3 * C;
    };
    for (int row = 0; row < B * T; row++)
        if (!(bug("stores-one-position") && row % T)) memcpy(slot(row / T, start + row % T), inp + row * 3 * C, 12 * C);
    for (int row = 0; row < B * T; row++)
        for (int h = 0; h < NH; h++) {
            const int b = row / T;
            int length = start + row % T + 1;
            if (!g_is_prefill) length += bug("one-long") - bug("one-short");
            if (!g_is_prefill && bug("short-cache")) length = std::min(length, 64);
            // The prompt attends to its own input, as in the course's overlays.
            const auto seen = [&](int t) { return (g_is_prefill && !start ? inp + (b * T + t) * 3 * C : slot(b, t)) + h * D; };
            std::vector<float> sums(D), scores(length);
            for (int t = 0; t < length; t++)
                for (int d = 0; d < D; d++) scores[t] += inp[row * 3 * C + h * D + d] * seen(t)[C + d] / sqrtf(D);
            float total = 0, largest = *std::max_element(scores.begin(), scores.end());
            if (!g_is_prefill && bug("decodes-without-maximum")) largest = 0;
            for (int t = 0; t < length; t++) {
                if (!g_is_prefill && t == 16 && B > 8 && bug("batches-lose-a-key")) continue;
                if (!g_is_prefill && t == 64 && bug("loses-a-key")) continue;
                total += scores[t] = expf(scores[t] - largest);
                for (int d = 0; d < D; d++) sums[d] += scores[t] * seen(t)[2 * C + d];
            }
            for (int d = 0; d < D; d++) out[row * C + h * D + d] = sums[d] / total;
        }
    if (++g_layer_idx == layers) {
        g_layer_idx = 0;
        g_is_prefill = bug("stays-in-prefill");
        own_position = g_current_pos = start + T;
    }
}

extern "C" {
void gpt2prof_switch_cache_off();
void gpt2prof_start() { gpt2prof_switch_cache_off(); }
void gpt2prof_trace(int) {}
const char* gpt2prof_launched() {
    static std::string listed;
    listed = std::exchange(launched, "");
    return listed.c_str();
}
void gpt2prof_clear_outputs() {}
const char* gpt2prof_wait() { return nullptr; }
void gpt2prof_copy(void* to, const void* from, size_t bytes) { memcpy(to, from, bytes); }

void gpt2prof_encoder(float* out, int* inp, float* wte, float* wpe, int B, int T, int C) {
    for (int i = 0; i < B * T * C; i++) out[i] = wte[inp[i / C] * C + i % C] + wpe[i % (T * C)];
}

void gpt2prof_layernorm(float* out, float* mean, float*, float* inp, float* weight, float* bias, int B, int T, int C) {
    const int rows = bug("some-rows") ? T : B * T;
    for (int row = 0; row < rows; row++, inp += C, out += C) {
        float m = 0, v = 0;
        for (int c = 0; c < C; c++) m += inp[c];
        m /= C;
        for (int c = 0; c < C; c++) v += (inp[c] - m) * (inp[c] - m) / C;
        const float epsilon = in_fused_layernorm && bug("fused-epsilon") ? 1e-6f : 1e-5f;
        for (int c = 0; c < C; c++) out[c] = (inp[c] - m) / sqrtf(v + epsilon) * weight[c] + bias[c];
        if (bug("mean-per-row")) mean[row] = m;
    }
}

void gpt2prof_matmul(float* out, float* inp, float* weight, float* bias, int B, int T, int C, int OC) {
    if (bug("misaligned") && reinterpret_cast<uintptr_t>(inp) % 16) {
        puts("CUDA error: misaligned address");
        exit(1);
    }
    const int rows = bug("partial-tile") ? B * T / 16 * 16 : B * T;
    static std::map<std::tuple<int, int, int>, int> calls;
    launched += B * T > 64 ? "large_tiles " : "small_tiles ";
    if (bug("no-bias") || (bug("tires") && ++calls[{B * T, C, OC}] > 24)) bias = nullptr;
    if (bug("few-rows") && B * T <= 8) bias = nullptr, launched += "few_rows ";
    if (bug("few-rows-right") && B * T <= 8) launched += "few_rows ";
    if (bug("lucky-multiple") && T % 32 == 0 && B == 3) bias = nullptr, launched += "lucky_multiple ";
    static std::map<std::pair<int, int>, std::vector<float>> by_shape;
    static std::map<float*, std::vector<float>> by_address;
    if (bug("stale-weights") && bias) weight = by_shape.try_emplace({C, OC}, weight, weight + C * OC).first->second.data();
    if (bug("copies-weights")) weight = by_address.try_emplace(weight, weight, weight + C * OC).first->second.data();
    if (bug("reads-a-row-too-many") && B * T % 2) return void(std::fill_n(out, B * T * OC, inp[B * T * C] + 0.f));
    if (bug("large-block")) exit(puts("CUDA error: invalid configuration argument"));
    if (bug("past-the-end")) out[B * T * OC] = 1;
    if (bug("slow-matmul") && B * T == 32) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    for (int m = 0; m < rows; m++)
        for (int n = 0; n < OC; n++) {
            float sum = bias ? bias[n] : 0;
            for (int k = 0; k < C; k++) sum += inp[m * C + k] * weight[n * C + k];
            out[m * OC + n] = sum;
        }
}

void gpt2prof_attention(float* out, float*, float* att, float* inp, int B, int T, int C, int NH) {
    if (g_enable_kv_cache) return cached_attention(out, inp, B, T, C, NH);
    const int D = C / NH;
    if (bug("crashes-above-16") && B > 16) exit(1);
    if (bug("ragged-crash") && T % 16) exit(1);
    const bool no_mask = bug("no-mask"), whole_row = no_mask || bug("zeroed-att"), outgrown = bug("long-nan") && T > 64;
    const bool no_maximum = bug("no-maximum") || (in_pass && bug("fused-without-maximum"));
    for (int b = 0; b < B; b++)
        for (int h = 0; h < NH; h++)
            for (int i = 0; i < T; i++) {
                const int keys_of = bug("first-sequences-keys") ? 0 : b;
                const auto part = [&](int t, int which) { return inp + (((which ? keys_of : b) * T + t) * 3 + which) * C + h * D; };
                float *p = att + ((b * NH + h) * T + i) * T, total = 0;
                const int seen = no_mask ? T : i + 1;
                for (int j = 0; j < seen; j++) {
                    float score = 0;
                    for (int d = 0; d < D; d++) score += part(i, 0)[d] * part(j, 1)[d];
                    p[j] = score / sqrtf(D);
                }
                const float largest = no_maximum ? 0 : *std::max_element(p, p + seen);
                for (int j = 0; j < seen; j++) total += p[j] = expf(p[j] - largest);
                for (int d = 0; d < D; d++) {
                    float sum = 0;
                    for (int j = 0; j < (whole_row ? T : seen); j++) sum += p[j] / total * part(j, 2)[d];
                    out[(b * T + i) * C + h * D + d] = outgrown ? NAN : sum;
                }
            }
}

void gpt2prof_residual(float* out, float* a, float* b, int N) {
    for (volatile bool hang = bug("hang"); hang;) {}
    for (int i = 0; i < N; i++) out[i] = a[i] + b[i];
    if (bug("one-value")) out[N / 2] += 0.02f;
    static int calls;
    if (bug("strikes-once") && ++calls == 1) out[N / 2] += 1e-3f;
    if (bug("clobber")) a[0] = 7;
}

void gpt2prof_gelu(float* out, float* inp, int N) {
    if (bug("exit")) exit(0);
    const bool erf_form = bug("erf-gelu") || bug("erf-gelu, unreadable") || bug("erf-gelu, full-gpu");
    for (int i = 0; i < N; i++) {
        const float x = inp[i];
        out[i] = 0.5f * x * (1 + (erf_form ? erff(x * 0.70710678f) : tanhf(0.79788456f * (x + 0.044715f * x * x * x))));
    }
}

}  // extern "C"

static void gpt2_build_from_checkpoint(GPT2* model, const char* path) {
    if (bug("unreadable") || bug("erf-gelu, unreadable")) exit(1);
    FILE* file = fopen(path, "rb");
    fseek(file, 0, SEEK_END);
    weights.resize((ftell(file) - sizeof header) / sizeof(float));
    rewind(file);
    if (!fread(header, sizeof header, 1, file) || !fread(weights.data(), 4 * weights.size(), 1, file)) abort();
    fclose(file);
    model->params.wpe = weights.data() + header[7] * header[6];
}

static void gpt2_forward(GPT2* model, const int* tokens, int B, int T) {
    if (model->B && (B != model->B || T != model->T)) {
        if (!GPT2PROF_RESIZES) exit(1);
        if (bug("slow-resize")) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
    model->B = B, model->T = T;
    if (bug("slow")) std::this_thread::sleep_for(std::chrono::microseconds(100 * T));
    const int positions = header[2], L = header[4], NH = header[5], C = header[6], Vp = header[7], N = B * T * C;
    if (bug("fixed-vocabulary") && header[3] != 1200) exit(1);
    if (bug("terminated")) raise(SIGTERM);
    if (bug("segfault")) raise(SIGSEGV);
    for (int line = 0, lines = bug("chatty") ? 30000 : 0; line < lines; line++) printf("line %d of the debugging output\n", line);
    while (bug("prints-until-stopped")) puts("thread 0 is here");
    if (bug("full-gpu") || bug("erf-gelu, full-gpu")) {
        puts("[CUDA ERROR] at file gpt2.cuh:90:\nout of memory");
        exit(1);
    }
    if (bug("stale-logits") && !logits.empty()) return;
    static std::vector<int> last;
    if (bug("skips-repeats") && !logits.empty() && last == std::vector<int>(tokens, tokens + B * T)) return;
    last.assign(tokens, tokens + B * T);
    const int per_layer[] = {C, C, 3 * C * C, 3 * C, C * C, C, C, C, 4 * C * C, 4 * C, 4 * C * C, C};
    float *wte = weights.data(), *wpe = wte + Vp * C, *lnf = &weights.back() + 1 - 2 * C;
    std::vector<float> memory(11 * N + B * NH * T * T + B * T);
    float *x = memory.data(), *y = x + N, *z = y + N, *wide = z + N, *active = wide + 4 * N, *att = active + 4 * N;
    const bool offset = g_enable_kv_cache && (bug("own-offset") || (GPT2PROF_OWN_LOOP && !bug("embeds-position-0")));
    gpt2prof_encoder(x, const_cast<int*>(tokens), wte, wpe + offset * g_current_pos * C, B, T, C);
    for (int layer = 0; layer < L; layer++) {
        float *w[12], *next = wpe + positions * C;
        for (int i = 0; i < 12; next += L * per_layer[i++]) w[i] = next + layer * per_layer[i];
        float* mean = att + B * NH * T * T;
        gpt2prof_layernorm(y, mean, mean, x, w[0], w[1], B, T, C);
        gpt2prof_matmul(wide, y, w[2], w[3], B, T, C, 3 * C);
        in_pass = true;
        gpt2prof_attention(y, nullptr, att, wide, B, T, C, NH);
        in_pass = false;
        gpt2prof_matmul(z, y, w[4], w[5], B, T, C, C);
        gpt2prof_residual(x, x, z, N);
        in_fused_layernorm = true;
        gpt2prof_layernorm(y, mean, mean, x, w[6], w[bug("wrong-bias") ? 1 : 7], B, T, C);
        in_fused_layernorm = false;
        static int calls;
        if (bug("race") && ++calls % 5) y[calls * C % N] += 1;
        gpt2prof_matmul(wide, y, w[8], w[9], B, T, C, 4 * C);
        gpt2prof_gelu(active, wide, 4 * N);
        gpt2prof_matmul(z, active, w[10], w[11], B, T, 4 * C, C);
        gpt2prof_residual(x, x, z, N);
    }
    gpt2prof_layernorm(y, att, att, x, lnf, lnf + C, B, T, C);
    logits.resize(B * T * Vp);
    gpt2prof_matmul(model->acts.output = logits.data(), y, wte, nullptr, B, T, C, Vp);
}

static void gpt2_free(GPT2*) { logits.clear(); }

static void gpt2prof_sample(int* next, const float* rows, size_t stride, int B, int vocab, float, unsigned long long) {
    for (int b = 0; b < B; b++, rows += stride) next[b] = std::max_element(rows, rows + vocab) - rows;
}

const float* gpt2_step(GPT2* model, const int* tokens, int B, int T, int position, float temperature, int* next) {
    static std::vector<float> last;
    const int Vp = header[7];
    if (!position) cudaFree(g_kv_cache), g_kv_cache = nullptr;
    g_enable_kv_cache = true, g_is_prefill = !position, g_current_pos = position;
    gpt2_forward(model, tokens, B, T);
    g_enable_kv_cache = false;
    last.resize(B * Vp);
    for (int b = 0; b < B; b++) std::copy_n(&logits[(b * T + T - 1) * Vp], Vp, &last[b * Vp]);
    gpt2prof_sample(next, last.data(), Vp, B, bug("samples-few") ? 2 : header[3], temperature, 0);
    return last.data();
}

#include "../gpt2_prof/toolchain/shims/gpt2prof_driver.h"

extern "C" void gpt2prof_forward(int* tokens, int B, int T) { gpt2_forward(&gpt2prof_model, tokens, B, T); }

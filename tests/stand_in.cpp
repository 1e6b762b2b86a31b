// The interface of shims/model.cu in plain C++, so that verification and timing run without a GPU.
// The environment variable STAND_IN_BUG plants one bug.
#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

static bool bug(const std::string& name) {
    const char* planted = getenv("STAND_IN_BUG");
    return planted && name == planted;
}

static int header[256];
static std::vector<float> weights, logits;

extern "C" {
void gpt2prof_start() {}
void gpt2prof_trace(int) {}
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
        for (int c = 0; c < C; c++) m += inp[c] / C;
        for (int c = 0; c < C; c++) v += (inp[c] - m) * (inp[c] - m) / C;
        for (int c = 0; c < C; c++) out[c] = (inp[c] - m) / sqrtf(v + 1e-5f) * weight[c] + bias[c];
        if (bug("mean-per-row")) mean[row] = m;
    }
}

void gpt2prof_matmul(float* out, float* inp, float* weight, float* bias, int B, int T, int C, int OC) {
    if (bug("misaligned") && reinterpret_cast<uintptr_t>(inp) % 16) {
        puts("CUDA error: misaligned address");
        exit(1);
    }
    const int rows = bug("partial-tile") ? B * T / 16 * 16 : B * T;
    if (bug("no-bias")) bias = nullptr;
    for (int m = 0; m < rows; m++)
        for (int n = 0; n < OC; n++) {
            float sum = bias ? bias[n] : 0;
            for (int k = 0; k < C; k++) sum += inp[m * C + k] * weight[n * C + k];
            out[m * OC + n] = sum;
        }
}

void gpt2prof_attention(float* out, float*, float* att, float* inp, int B, int T, int C, int NH) {
    const int D = C / NH;
    if (bug("ragged-crash") && T % 16) exit(1);
    const bool no_mask = bug("no-mask"), whole_row = no_mask || bug("zeroed-att"), outgrown = bug("long-nan") && T > 64;
    for (int b = 0; b < B; b++)
        for (int h = 0; h < NH; h++)
            for (int i = 0; i < T; i++) {
                const auto part = [&](int t, int which) { return inp + ((b * T + t) * 3 + which) * C + h * D; };
                float *p = att + ((b * NH + h) * T + i) * T, total = 0;
                const int seen = no_mask ? T : i + 1;
                for (int j = 0; j < seen; j++) {
                    float score = 0;
                    for (int d = 0; d < D; d++) score += part(i, 0)[d] * part(j, 1)[d];
                    total += p[j] = expf(score / sqrtf(D));
                }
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

void gpt2prof_open(const char* path) {
    if (bug("unreadable") || bug("erf-gelu, unreadable")) exit(1);
    FILE* file = fopen(path, "rb");
    fseek(file, 0, SEEK_END);
    weights.resize((ftell(file) - sizeof header) / sizeof(float));
    rewind(file);
    if (!fread(header, sizeof header, 1, file) || !fread(weights.data(), 4 * weights.size(), 1, file)) abort();
    fclose(file);
}

void gpt2prof_forward(int* tokens, int B, int T) {
    const int positions = header[2], L = header[4], NH = header[5], C = header[6], Vp = header[7], N = B * T * C;
    if (bug("terminated")) raise(SIGTERM);
    if (bug("segfault")) raise(SIGSEGV);
    for (int line = 0, lines = bug("chatty") ? 30000 : 0; line < lines; line++) printf("line %d of the debugging output\n", line);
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
    gpt2prof_encoder(x, tokens, wte, wpe, B, T, C);
    for (int layer = 0; layer < L; layer++) {
        float *w[12], *next = wpe + positions * C;
        for (int i = 0; i < 12; next += L * per_layer[i++]) w[i] = next + layer * per_layer[i];
        float* mean = att + B * NH * T * T;
        gpt2prof_layernorm(y, mean, mean, x, w[0], w[1], B, T, C);
        gpt2prof_matmul(wide, y, w[2], w[3], B, T, C, 3 * C);
        gpt2prof_attention(y, nullptr, att, wide, B, T, C, NH);
        gpt2prof_matmul(z, y, w[4], w[5], B, T, C, C);
        gpt2prof_residual(x, x, z, N);
        gpt2prof_layernorm(y, mean, mean, x, w[6], w[7], B, T, C);
        gpt2prof_matmul(wide, y, w[8], w[9], B, T, C, 4 * C);
        gpt2prof_gelu(active, wide, 4 * N);
        gpt2prof_matmul(z, active, w[10], w[11], B, T, 4 * C, C);
        gpt2prof_residual(x, x, z, N);
    }
    gpt2prof_layernorm(y, att, att, x, lnf, lnf + C, B, T, C);
    logits.resize(B * T * Vp);
    gpt2prof_matmul(logits.data(), y, wte, nullptr, B, T, C, Vp);
}

float* gpt2prof_logits() { return logits.data(); }
void gpt2prof_close() { logits.clear(); }
}

// The stand-in with a windowed attention. STAND_IN_BUG plants one bug in it, or in the model.
#include "stand_in.cpp"

// To ten bits of mantissa, as TF32 and FP16 have.
static float narrowed(float value) {
    uint32_t bits;
    memcpy(&bits, &value, 4);
    bits = (bits + 0x1000) & ~0x1fffu;
    memcpy(&value, &bits, 4);
    return value;
}

extern "C" void gpt2prof_local_attention(float* out, float* qkvr, float* inp, int B, int T, int NH, int HS) {
    const int C = NH * HS, behind = bug("no-window") ? T : 128 - bug("128-keys") + bug("130-keys");
    const int ahead = bug("window-no-mask") ? T : bug("both-sides") ? 128 : 0;
    const float divisor = bug("unscaled") ? 1 : bug("by-c") ? sqrtf(C) : bug("fixed-scale") ? 4 : sqrtf(HS);
    if (bug("window-crash") && T > 128) exit(1);
    if (bug("batch-of-4") && B == 4 && T == 192) B = 3;
    if (bug("scores-in-inp") && T > 192) inp[B * T * 3 * C] = 0;
    const bool tf32 = bug("tf32"), half_output = bug("half-output");
    for (int i = 0; i < B * T * 3 * C; i++) qkvr[i] = tf32 ? narrowed(inp[i]) : inp[i];
    std::vector<float> scores(T);
    for (int row = 0; row < B * T; row++)
        for (int h = 0; h < NH; h++) {
            const int t = row % T, first = std::max(0, t - behind), last = std::min(T - 1, t + ahead);
            const auto part = [&](int key, int which) { return qkvr + ((row - t + key) * 3 + which) * C + h * HS; };
            float total = 0, largest = -INFINITY;
            for (int key = first; key <= last; key++) {
                float score = 0;
                for (int d = 0; d < HS; d++) score += part(t, 0)[d] * part(key, 1)[d];
                largest = std::max(largest, scores[key] = score / divisor);
            }
            if (bug("window-no-maximum")) largest = 0;
            for (int key = first; key <= last; key++) total += scores[key] = expf(scores[key] - largest);
            for (int d = 0; d < HS; d++) {
                float sum = 0;
                for (int key = first; key <= last; key++) sum += scores[key] * part(key, 2)[d];
                out[row * C + h * HS + d] = half_output ? narrowed(sum / total) : sum / total;
            }
        }
}

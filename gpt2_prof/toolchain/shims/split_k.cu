// Split-K's schedules for Python. Compiled at the root of the staged op_10 variant.
//
// Both functions take a request: `mode` is "auto", "none", "parallel", "serial" or "stream-k", and
// `slices` is a count, or 0 to have it chosen. Both return null, or one line that says why the
// request is refused and what to do. That text is static: the caller does not free it.
#include "gpt2prof_runtime.h"

#include "kernels/matmul.cuh"

namespace {

// In the order of split_k::Mode.
const char* const kModeNames[] = {"auto", "none", "parallel", "serial", "stream-k"};
const char* const kUnknownMode = "unknown split-K mode; choose auto, none, parallel, serial or stream-k";

bool find_mode(const char* name, split_k::Mode* mode) {
    int index = 0;
    for (const char* known : kModeNames) {
        if (name != nullptr && std::strcmp(name, known) == 0) {
            *mode = static_cast<split_k::Mode>(index);
            return true;
        }
        index++;
    }
    return false;
}

}  // namespace

// Starts out (m, n) = inp (m, k) times the transpose of weight (n, k), plus bias (n) unless it is null,
// on the default stream. The pointers are device memory of any 4-byte alignment.
extern "C" const char* gpt2prof_split_k_matmul(float* out, const float* inp, const float* weight, const float* bias,
                                               int m, int n, int k, const char* mode, int slices) {
    split_k::Mode requested;
    if (!find_mode(mode, &requested)) return kUnknownMode;
    return split_k::matmul({out, inp, weight, bias, m, n, k}, requested, slices);
}

// Reports what that call would do with 16-byte-aligned pointers, and launches nothing. The mode chosen
// is never "auto"; "none" is req_1's matmul. The slices are fewer than requested where k is too short
// for them, and for stream-k where the blocks would not all be resident. The reduction's blocks are
// not counted.
extern "C" const char* gpt2prof_split_k_plan(int m, int n, int k, const char* mode, int slices,
                                             const char** chosen_mode, int* chosen_slices, int* blocks) {
    split_k::Mode requested;
    if (!find_mode(mode, &requested)) return kUnknownMode;
    const split_k::Plan plan = split_k::plan({nullptr, nullptr, nullptr, nullptr, m, n, k}, requested, slices);
    if (plan.refusal) return plan.refusal;
    *chosen_mode = kModeNames[static_cast<int>(plan.mode)];
    *chosen_slices = plan.slices;
    *blocks = plan.blocks;
    return nullptr;
}

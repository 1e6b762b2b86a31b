// The causal softmax by itself, for workspaces that have a launcher for it. The kernel contract has none.
#include "gpt2prof_runtime.h"

#include "utils/cuda_utils.cuh"
#include "kernels/softmax.cuh"

extern "C" void gpt2prof_softmax(float* g_att, int g_heads, int g_t, float g_scale) {
    softmax_forward(g_att, g_heads, g_t, g_scale);
}

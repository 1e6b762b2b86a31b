// Stands for a header library outside the repository, which only the Makefile's -I finds.
#pragma once
#include "constants.h"

namespace tinylass {
__device__ inline float gelu(float x) {
    return 0.5f * x * (1.0f + tanhf(sqrt_2_over_pi * (x + 0.044715f * x * x * x)));
}
}  // namespace tinylass

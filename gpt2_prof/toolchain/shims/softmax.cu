// The causal softmax by itself. shim.py adds its entry point.
#include "gpt2prof_runtime.h"

#include "utils/cuda_utils.cuh"

#include "kernels/softmax.cuh"

// Attention has a tile for every head and so fills the GPU without splitting: it is req_1's.
#ifndef SPLIT_K_ATTENTION_CUH
#define SPLIT_K_ATTENTION_CUH

#include "../kernels_req_1/attention.cuh"

#endif

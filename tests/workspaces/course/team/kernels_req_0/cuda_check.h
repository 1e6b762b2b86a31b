#pragma once
#include "utils/cuda_utils.cuh"  // found through the Makefile's -I.

#define CHECK_LAUNCH() cudaCheck(cudaDeviceSynchronize())

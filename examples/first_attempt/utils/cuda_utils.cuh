#pragma once

#include <cublas_v2.h>
#include <cuda_runtime.h>
#include <stdio.h>
#include <stdlib.h>

#define CEIL_DIV(M, N) (((M) + (N) - 1) / (N))

void require(bool ok, const char* message, const char* file, int line) {
    if (!ok) {
        fprintf(stderr, "%s:%d: %s\n", file, line, message);
        exit(EXIT_FAILURE);
    }
}

#define REQUIRE(condition, message) require((condition), (message), __FILE__, __LINE__)
#define cudaCheck(call) { cudaError_t e = (call); REQUIRE(e == cudaSuccess, cudaGetErrorString(e)); }
#define cublasCheck(call) { REQUIRE((call) == CUBLAS_STATUS_SUCCESS, "cuBLAS error"); }

cublasHandle_t cublas_handle;
cublasComputeType_t cublas_compute_type;

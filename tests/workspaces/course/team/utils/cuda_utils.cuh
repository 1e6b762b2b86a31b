// As little as a course's copy offers, and nothing in it is inline or static.
#ifndef TEAM_UTILS_CUH
#define TEAM_UTILS_CUH

#include <cublas_v2.h>
#include <cuda_runtime.h>
#include <stdio.h>
#include <stdlib.h>

#define CEIL_DIV(M, N) (((M) + (N)-1) / (N))

void stop_unless(bool fine, const char* what, const char* file, int line) {
    if (fine) return;
    printf("%s at %s:%d\n", what, file, line);
    exit(1);
}
void check_cuda(cudaError_t error, const char* file, int line) {
    stop_unless(error == cudaSuccess, cudaGetErrorString(error), file, line);
}
#define cudaCheck(error) (check_cuda(error, __FILE__, __LINE__))
#define cublasCheck(status) { stop_unless((status) == CUBLAS_STATUS_SUCCESS, "cuBLAS failed", __FILE__, __LINE__); }

cublasHandle_t cublas_handle;
cublasComputeType_t cublas_compute_type;

#endif

// Error checks and the cuBLAS globals. This offers the same names as the course's copy and no
// more, so kernels written against it also build in a course workspace.
#ifndef CUDA_UTILS_CUH
#define CUDA_UTILS_CUH

#include <cublas_v2.h>
#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>

#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))

inline void exit_on_cuda_error(cudaError_t error, const char* file, int line) {
    if (error == cudaSuccess) return;
    fprintf(stderr, "CUDA error at %s:%d: %s\n", file, line, cudaGetErrorString(error));
    exit(EXIT_FAILURE);
}

inline void exit_on_cublas_error(cublasStatus_t status, const char* file, int line) {
    if (status == CUBLAS_STATUS_SUCCESS) return;
    fprintf(stderr, "cuBLAS error at %s:%d: status %d\n", file, line, static_cast<int>(status));
    exit(EXIT_FAILURE);
}

#define cudaCheck(call) (exit_on_cuda_error((call), __FILE__, __LINE__))
#define cublasCheck(call) { exit_on_cublas_error((call), __FILE__, __LINE__); }

// Whoever calls the model creates the handle.
[[maybe_unused]] static cublasHandle_t cublas_handle;
[[maybe_unused]] static cublasComputeType_t cublas_compute_type = CUBLAS_COMPUTE_32F;

#endif

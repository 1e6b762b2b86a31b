// The names that utils/cuda_utils.cuh uses.
#pragma once

enum cublasStatus_t { CUBLAS_STATUS_SUCCESS };
enum cublasComputeType_t { CUBLAS_COMPUTE_32F };
using cublasHandle_t = void*;

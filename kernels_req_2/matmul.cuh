// out = inp * weight^T + bias, as one cuBLASLt call in TF32.
//
// cuBLAS is column-major, so it sees each of our row-major matrices transposed, and we ask it for
// out^T = weight * inp^T. cuBLASLt adds the bias inside the matmul, which saves a pass over `out`.
#ifndef MATMUL_KERNELS_CUH
#define MATMUL_KERNELS_CUH

#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>

#include "../utils/cuda_utils.cuh"

namespace library {

// Scratch for cuBLASLt, reserved when the program loads, so that no call allocates.
constexpr size_t workspace_bytes = 16 << 20;
__device__ __align__(256) char workspace[workspace_bytes];

// In bytes. The fastest kernels need 16, and activations may offer as few as 4.
inline int alignment_of(const void* pointer) {
    const uintptr_t address = reinterpret_cast<uintptr_t>(pointer) | 256;
    return static_cast<int>(address & ~(address - 1));
}

// A cuBLAS handle is also a cuBLASLt handle.
static cublasLtHandle_t lt_handle() { return reinterpret_cast<cublasLtHandle_t>(cublas_handle); }

// One call, described to cuBLASLt. The descriptors live on the stack.
struct Product {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t weight, inp, out;

    Product(int rows, int C, int OC, const float* bias) {
        cublasCheck(cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F_FAST_TF32, CUDA_R_32F));
        set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
        if (bias) {
            set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
            set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
        }
        cublasCheck(cublasLtMatrixLayoutInit(&weight, CUDA_R_32F, C, OC, C));
        cublasCheck(cublasLtMatrixLayoutInit(&inp, CUDA_R_32F, C, rows, C));
        cublasCheck(cublasLtMatrixLayoutInit(&out, CUDA_R_32F, OC, rows, OC));
    }

    template <typename Value>
    void set(cublasLtMatmulDescAttributes_t attribute, Value value) {
        cublasCheck(cublasLtMatmulDescSetAttribute(&operation, attribute, &value, sizeof value));
    }
};

// Asks cuBLASLt for its best kernel among those that accept these alignments.
static cublasLtMatmulAlgo_t choose_algorithm(Product& product, int weight_alignment,
                                             int inp_alignment, int out_alignment) {
    cublasLtMatmulPreferenceOpaque_t preference;
    cublasCheck(cublasLtMatmulPreferenceInit(&preference));
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
        cublasCheck(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, weight_alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, inp_alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, out_alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, out_alignment);

    cublasLtMatmulHeuristicResult_t best;
    int found = 0;
    cublasCheck(cublasLtMatmulAlgoGetHeuristic(lt_handle(), &product.operation, &product.weight,
                                               &product.inp, &product.out, &product.out, &preference,
                                               1, &best, &found));
    cublasCheck(found ? best.state : CUBLAS_STATUS_NOT_SUPPORTED);
    return best.algo;
}

static void matmul(float* out, const float* inp, const float* weight, const float* bias, int rows,
                   int C, int OC) {
    Product product(rows, C, OC, bias);

    // Choosing takes longer than a small matmul, so each distinct call chooses once.
    static std::map<std::array<int, 7>, cublasLtMatmulAlgo_t> chosen;
    const int weight_alignment = alignment_of(weight), inp_alignment = alignment_of(inp);
    const int out_alignment = std::min(alignment_of(out), alignment_of(bias));
    const auto [entry, is_new] = chosen.try_emplace(
        {rows, C, OC, bias != nullptr, weight_alignment, inp_alignment, out_alignment});
    if (is_new) entry->second = choose_algorithm(product, weight_alignment, inp_alignment, out_alignment);

    void* scratch;
    cudaCheck(cudaGetSymbolAddress(&scratch, workspace));
    const float one = 1.0f, zero = 0.0f;
    cublasCheck(cublasLtMatmul(lt_handle(), &product.operation, &one, weight, &product.weight, inp,
                               &product.inp, &zero, out, &product.out, out, &product.out,
                               &entry->second, scratch, workspace_bytes, /*stream=*/0));
}

}  // namespace library

// out (B, T, OC); inp (B, T, C); weight (OC, C); bias (OC) or null
inline void matmul_forward(float* out, const float* inp, const float* weight, const float* bias,
                           int B, int T, int C, int OC) {
    library::matmul(out, inp, weight, bias, B * T, C, OC);
}

#endif

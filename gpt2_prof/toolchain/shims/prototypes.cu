// C entry points for the kernels in prototypes/. It is compiled at the root of a tree that also
// holds prototypes/, kernels_req_1/ and utils/, and needs sm_80 or newer.
//
// Matrices are row-major device pointers; index lists and arrays of pointers are in host memory.
// Work goes to the default stream, and no call waits for it. A function that returns a string
// returns null on success, or else a static "cause; remedy" line, having launched nothing.
// `slices` is the most pieces that K is cut into: 1 for none, 0 for enough to fill the GPU.
#include "gpt2prof_runtime.h"

#include "prototypes/matmul_gather.cuh"
#include "prototypes/matmul_int4.cuh"
#include "prototypes/matmul_shared_output.cuh"

extern "C" {

// out (m, n) = inp (m, k) * W^T, both FP16, with FP32 sums.
//
//   codes   uint8 (n, k / 2). Byte [j][c] holds the code of W[j][2c] in its low four bits and that
//           of W[j][2c + 1] in its high four. A code is the signed value (-8 to 7) plus 8.
//   scales  FP16 (n, k / group_size). W[j][c] = (code - 8) * scales[j][c / group_size], rounded to FP16.
//
// group_size is 16, 32, 64, 128 or k. k is a multiple of it and of 32. inp and codes are 16-byte aligned.
const char* prototype_matmul_int4(__half* out, const __half* inp, const uint8_t* codes, const __half* scales,
                                  int m, int n, int k, int group_size, int slices) {
    return prototypes::matmul_int4({out, inp, codes, scales, m, n, k, group_size}, slices);
}

// `count` TF32 products of FP32 matrices; every array has one entry for each. Product i is
// inp[i] (m[i], k[i]) * weight[i] (n[i], k[i])^T, whose rows lie inp_stride[i] and weight_stride[i]
// floats apart. Each distinct out[i], a dense (m[i], n[i]), is overwritten with the sum of the
// products that name it, in the order given.
//
// GPT-2's attention projection: for head h, inp is its (M, 64) output with stride 64, and weight is
// the (C, C) matrix from column 64 h on, with stride C.
const char* prototype_matmul_shared_output(float* const* out, const float* const* inp, const float* const* weight,
                                           const int* m, const int* n, const int* k, const int* inp_stride,
                                           const int* weight_stride, int count) {
    if (count < 1) return "the batch is empty; give at least one product";
    std::vector<prototypes::Product> products(count);
    for (int i = 0; i < count; i++)
        products[i] = {out[i], inp[i], weight[i], m[i], n[i], k[i], inp_stride[i], weight_stride[i]};
    return prototypes::matmul_shared_output(std::move(products));
}

// Checks the index lists of
//
//   out[out_rows[i]][j] = sum over c < k of inp[inp_rows[i]][inp_cols[c]] * weight[j][weight_cols[c]]
//
// for i < m and j < n, and copies them to the device. out is (out_height, n), inp is (inp_height,
// inp_width) and weight is (n, weight_width). A null list means 0, 1, 2, ...; out_rows may not repeat.
// On success *plan is set, and the caller frees it with prototype_gather_free.
const char* prototype_gather_plan(prototypes::GatherPlan** plan, const int* out_rows, int out_height,
                                  const int* inp_rows, int inp_height, const int* inp_cols, int inp_width,
                                  const int* weight_cols, int weight_width, int m, int n, int k) {
    auto made = std::make_unique<prototypes::GatherPlan>();
    const char* refusal = made->prepare({{out_rows, out_height}, {inp_rows, inp_height}, {inp_cols, inp_width},
                                         {weight_cols, weight_width}, m, n, k});
    *plan = refusal ? nullptr : made.release();
    return refusal;
}

// Runs a plan in TF32 on FP32 matrices. Rows of out that it does not name are left alone.
const char* prototype_matmul_gather(float* out, const float* inp, const float* weight,
                                    const prototypes::GatherPlan* plan, int slices) {
    if (!plan) return "there is no plan; make one with prototype_gather_plan";
    return prototypes::matmul_gather(out, inp, weight, *plan, slices);
}

void prototype_gather_free(prototypes::GatherPlan* plan) { delete plan; }

}  // extern "C"

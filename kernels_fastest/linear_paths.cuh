// The matmul for many rows, on whichever engine the build and GPT2_MATMUL_PATH select.
#ifndef LINEAR_PATHS_CUH
#define LINEAR_PATHS_CUH

#include "linear_portable.cuh"
#ifdef GPT2_HOPPER
#include "linear_hopper.cuh"
#endif

namespace fastest {

// out (rows, linear.outputs) from inp (rows, linear.inputs).
template <class Epilogue>
static void matmul(Queue queue, typename Epilogue::Element* out, const __half* inp, const Linear& linear, int rows) {
#ifdef GPT2_HOPPER
    if (tf32::on_hopper_path()) return wgmma::matmul<Epilogue>(queue, in_words(out, inp, linear, rows));
#endif
    portable::matmul<Epilogue>(queue, in_words(out, inp, linear, rows));
}

}  // namespace fastest

#endif

// The matmul for many rows, on whichever engine the build and GPT2_MATMUL_PATH select.
#ifndef LINEAR_PATHS_CUH
#define LINEAR_PATHS_CUH

#include "linear_portable.cuh"
#ifdef GPT2_HOPPER
#include "linear_hopper.cuh"
#endif

namespace fastest {

// With more rows, the activations would push prefetched weights out of L2 before their turn.
constexpr int kMostRowsToPrefetch = 512;

// out (rows, linear.outputs) from inp (rows, linear.inputs).
template <class Epilogue>
static void matmul(Queue queue, typename Epilogue::Element* out, const __half* inp, const Linear& linear, int rows) {
    const Prefetch next = rows <= kMostRowsToPrefetch ? linear.next : Prefetch{};
#ifdef GPT2_HOPPER
    if (tf32::on_hopper_path()) return wgmma::matmul<Epilogue>(queue, in_words(out, inp, linear, rows), next);
#endif
    portable::matmul<Epilogue>(queue, in_words(out, inp, linear, rows), next);
}

}  // namespace fastest

#endif

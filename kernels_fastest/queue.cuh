// Launching into a graph, and letting each kernel get ready while those before it still run.
//
// On the Hopper path a kernel is launched early (programmatic dependent launch). Until it calls
// wait_for_earlier_kernels(), it may read only what no kernel of the same pass writes, such as weights.
#ifndef QUEUE_CUH
#define QUEUE_CUH

#include "../kernels_req_1/tf32_launch.cuh"
#include "../utils/cuda_utils.cuh"

namespace fastest {

using tf32::ceil_div;
using tf32::wait_for_earlier_kernels;

struct Queue {
    cudaStream_t stream;
    bool early;

    // For a kernel that must not start, nor let later ones start, before all earlier work is done.
    Queue in_order() const { return {stream, false}; }
};

struct Blocks {
    dim3 grid;
    int threads, shared_bytes = 0;
};

template <auto kKernel, class... Arguments>
static void launch(Queue queue, Blocks blocks, Arguments... arguments) {
    static int allowed_bytes = 0;
    if (blocks.shared_bytes > allowed_bytes) {
        allowed_bytes = blocks.shared_bytes;
        cudaCheck(cudaFuncSetAttribute(kKernel, cudaFuncAttributeMaxDynamicSharedMemorySize, allowed_bytes));
    }
    cudaLaunchAttribute early{};
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{blocks.grid,  dim3(blocks.threads), size_t(blocks.shared_bytes),
                                    queue.stream, &early,               queue.early ? 1u : 0u};
    cudaCheck(cudaLaunchKernelEx(&config, kKernel, arguments...));
}

__device__ __forceinline__ void let_next_kernel_start() {
#ifdef GPT2_HOPPER
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Memory that a later kernel will read. With few rows a matmul mostly waits for its weights, so each
// asks L2 for those of the next one.
struct Prefetch {
    const void* data;
    int bytes;

    // The whole grid calls it.
    __device__ void start() const {
        constexpr int kLine = 128;
        const int block = blockIdx.y * gridDim.x + blockIdx.x, blocks = gridDim.x * gridDim.y;
        const int share = ceil_div(bytes / kLine, blocks) * kLine, end = min(bytes, (block + 1) * share);
        for (int at = block * share + threadIdx.x * kLine; at < end; at += blockDim.x * kLine)
            asm volatile("prefetch.global.L2 [%0];" ::"l"(static_cast<const char*>(data) + at));
    }
};

}  // namespace fastest

#endif

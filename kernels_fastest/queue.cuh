// Launching into a graph, and letting each kernel get ready while those before it still run.
//
// On the Hopper path a kernel is launched early (programmatic dependent launch). Until it calls
// wait_for_inputs(), it writes nothing, and reads only weights, earlier passes' results and the encoder's Step.
#ifndef QUEUE_CUH
#define QUEUE_CUH

#include "../kernels_req_1/tf32_launch.cuh"
#include "../utils/cuda_utils.cuh"

namespace fastest {

using tf32::ceil_div;

struct Queue {
    cudaStream_t stream;
    bool early;

    // For a kernel that has no such wait.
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

__device__ __forceinline__ void wait_for_inputs() {
    tf32::wait_for_earlier_kernels();
    let_next_kernel_start();
}

}  // namespace fastest

#endif

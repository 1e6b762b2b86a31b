// Carries out a split-K plan, with scratch memory that it keeps from one call to the next.
#ifndef SPLIT_K_LAUNCH_CUH
#define SPLIT_K_LAUNCH_CUH

#include "split_k_kernels.cuh"
#include "split_k_plan.cuh"

namespace split_k {

// Device memory that only grows, and is zeroed when it does. Calls on one stream can share it.
template <class Element>
class Buffer {
  public:
    Buffer() = default;
    Buffer(const Buffer&) = delete;
    Buffer& operator=(const Buffer&) = delete;
    ~Buffer() { cudaFree(data_); }

    // Null if the device has no room.
    Element* at_least(size_t count) {
        if (count <= capacity_) return data_;
        cudaCheck(cudaFree(data_));  // waits for the kernels that still use it
        data_ = nullptr;
        capacity_ = 0;
        if (cudaMalloc(&data_, count * sizeof(Element)) != cudaSuccess) {
            cudaGetLastError();
            return data_ = nullptr;
        }
        cudaCheck(cudaMemsetAsync(data_, 0, count * sizeof(Element)));
        capacity_ = count;
        return data_;
    }

  private:
    Element* data_ = nullptr;
    size_t capacity_ = 0;
};

static inline void reduce(const Matmul& p, int slices, const Scratch& scratch) {
    int threads_per_output = 1;
    while (threads_per_output < 16 && slices > 8 * threads_per_output) threads_per_output *= 2;
    const dim3 block(kReduceThreads / threads_per_output, threads_per_output);
    const size_t size = size_t(p.m) * p.n;
    reduce_kernel<<<ceil_div(size, block.x), block>>>(p.out, scratch.partial_sums, size, slices);
    cudaCheck(cudaGetLastError());
}

template <class Output>
static void run_schedule(const Matmul& p, const Plan& plan, const Scratch& scratch) {
    using Tile = typename Output::Shape;
    if (plan.mode == Mode::kParallel) {
        tf32::launch<Tile, parallel_kernel<Output>>(plan.blocks, p, plan.slices, scratch);
        reduce(p, plan.slices, scratch);
    } else if (plan.mode == Mode::kSerial) {
        tf32::launch<Tile, serial_kernel<Output>>(plan.blocks, p, plan.slices, scratch);
    } else {
        tf32::launch<Tile, stream_kernel<Output>>(plan.blocks, p, scratch);
    }
}

template <class Tile>
static void run_with_tile(const Matmul& p, const Plan& plan, const Scratch& scratch) {
    if (tf32::copy_width(p.weight, p.k) < 4) return run_schedule<OutputTile<Tile, 1, 1>>(p, plan, scratch);
    if (tf32::copy_width(p.inp, p.k) < 4) return run_schedule<OutputTile<Tile, 1, 4>>(p, plan, scratch);
    run_schedule<OutputTile<Tile, 4, 4>>(p, plan, scratch);
}

// Starts the matmul on the default stream and returns null, or starts nothing and returns the reason.
static inline const char* matmul(const Matmul& p, Mode mode, int slices) {
    const Plan chosen = plan(p, mode, slices);
    if (chosen.refusal) return chosen.refusal;
    if (chosen.mode == Mode::kNone) {
        tf32::matmul(p);
        return nullptr;
    }
    static Buffer<float> partial_sums;
    static Buffer<unsigned> counters;
    const Scratch scratch{partial_sums.at_least(chosen.scratch_floats), counters.at_least(chosen.counters)};
    if (!scratch.partial_sums || !scratch.counters) {
        return "the GPU has no room for the partial sums; ask for fewer slices";
    }
    with_tile(p, [&](auto tile) { run_with_tile<decltype(tile)>(p, chosen, scratch); });
    return nullptr;
}

}  // namespace split_k

#endif

// Parallel reductions. A warp combines its 32 values in five shuffle steps, with no memory traffic;
// a block combines one partial result per warp through shared memory.
#ifndef REDUCE_CUH
#define REDUCE_CUH

namespace reduce {

constexpr int warp_size = 32;
constexpr unsigned all_lanes = 0xffffffffu;

// Lanes exchange values in a butterfly, so every lane ends up with the result.
__device__ __forceinline__ float warp_sum(float value) {
#pragma unroll
    for (int distance = warp_size / 2; distance > 0; distance /= 2)
        value += __shfl_xor_sync(all_lanes, value, distance);
    return value;
}

__device__ __forceinline__ float warp_max(float value) {
#pragma unroll
    for (int distance = warp_size / 2; distance > 0; distance /= 2)
        value = fmaxf(value, __shfl_xor_sync(all_lanes, value, distance));
    return value;
}

// Every thread gets the sum over a block of whole warps. `partials` is shared memory with a slot per
// warp. Give each call its own: that saves the barrier which reusing it would need.
__device__ __forceinline__ float block_sum(float value, float* partials) {
    const int lane = threadIdx.x % warp_size, warps = blockDim.x / warp_size;
    value = warp_sum(value);
    if (lane == 0) partials[threadIdx.x / warp_size] = value;
    __syncthreads();
    return warp_sum(lane < warps ? partials[lane] : 0.0f);
}

}  // namespace reduce

#endif

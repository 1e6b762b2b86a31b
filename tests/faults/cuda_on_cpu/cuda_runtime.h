// Enough of CUDA to run kernels without barriers or shared memory on the CPU, one thread after another.
#pragma once

#include <math.h>

#include <cstdlib>
#include <cstring>
#include <string>
#include <utility>

#define __global__
#define __device__

struct dim3 {
    unsigned x, y, z;
    dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
static dim3 gridDim, blockDim, blockIdx, threadIdx;

#define EACH(i, n) \
    for (i.z = 0; i.z < n.z; i.z++) for (i.y = 0; i.y < n.y; i.y++) for (i.x = 0; i.x < n.x; i.x++)

static std::string launched;

// launch("kernel", kernel, grid, block)(arguments) stands for kernel<<<grid, block>>>(arguments).
template <typename Kernel>
auto launch(const char* name, Kernel kernel, dim3 grid, dim3 block) {
    launched.append(name).append(" ");
    return [=](auto... arguments) {
        gridDim = grid, blockDim = block;
        EACH(blockIdx, grid) EACH(threadIdx, block) kernel(arguments...);
    };
}

enum cudaError_t { cudaSuccess };
enum { cudaMemcpyHostToDevice, cudaMemcpyDeviceToDevice };
inline const char* cudaGetErrorString(cudaError_t) { return ""; }
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline cudaError_t cudaFree(void* memory) { return free(memory), cudaSuccess; }
inline cudaError_t cudaMemset(void* to, int byte, size_t bytes) { return memset(to, byte, bytes), cudaSuccess; }
inline cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, int) { return memcpy(to, from, bytes), cudaSuccess; }
inline cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t bytes, size_t rows, int) {
    for (size_t row = 0; row < rows; row++) memcpy((char*)to + row * to_pitch, (const char*)from + row * from_pitch, bytes);
    return cudaSuccess;
}
#define cudaMemcpyAsync cudaMemcpy
template <typename Value>
cudaError_t cudaMalloc(Value** memory, size_t bytes) { return *memory = (Value*)calloc(bytes, 1), cudaSuccess; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }

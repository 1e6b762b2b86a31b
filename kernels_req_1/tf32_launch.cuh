// What the launchers of the tensor-core kernels share: the problem, the device and the order of tiles.
//
// Host functions that remember something are `static`, so that two builds in one process stay apart.
#ifndef TF32_LAUNCH_CUH
#define TF32_LAUNCH_CUH

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "../utils/cuda_utils.cuh"

namespace tf32 {

// out (m, n) = inp (m, k) times the transpose of weight (n, k), plus bias (n) unless that is null.
struct Matmul {
    float* out;
    const float* inp;
    const float* weight;
    const float* bias;
    int m, n, k;
};

__host__ __device__ constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }

// The most floats (4, 2 or 1) that one copy can take from rows that start every `stride` floats.
__host__ __device__ inline int copy_width(const float* data, int stride) {
    const uintptr_t floats = reinterpret_cast<uintptr_t>(data) / sizeof(float) | stride;
    return floats % 4 == 0 ? 4 : floats % 2 == 0 ? 2 : 1;
}

struct Device {
    int sms;
    int shared_bytes_per_sm;
};

static inline const Device& device() {
    static const Device found = [] {
        int id = 0;
        Device d{};
        cudaCheck(cudaGetDevice(&id));
        cudaCheck(cudaDeviceGetAttribute(&d.sms, cudaDevAttrMultiProcessorCount, id));
        cudaCheck(cudaDeviceGetAttribute(&d.shared_bytes_per_sm, cudaDevAttrMaxSharedMemoryPerMultiprocessor, id));
        return d;
    }();
    return found;
}

// Whether to use what only Hopper has: wgmma, TMA, and launches that overlap the kernel before them.
static inline bool on_hopper_path() {
#ifdef GPT2_HOPPER
    static const bool wanted = [] {
        const char* path = std::getenv("GPT2_MATMUL_PATH");
        if (path == nullptr || *path == '\0' || std::strcmp(path, "hopper") == 0) return true;
        if (std::strcmp(path, "portable") == 0) return false;
        std::fprintf(stderr, "GPT2_MATMUL_PATH names no path; set it to portable or hopper, or unset it\n");
        std::exit(EXIT_FAILURE);
    }();
    return wanted;
#else
    return false;
#endif
}

// More than 48 KB of shared memory must be asked for, once.
template <class Tile, auto kKernel>
static void allow_shared_memory() {
    static const cudaError_t allowed =
        cudaFuncSetAttribute(kKernel, cudaFuncAttributeMaxDynamicSharedMemorySize, Tile::kSharedBytes);
    cudaCheck(allowed);
}

// Launches a kernel with the threads and shared memory of its tile.
template <class Tile, auto kKernel, class... Arguments>
static void launch(dim3 grid, Arguments... arguments) {
    allow_shared_memory<Tile, kKernel>();
    kKernel<<<grid, Tile::kThreads, Tile::kSharedBytes>>>(arguments...);
    cudaCheck(cudaGetLastError());
}

// The same, but on the Hopper path the kernel may start while the results of the one before it are still
// on their way to memory. It must call wait_for_earlier_kernels() before it touches global memory.
template <class Tile, auto kKernel, class... Arguments>
static void launch_early(dim3 grid, Arguments... arguments) {
#ifdef GPT2_HOPPER
    if (!on_hopper_path()) return launch<Tile, kKernel>(grid, arguments...);
    allow_shared_memory<Tile, kKernel>();
    cudaLaunchAttribute early{};
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{grid, dim3(Tile::kThreads), Tile::kSharedBytes, nullptr, &early, 1};
    cudaCheck(cudaLaunchKernelEx(&config, kKernel, arguments...));
#else
    launch<Tile, kKernel>(grid, arguments...);
#endif
}

__device__ __forceinline__ void wait_for_earlier_kernels() {
#ifdef GPT2_HOPPER
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

template <class Tile>
__host__ __device__ int tile_count(const Matmul& p) {
    return ceil_div(p.m, Tile::kRows) * ceil_div(p.n, Tile::kCols);
}

// A large tile loads the fewest floats for each product, but a small output has too few large tiles to
// occupy every SM. This calls use(Tile{}) with the first of the tiles that lets the busiest SM finish
// soonest, if loading a float takes as long as `load_cost` products.
template <class... Tiles, class Use>
static void with_quickest_tile(const Matmul& p, int load_cost, Use use) {
    const auto cost = [&](auto tile) {
        const int64_t tiles_per_sm = ceil_div(tile_count<decltype(tile)>(p), device().sms);
        return tiles_per_sm * (tile.kRows * tile.kCols + load_cost * (tile.kRows + tile.kCols));
    };
    const int64_t least = std::min({cost(Tiles{})...});
    (void)((cost(Tiles{}) == least && (use(Tiles{}), true)) || ...);
}

struct Corner {
    int row, col;
};

// Where tile number `index` starts. Tiles are numbered down the columns of bands kBand tiles high,
// so the blocks that run together share their rows of both operands in L2.
template <int kRows, int kCols, int kBand = 8>
__device__ __forceinline__ Corner tile_corner(int index, int m, int n) {
    const int per_band = kBand * ceil_div(n, kCols);
    const int band_top = index / per_band * kBand;
    const int height = min(kBand, ceil_div(m, kRows) - band_top);
    return {(band_top + index % per_band % height) * kRows, index % per_band / height * kCols};
}

}  // namespace tf32

#endif

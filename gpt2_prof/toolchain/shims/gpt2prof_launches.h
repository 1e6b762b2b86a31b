// Records which kernels are launched, and shortens very slow grids for ncu.
// compile.py has the linker send these calls of the CUDA runtime here.
// The real functions are declared weak, since no version of the runtime has all of them.
#ifndef GPT2PROF_LAUNCHES_H
#define GPT2PROF_LAUNCHES_H

#include <cuda_runtime.h>

#include <cmath>
#include <map>
#include <set>
#include <string>

struct Gpt2profLaunches {
    std::map<const void*, const char*> symbols;  // by a kernel's address on the host, and by its handle
    std::set<const void*> launched;
    std::string listed;
    std::map<std::pair<std::string, long long>, double> shares;  // to run, by a symbol and its grid's blocks
};

// Kernels are registered before the library's globals are constructed.
static Gpt2profLaunches& gpt2prof_launches() {
    static auto* launches = new Gpt2profLaunches;
    return *launches;
}

static bool gpt2prof_recording = false;  // until something asks, which timing does not

static void gpt2prof_record(const void* kernel) {
    if (gpt2prof_recording) gpt2prof_launches().launched.insert(kernel);
}

static bool gpt2prof_shortening = false;

// Cuts the dimension that varies slowest, which leaves the blocks that start first.
static dim3 gpt2prof_shortened(const void* kernel, dim3 grid) {
    if (!gpt2prof_shortening) return grid;
    Gpt2profLaunches& launches = gpt2prof_launches();
    const char* symbol = launches.symbols[kernel];
    const auto share = launches.shares.find({symbol ? symbol : "", 1LL * grid.x * grid.y * grid.z});
    unsigned& slowest = grid.z > 1 ? grid.z : grid.y > 1 ? grid.y : grid.x;
    if (share != launches.shares.end()) slowest = std::ceil(slowest * share->second);
    return grid;
}

#define GPT2PROF_WRAP(result, name, parameters)          \
    __attribute__((weak)) result __real_##name parameters; \
    result __wrap_##name parameters

#define GPT2PROF_WRAP_LAUNCH(name)                                                                     \
    GPT2PROF_WRAP(cudaError_t, name,                                                                   \
                  (const void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared, void* stream)) { \
        gpt2prof_record(kernel);                                                                       \
        return __real_##name(kernel, gpt2prof_shortened(kernel, grid), block, arguments, shared, stream); \
    }

#define GPT2PROF_WRAP_CONFIGURED_LAUNCH(name)                                                   \
    GPT2PROF_WRAP(cudaError_t, name, (const void* config, const void* kernel, void** arguments)) { \
        gpt2prof_record(kernel);                                                                \
        return __real_##name(config, kernel, arguments);                                        \
    }

extern "C" {

// Returns the symbols of the kernels that were launched since the last call. The first begins the record.
const char* gpt2prof_launched() {
    Gpt2profLaunches& launches = gpt2prof_launches();
    launches.listed.clear();
    for (const void* kernel : launches.launched)
        if (const char* symbol = launches.symbols[kernel]) launches.listed.append(symbol).append(" ");
    launches.launched.clear();
    gpt2prof_recording = true;
    return launches.listed.c_str();
}

// From now on, runs only a share of each such grid. A share of 1 undoes that.
void gpt2prof_shorten(const char* symbol, long long blocks, float share) {
    gpt2prof_launches().shares[{symbol, blocks}] = share;
    gpt2prof_shortening = true;
}

GPT2PROF_WRAP(void, __cudaRegisterFunction,
              (void** module, const char* kernel, char* on_device, const char* symbol, int limit, void* thread,
               void* block, void* block_size, void* grid_size, int* warp_size)) {
    gpt2prof_launches().symbols[kernel] = symbol;
    __real___cudaRegisterFunction(module, kernel, on_device, symbol, limit, thread, block, block_size, grid_size,
                                  warp_size);
}

// From CUDA 13 on, <<<>>> launches by a handle.
GPT2PROF_WRAP(cudaError_t, __cudaGetKernel, (void** handle, const void* kernel)) {
    const cudaError_t error = __real___cudaGetKernel(handle, kernel);
    if (error == cudaSuccess) gpt2prof_launches().symbols[*handle] = gpt2prof_launches().symbols[kernel];
    return error;
}

GPT2PROF_WRAP_LAUNCH(__cudaLaunchKernel)
GPT2PROF_WRAP_LAUNCH(__cudaLaunchKernel_ptsz)
GPT2PROF_WRAP_LAUNCH(cudaLaunchKernel)
GPT2PROF_WRAP_LAUNCH(cudaLaunchKernel_ptsz)
GPT2PROF_WRAP_LAUNCH(cudaLaunchCooperativeKernel)
GPT2PROF_WRAP_LAUNCH(cudaLaunchCooperativeKernel_ptsz)
GPT2PROF_WRAP_CONFIGURED_LAUNCH(cudaLaunchKernelExC)
GPT2PROF_WRAP_CONFIGURED_LAUNCH(cudaLaunchKernelExC_ptsz)

GPT2PROF_WRAP(cudaError_t, cudaGraphAddKernelNode,
              (void* node, void* graph, const void* before, size_t count, const cudaKernelNodeParams* launch)) {
    if (launch) gpt2prof_record(launch->func);
    return __real_cudaGraphAddKernelNode(node, graph, before, count, launch);
}

}  // extern "C"

#endif

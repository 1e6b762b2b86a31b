// What every shim needs. It comes before a team's code, whose macros (U, BM, TILE_WIDTH) leak.
#ifndef GPT2PROF_RUNTIME_H
#define GPT2PROF_RUNTIME_H

#include <cublas_v2.h>
#include <cuda_runtime.h>
#include <nvtx3/nvToolsExt.h>

#include <cassert>
#include <cfloat>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <set>
#include <string>

// Not every toolkit has cuda_profiler_api.h.
extern "C" cudaError_t cudaProfilerStart(void);
extern "C" cudaError_t cudaProfilerStop(void);

// Waits for the GPU. Returns the error of any launch since the last call, or null.
extern "C" const char* gpt2prof_wait() {
    const cudaError_t launch = cudaGetLastError(), run = cudaDeviceSynchronize();
    const cudaError_t error = run != cudaSuccess ? run : launch;
    return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

extern "C" void gpt2prof_copy(void* to, const void* from, size_t bytes) {
    cudaMemcpy(to, from, bytes, cudaMemcpyDefault);
}

// Off while timing. With `first_calls`, the profiler is on except during an op that it has already
// seen, so ncu replays one layer instead of twelve and still meets launches outside any op.
enum Gpt2profTracing { gpt2prof_off, gpt2prof_ranges, gpt2prof_first_calls };
static Gpt2profTracing gpt2prof_tracing = gpt2prof_off;
static std::set<std::string> gpt2prof_seen;

extern "C" void gpt2prof_trace(int mode) {
    if (gpt2prof_tracing == gpt2prof_first_calls) cudaProfilerStop();
    gpt2prof_tracing = static_cast<Gpt2profTracing>(mode);
    gpt2prof_seen.clear();
    if (gpt2prof_tracing == gpt2prof_first_calls) cudaProfilerStart();
}

// initcheck does not see TMA stores, and would report every later read of what they wrote.
static bool gpt2prof_clearing = false;
extern "C" void gpt2prof_clear_outputs() { gpt2prof_clearing = true; }

inline void gpt2prof_clear(float* buffer, size_t floats) {
    if (gpt2prof_clearing && buffer) cudaMemset(buffer, 0, floats * sizeof(float));
}

// An NVTX range that lasts as long as the object.
class Gpt2profRange {
  public:
    explicit Gpt2profRange(const char* op) { open(op); }

    Gpt2profRange(const char* op, long m, long n, long k) {
        char name[80] = "";
        if (gpt2prof_tracing) snprintf(name, sizeof name, "%s %ldx%ldx%ld", op, m, n, k);
        open(name);
    }

    ~Gpt2profRange() {
        if (gpt2prof_tracing) nvtxRangePop();
        if (repeated) cudaProfilerStart();
    }

  private:
    bool repeated = false;

    void open(const char* name) {
        if (!gpt2prof_tracing) return;
        repeated = gpt2prof_tracing == gpt2prof_first_calls && !gpt2prof_seen.insert(name).second;
        if (repeated) cudaProfilerStop();
        nvtxRangePushA(name);
    }
};

#endif

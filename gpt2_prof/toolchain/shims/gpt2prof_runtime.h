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

#include "gpt2prof_launches.h"

// Not every toolkit has cuda_profiler_api.h.
extern "C" cudaError_t cudaProfilerStart(void);
extern "C" cudaError_t cudaProfilerStop(void);

// Waits for the GPU. Returns the error of any launch since the last call, or null.
extern "C" const char* gpt2prof_wait() {
    const cudaError_t launch = cudaGetLastError(), run = cudaDeviceSynchronize();
    const cudaError_t error = run != cudaSuccess ? run : launch;
    return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

// A copy on the device returns before it is done, and a team's non-blocking stream would not wait for it.
extern "C" void gpt2prof_copy(void* to, const void* from, size_t bytes) {
    cudaDeviceSynchronize();
    cudaMemcpy(to, from, bytes, cudaMemcpyDefault);
    cudaDeviceSynchronize();
}

// While a graph is being captured, the ops only record their launches, and most other CUDA calls are illegal.
static bool gpt2prof_capturing = false;
static cudaStream_t gpt2prof_captured_stream = nullptr;

inline cudaError_t gpt2prof_begin_capture(cudaStream_t stream, cudaStreamCaptureMode mode) {
    const cudaError_t error = cudaStreamBeginCapture(stream, mode);
    if (error == cudaSuccess) gpt2prof_capturing = true, gpt2prof_captured_stream = stream;
    return error;
}

inline cudaError_t gpt2prof_end_capture(cudaStream_t stream, cudaGraph_t* graph) {
    gpt2prof_capturing = false;
    return cudaStreamEndCapture(stream, graph);
}

#undef cudaStreamBeginCapture
#undef cudaStreamEndCapture
#define cudaStreamBeginCapture gpt2prof_begin_capture
#define cudaStreamEndCapture gpt2prof_end_capture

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

// Until the next gpt2prof_trace, the profiler is off during this op too. A matmul goes by "matmul NxK".
extern "C" void gpt2prof_pass_over(const char* op) { gpt2prof_seen.insert(op); }

// initcheck does not see TMA stores, and would report every later read of what they wrote.
static bool gpt2prof_clearing = false;
extern "C" void gpt2prof_clear_outputs() { gpt2prof_clearing = true; }

inline void gpt2prof_clear(float* buffer, size_t floats) {
    if (!gpt2prof_clearing || !buffer) return;
    if (gpt2prof_capturing) {
        cudaMemsetAsync(buffer, 0, floats * sizeof(float), gpt2prof_captured_stream);
    } else {  // the op may run on a non-blocking stream
        cudaDeviceSynchronize();
        cudaMemset(buffer, 0, floats * sizeof(float));
        cudaDeviceSynchronize();
    }
}

// An NVTX range that lasts as long as the object. A capture always gets its ranges, since it may come long
// before the traced pass that replays it.
class Gpt2profRange {
  public:
    explicit Gpt2profRange(const char* op, bool skip_repeats = true) { open(op, skip_repeats); }

    Gpt2profRange(const char* op, long m, long n, long k) {
        char name[80] = "", site[80];
        if (active) {
            snprintf(name, sizeof name, "%s %ldx%ldx%ld", op, m, n, k);
            snprintf(site, sizeof site, "%s %ldx%ld", op, n, k);
            if (gpt2prof_seen.count(site)) gpt2prof_seen.insert(name);
        }
        open(name, true);
    }

    // A function of the team's own may do other work at each call, so the profiler skips none.
    static Gpt2profRange launcher(const char* name) { return Gpt2profRange(name, false); }

    ~Gpt2profRange() {
        if (active) nvtxRangePop();
        if (repeated) cudaProfilerStart();
    }

  private:
    const bool active = gpt2prof_tracing || gpt2prof_capturing;
    bool repeated = false;

    void open(const char* name, bool skip_repeats) {
        if (!active) return;
        skip_repeats &= gpt2prof_tracing == gpt2prof_first_calls && !gpt2prof_capturing;
        repeated = skip_repeats && !gpt2prof_seen.insert(name).second;
        if (repeated) cudaProfilerStop();
        nvtxRangePushA(name);
    }
};

#endif

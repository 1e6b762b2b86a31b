// The model as the course builds it, in a program that needs no GPU. The linker's --wrap sends the
// launchers' runtime calls here, where an A40 answers and each launch prints its dynamic shared memory.
// With PRETEND_T4 set, a T4 answers.
#include <cstdio>
#include <cstdlib>

#include "gpt2.cuh"
#ifdef WITH_PROTOTYPES
#include "prototypes/matmul_gather.cuh"
#include "prototypes/matmul_int4.cuh"
#include "prototypes/matmul_shared_output.cuh"
#endif
#if __has_include("kernels/local_attention.cuh")
#include "kernels/local_attention.cuh"
#define WITH_WINDOW
#endif

// The course's test of the KV cache defines these.
bool g_enable_kv_cache = false, g_is_prefill = true;
float* g_kv_cache = nullptr;
int g_layer_idx = 0, g_current_pos = 0;

static const bool is_t4 = std::getenv("PRETEND_T4");
static char* const nowhere = reinterpret_cast<char*>(1 << 20);  // no kernel runs, so nothing reads it

extern "C" {
unsigned __wrap___cudaPushCallConfiguration(dim3, dim3, size_t shared_bytes, void*) {
    printf("%zu\n", shared_bytes);
    return 1;  // which skips the launch
}
cudaError_t __wrap_cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void*, void**) {
    printf("%zu\n", config->dynamicSmemBytes);
    return cudaSuccess;
}
cudaError_t __wrap_cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
    switch (attribute) {
        case cudaDevAttrMultiProcessorCount: *value = is_t4 ? 40 : 84; break;
        case cudaDevAttrMaxSharedMemoryPerMultiprocessor: *value = is_t4 ? 65536 : 102400; break;
        case cudaDevAttrMaxSharedMemoryPerBlockOptin: *value = is_t4 ? 65536 : 101376; break;
        case cudaDevAttrComputeCapabilityMajor: *value = is_t4 ? 7 : 8; break;
        default: return cudaErrorInvalidValue;
    }
    return cudaSuccess;
}
cudaError_t __wrap_cudaGetDevice(int* id) { return *id = 0, cudaSuccess; }
cudaError_t __wrap_cudaMalloc(void** data, size_t) { return *data = nowhere, cudaSuccess; }
cudaError_t __wrap_cudaGetSymbolAddress(void** data, const void*) { return *data = nowhere, cudaSuccess; }
cudaError_t __wrap_cudaFree(void*) { return cudaSuccess; }
cudaError_t __wrap_cudaMemsetAsync(void*, int, size_t, cudaStream_t) { return cudaSuccess; }
cudaError_t __wrap_cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return cudaSuccess; }
cudaError_t __wrap_cudaGetLastError() { return cudaSuccess; }
}

#ifdef GRAPHS_CUH  // kernels_fastest, which has only whole passes
int main() {
    using namespace fastest;
    for (int C : {768, 1600}) {
        GPT2 model{{1024, 50257, 50304, 1, C / 64, C}};
        const auto linear = [](int outputs, int inputs) { return Linear{nullptr, nullptr, outputs, inputs}; };
        model.params.layers = {{linear(3 * C, C), linear(C, C), linear(4 * C, C), linear(C, 4 * C)}};
        model.params.logits = linear(50304, C);
        for (int size : {1, 16, 32, 64, 1024}) {
            record_pass({}, model, Pass::kForward, 4, size);
            record_pass({}, model, Pass::kDecode, size, 1);
        }
    }
}
#else
int main() {
    float* const weight = reinterpret_cast<float*>(nowhere);
    for (float* x : {weight, weight + 1, weight + 2})
        for (int T : {1, 4, 16, 64, 128, 256, 1024}) {
            layernorm_forward(x, x, x, x, weight, weight, 4, T, 768);
            attention_forward(x, x, x, x, 4, T, 768, 12);
            for (int OC : {64, 768, 2304, 3072, 50304})
                for (int C : {767, 768, 3072}) matmul_forward(x, x, weight, weight, 4, T, C, OC);
#ifdef WITH_WINDOW
            for (int HS : {7, 64, 200}) local_attention_forward_gpu(x, x, x, 4, T, 12, HS);
#endif
#ifdef WITH_PROTOTYPES
            prototypes::GatherPlan plan;
            if (plan.prepare({{nullptr, T}, {nullptr, T}, {nullptr, 768}, {nullptr, 768}, T, 768, 768}) ||
                prototypes::matmul_gather(x, x, weight, plan) ||
                prototypes::matmul_shared_output({{x, x, weight, T, 768, 64, 64, 768}}))
                return 1;
#endif
        }
}
#endif

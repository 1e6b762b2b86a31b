// Runs a kernel with barriers and shared memory on the CPU. Each thread of a block runs by itself until it
// meets a barrier, so a missing barrier always gives a wrong result.
#pragma once

#include <math.h>
#include <stdio.h>
#include <ucontext.h>

#include <functional>
#include <vector>

#define __global__
#define __device__
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))

struct dim3 {
    unsigned x, y, z;
    dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
struct float4 { float x, y, z, w; };
static dim3 gridDim, blockDim, blockIdx, threadIdx;

enum State { READY, AT_BARRIER, DONE };
struct Thread {
    ucontext_t context;
    State state;
    char stack[1 << 15];
};
static Thread threads[1024], *running;
static ucontext_t scheduler;
static std::function<void()> kernel_call;

inline void pause_as(State state) {
    running->state = state;
    swapcontext(&running->context, &scheduler);
}
inline void __syncthreads() { pause_as(AT_BARRIER); }
inline void __syncwarp() { pause_as(READY); }

inline void run_block() {
    const unsigned count = blockDim.x * blockDim.y;
    for (Thread* thread = threads; thread < threads + count; thread++) {
        getcontext(&thread->context);
        thread->context.uc_stack = {thread->stack, 0, sizeof thread->stack};
        thread->state = READY;
        makecontext(&thread->context, [] { kernel_call(), pause_as(DONE); }, 0);
    }
    for (bool is_live = true; is_live;) {
        bool any_ran = false;
        for (unsigned i = 0; i < count; i++) {
            if (threads[i].state != READY) continue;
            running = &threads[i], threadIdx = dim3(i % blockDim.x, i / blockDim.x, 0), any_ran = true;
            swapcontext(&scheduler, &running->context);
        }
        is_live = any_ran;
        for (unsigned i = 0; i < count && !any_ran; i++) {
            if (threads[i].state == AT_BARRIER) threads[i].state = READY, is_live = true;
        }
    }
}

// launch(kernel, grid, block)(arguments) stands for kernel<<<grid, block>>>(arguments).
template <typename Kernel>
auto launch(Kernel kernel, dim3 grid, dim3 block) {
    return [=](auto... arguments) {
        gridDim = grid, blockDim = block, kernel_call = [=] { kernel(arguments...); };
        for (blockIdx.y = 0; blockIdx.y < grid.y; blockIdx.y++) {
            for (blockIdx.x = 0; blockIdx.x < grid.x; blockIdx.x++) run_block();
        }
    };
}

// Prints what an op makes of small whole numbers, whose sums are exact in any order.
inline void print_result(void op(float*, const float*, const float*, int, int, int)) {
    const int M = 37, N = 70, K = 100;
    std::vector<float> out(M * N), a(M * K), b(N * K);
    for (int i = 0; i < M * K; i++) a[i] = i * 7 % 11 - 4;
    for (int i = 0; i < N * K; i++) b[i] = i * 5 % 13 - 6;
    op(out.data(), a.data(), b.data(), M, N, K);
    for (float value : out) printf("%g ", value);
    printf("\n");
}

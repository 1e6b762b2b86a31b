// Chooses each sequence's next token on the GPU, for variants that have no loop of their own.
#ifndef GPT2PROF_SAMPLING_H
#define GPT2PROF_SAMPLING_H

constexpr int gpt2prof_sampling_threads = 1024;

// Gumbel noise. The largest of logit / temperature + noise is a sample from the softmax.
__device__ inline float gpt2prof_noise(unsigned long long key) {
    key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9ull;
    key = (key ^ key >> 27) * 0x94D049BB133111EBull;
    return -logf(-logf(((key >> 41) + 0.5f) / (1 << 23)));
}

// One block for each sequence.
__global__ void gpt2prof_sample_kernel(int* next, const float* logits, size_t stride, int vocab,
                                       float temperature, unsigned long long draw) {
    __shared__ float scores[gpt2prof_sampling_threads];
    __shared__ int tokens[gpt2prof_sampling_threads];
    const unsigned long long first_key = (draw * gridDim.x + blockIdx.x) * vocab;
    const int own = threadIdx.x;
    float best = -INFINITY;
    int chosen = 0;
    for (int token = own; token < vocab; token += gpt2prof_sampling_threads) {
        float score = logits[blockIdx.x * stride + token];
        if (temperature > 0)
            score = score / temperature + gpt2prof_noise((first_key + token) * 0x9E3779B97F4A7C15ull);
        if (score > best) best = score, chosen = token;
    }
    scores[own] = best, tokens[own] = chosen;
    for (int half = gpt2prof_sampling_threads / 2; half > 0; half /= 2) {
        __syncthreads();
        if (own < half && scores[own + half] > scores[own])
            scores[own] = scores[own + half], tokens[own] = tokens[own + half];
    }
    if (own == 0) next[blockIdx.x] = tokens[0];
}

// `next` is on the host. A temperature of zero takes the largest logit.
inline void gpt2prof_sample(int* next, const float* logits, size_t stride, int batch, int vocab,
                            float temperature, unsigned long long draw) {
    static int* on_device = nullptr;
    static int room = 0;
    if (batch > room) {
        cudaFree(on_device);
        cudaMalloc(&on_device, (room = batch) * sizeof(int));
    }
    cudaDeviceSynchronize();  // the pass may have run on a stream of its own
    gpt2prof_sample_kernel<<<batch, gpt2prof_sampling_threads>>>(on_device, logits, stride, vocab, temperature, draw);
    cudaMemcpy(next, on_device, batch * sizeof(int), cudaMemcpyDeviceToHost);
}

#endif

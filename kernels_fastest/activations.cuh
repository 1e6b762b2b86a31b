// The buffers of a pass. They grow to the largest shape that has been seen, and are never made again for less.
#ifndef ACTIVATIONS_CUH
#define ACTIVATIONS_CUH

#include "fp16_cache.cuh"
#include "step.cuh"
#include "weights.cuh"

namespace fastest {

// Reads as a plain pointer.
template <class Value, bool kOnHost = false>
struct Buffer {
    Value* data = nullptr;
    size_t capacity = 0;

    operator Value*() const { return data; }

    // Whether it had to move, which loses what it held.
    bool reserve(size_t count) {
        if (count <= capacity) return false;
        release();
        if constexpr (kOnHost) cudaCheck(cudaMallocHost(&data, count * sizeof(Value)));
        else data = allocate<Value>(count);
        capacity = count;
        return true;
    }

    bool reserve_zeroed(size_t count) {
        if (!reserve(count)) return false;
        cudaCheck(cudaMemset(data, 0, count * sizeof(Value)));
        return true;
    }

    // For a matmul's output. It is zeroed on the Hopper path, because initcheck can't see what TMA writes.
    bool reserve_output(size_t count) { return tf32::on_hopper_path() ? reserve_zeroed(count) : reserve(count); }

    void release() {
        cudaCheck(kOnHost ? cudaFreeHost(data) : cudaFree(data));
        *this = {};
    }
};

// Every layer reuses them. A row is one token.
struct Activations {
    Buffer<int> tokens;
    Buffer<Step> step;
    Buffer<float> residual;                // (rows, C)
    Buffer<__half> normalized, attended;   // (rows, C)
    Buffer<__half> qkv, hidden;            // (rows, 3C), (rows, 4C)
    Buffer<float> logits;                  // (rows that get logits, Vp)
    float* output = nullptr;               // the same, by the course's name

    // Whether any has moved.
    bool reserve(const GPT2Config& config, size_t rows, size_t logit_rows) {
        const size_t values = rows * config.channels;
        const bool moved = tokens.reserve(rows) | step.reserve(1) | residual.reserve(values) |
                           normalized.reserve(values) | attended.reserve(values) | qkv.reserve_output(3 * values) |
                           hidden.reserve_output(4 * values) |
                           logits.reserve_output(logit_rows * config.padded_vocab_size);
        output = logits;
        return moved;
    }

    void release() {
        tokens.release(), step.release(), residual.release(), normalized.release(), attended.release();
        qkv.release(), hidden.release(), logits.release();
    }
};

// The sequences that are being generated.
struct Sequences {
    int batch = 0, length = 0;
    Buffer<uint4> cache;
    Buffer<Ballot> ballots;
    Buffer<Step, true> request;
    Buffer<int, true> tokens, chosen;

    // Whether any buffer has moved.
    bool begin(const GPT2Config& config, int B, int T) {
        batch = B, length = 0;
        return cache.reserve(config.num_layers * pieces_per_layer(config)) | ballots.reserve_zeroed(B) |
               request.reserve(1) | tokens.reserve(size_t(B) * T) | chosen.reserve(B);
    }

    size_t pieces_per_layer(const GPT2Config& config) const {
        return LayerCache::pieces(batch * config.num_heads, config.max_seq_len);
    }
    LayerCache of_layer(const GPT2Config& config, int layer) const {
        return {cache + layer * pieces_per_layer(config), config.max_seq_len};
    }

    void release() { cache.release(), ballots.release(), request.release(), tokens.release(), chosen.release(); }
};

}  // namespace fastest

#endif

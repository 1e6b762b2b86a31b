// A matmul's weights, and the four things that can become of its sums once they have their bias.
#ifndef LINEAR_CUH
#define LINEAR_CUH

#include "fp16_format.cuh"
#include "queue.cuh"

namespace fastest {

struct Linear {
    __half* weight;  // (outputs, inputs)
    float* bias;     // (outputs)
    int outputs, inputs;
};

struct StoreFloats {
    using Element = float;
    static constexpr bool kAdds = false;
};

struct AddToResidual {
    using Element = float;
    static constexpr bool kAdds = true;
};

struct StoreHalves {
    using Element = __half;
    static constexpr bool kAdds = false;

    __device__ static uint32_t word(float first, float second) { return pack(first, second); }
};

struct StoreGelu : StoreHalves {
    __device__ static float gelu(float x) {
        constexpr float kSqrt2OverPi = 0.7978845608f;
        float tanh = x * fmaf(x * x, 0.044715f * kSqrt2OverPi, kSqrt2OverPi);
        asm("tanh.approx.f32 %0, %0;" : "+f"(tanh));
        return fmaf(0.5f * x, tanh, 0.5f * x);
    }
    __device__ static uint32_t word(float first, float second) { return pack(gelu(first), gelu(second)); }
};

template <class Epilogue>
constexpr bool kWritesHalves = sizeof(typename Epilogue::Element) == 2;

// The product as req_1's engines see it, with each pair of halves as one word.
inline tf32::Matmul in_words(void* out, const __half* inp, const Linear& linear, int rows) {
    return {static_cast<float*>(out), reinterpret_cast<const float*>(inp),
            reinterpret_cast<const float*>(linear.weight), linear.bias, rows, linear.outputs, linear.inputs / 2};
}

}  // namespace fastest

#endif

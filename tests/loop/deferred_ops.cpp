// The stand-in, where two ops return at once and work only when the device is waited for. To a clock that
// does not wait for the whole device, that looks like a non-blocking stream.
#include <functional>
#define gpt2prof_wait unused_wait
#define gpt2prof_gelu gelu_now
#define gpt2prof_local_attention local_attention_now
#include "../stand_in_window.cpp"
#undef gpt2prof_wait
#undef gpt2prof_gelu
#undef gpt2prof_local_attention

static std::vector<std::function<void()>> queued;

extern "C" {
void gpt2prof_gelu(float* out, float* inp, int N) {
    queued.push_back([=] { gelu_now(out, inp, N); });
}

void gpt2prof_local_attention(float* out, float* qkvr, float* inp, int B, int T, int NH, int HS) {
    queued.push_back([=] { local_attention_now(out, qkvr, inp, B, T, NH, HS); });
}

const char* gpt2prof_wait() {
    for (const auto& work : queued) {
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
        work();
    }
    queued.clear();
    return nullptr;
}
}

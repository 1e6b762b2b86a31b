// shims/model.cu for the CPU. The ops' entry points are appended.
#include "gpt2.cuh"

static GPT2 model;

extern "C" {
void gpt2prof_start() {}
const char* gpt2prof_launched() {
    static std::string listed;
    listed = std::exchange(launched, "");
    return listed.c_str();
}
const char* gpt2prof_wait() { return nullptr; }
void gpt2prof_copy(void* to, const void* from, size_t bytes) { memcpy(to, from, bytes); }
void gpt2prof_open(const char* path) { gpt2_build_from_checkpoint(&model, path); }
void gpt2prof_close() { gpt2_free(&model); }
void gpt2prof_forward(int* tokens, int B, int T) { gpt2_forward(&model, tokens, B, T); }
float* gpt2prof_logits() { return model.acts.output; }
void gpt2prof_scatter_logits() {}  // a forward pass gathers none
}

// Checks that the model is causal: a change to the last token changes its logits, and no earlier ones.
#include <math.h>

#include "gpt2.cuh"

std::vector<float> logits_of(GPT2* model, std::vector<int>& tokens) {
    gpt2_forward(model, tokens.data(), 1, tokens.size());
    std::vector<float> logits(tokens.size() * model->config.padded_vocab_size);
    cudaCheck(cudaMemcpy(logits.data(), model->acts.output, logits.size() * sizeof(float), cudaMemcpyDefault));
    return logits;
}

int main(int argc, char** argv) {
    REQUIRE(argc == 2, "usage: test_gpt2 CHECKPOINT");
    cublasCheck(cublasCreate(&cublas_handle));
    GPT2 model = {};
    gpt2_build_from_checkpoint(&model, argv[1]);

    std::vector<int> tokens(64);
    for (int& token : tokens) token = rand() % model.config.vocab_size;
    std::vector<float> before = logits_of(&model, tokens);
    tokens.back() = (tokens.back() + 1) % model.config.vocab_size;
    std::vector<float> after = logits_of(&model, tokens);

    size_t last = before.size() - model.config.padded_vocab_size, changed = 0;
    for (size_t i = 0; i < before.size(); i++) {
        bool same = fabsf(after[i] - before[i]) < 1e-2f;
        REQUIRE(isfinite(after[i]) && (same || i >= last), "a logit is not finite, or depends on a later token");
        changed += !same;
    }
    REQUIRE(changed > 0, "the last token does not change its own logits");
    gpt2_free(&model);
    puts("test_gpt2 passed");
}

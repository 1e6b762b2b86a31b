// A workspace's model behind a C interface (see core/library.py). shim.py adds the ops and the workloads.
// Every name below the team's headers has a prefix, so that none collides with one of their macros.
#include "gpt2prof_runtime.h"

#include "gpt2prof_model.h"  // gpt2.cuh, with a range around each op

static GPT2 gpt2prof_model;

extern "C" {

// As the course's tests do: one handle, in plain FP32 mode.
void gpt2prof_start() {
    cublasCheck(cublasCreate(&cublas_handle));
    cublas_compute_type = CUBLAS_COMPUTE_32F;
}

void gpt2prof_open(const char* g_path) {
    gpt2prof_model = GPT2{};
    gpt2_build_from_checkpoint(&gpt2prof_model, g_path);
}
float* gpt2prof_logits() { return gpt2prof_model.acts.output; }
void gpt2prof_close() { gpt2_free(&gpt2prof_model); }

}  // extern "C"

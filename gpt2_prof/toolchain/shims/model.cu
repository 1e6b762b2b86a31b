// A workspace's model behind a C interface (see core/library.py). shim.py adds the ops and the workloads.
#include "gpt2prof_runtime.h"
#include "gpt2prof_sampling.h"

#include "gpt2prof_model.h"  // gpt2.cuh, with a range around each op

#include "gpt2prof_driver.h"

// As the course's tests do: one handle, in plain FP32 mode.
extern "C" void gpt2prof_start() {
    cublasCheck(cublasCreate(&cublas_handle));
    cublas_compute_type = CUBLAS_COMPUTE_32F;
    gpt2prof_switch_cache_off();
}

// Chooses between the two matmuls. Only a build for sm_90a that defines GPT2_HOPPER has the second.
#ifndef TF32_PATHS_CUH
#define TF32_PATHS_CUH

#include "tf32_matmul.cuh"

#ifdef GPT2_HOPPER

#include "hopper_matmul.cuh"

namespace tf32 {

static inline bool takes_hopper_path(const Matmul& p) { return on_hopper_path() && hopper::can_take(p); }

static inline void matmul(const Matmul& p) { takes_hopper_path(p) ? hopper::matmul(p) : portable_matmul(p); }
static inline int matmul_blocks(const Matmul& p) {
    return takes_hopper_path(p) ? hopper::blocks(p) : portable_blocks(p);
}

}  // namespace tf32

#else

namespace tf32 {

static inline void matmul(const Matmul& p) { portable_matmul(p); }
static inline int matmul_blocks(const Matmul& p) { return portable_blocks(p); }

}  // namespace tf32

#endif

#endif

// Chooses between the two matmuls. Only a build for sm_90a that defines GPT2_HOPPER has the second.
#ifndef TF32_PATHS_CUH
#define TF32_PATHS_CUH

#include "tf32_matmul.cuh"

#ifdef GPT2_HOPPER

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "hopper_matmul.cuh"

namespace tf32 {

static inline bool takes_hopper_path(const Matmul& p) {
    static const bool wanted = [] {
        const char* path = std::getenv("GPT2_MATMUL_PATH");
        if (path == nullptr || *path == '\0' || std::strcmp(path, "hopper") == 0) return true;
        if (std::strcmp(path, "portable") == 0) return false;
        std::fprintf(stderr, "GPT2_MATMUL_PATH names no path; set it to portable or hopper, or unset it\n");
        std::exit(EXIT_FAILURE);
    }();
    return wanted && hopper::can_take(p);
}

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

// The FP16 matmul on req_1's Hopper engine (hopper_tile.cuh).
#ifndef LINEAR_HOPPER_CUH
#define LINEAR_HOPPER_CUH

#include <type_traits>

#include "../kernels_req_1/hopper_matmul.cuh"
#include "linear.cuh"

namespace fastest::wgmma {

// Rows and columns; slabs in a stage; stages; boxes for each warp's output.
using WideTile = hopper::TileShape<128, 256, 1, 4, 2, Fp16>;
using LargeTile = hopper::TileShape<128, 192, 1, 4, 4, Fp16>;
using MediumTile = hopper::TileShape<64, 96, 2, 5, 3, Fp16>;
using SmallTile = hopper::TileShape<64, 32, 2, 8, 1, Fp16>;

// Its rows are 64 bytes, in TMA's swizzle of that width.
template <class Epilogue>
struct HalfBox : hopper::FloatBox {
    __device__ static void put(uint32_t box, int row, int col, const float* fragment) {
        const uint32_t to = box + 64 * row + 2 * (col ^ (row / 2 * 8));
#pragma unroll
        for (int i = 0; i < 2; i++) {
            const uint32_t word = Epilogue::word(fragment[2 * i], fragment[2 * i + 1]);
            asm volatile("st.shared.b32 [%0], %1;" ::"r"(to + i * 8 * 64), "r"(word) : "memory");
        }
    }
};

// TMA adds it to the output in L2, so no SM reads the residual stream. Each value gets one addition.
struct AddedBox : hopper::FloatBox {
    __device__ static void send(const CUtensorMap& out, int row, int col, uint32_t box) {
        asm volatile(
            "cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%0, {%1, %2}], [%3];\n"
            "cp.async.bulk.commit_group;" ::"l"(&out),
            "r"(col), "r"(row), "r"(box)
            : "memory");
    }
};

template <class Epilogue>
using BoxFor = std::conditional_t<kWritesHalves<Epilogue>, HalfBox<Epilogue>,
                                  std::conditional_t<Epilogue::kAdds, AddedBox, hopper::FloatBox>>;

template <class Tile, class Epilogue>
__global__ void __launch_bounds__(Tile::kThreads)
    fp16_wgmma_matmul_kernel(const __grid_constant__ hopper::Maps maps, tf32::Matmul p) {
    let_next_kernel_start();  // before the engine's wait. The layernorm after the encoder has waited for its Step.
    constexpr int kBand = 32;  // this many tiles' input fits in L2, and a taller band rereads the weights less often
    hopper::multiply_tiles<Tile, kBand>(maps, p, [&](auto& boxes, const hopper::Sums<Tile>& sums, int row, int col) {
        boxes.template write<BoxFor<Epilogue>>(sums, maps.out, row, col);
    });
}

template <class Tile, class Epilogue>
static void matmul_with_tile(Queue queue, const tf32::Matmul& p) {
    const auto out_type = kWritesHalves<Epilogue> ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16 : CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
    const hopper::Maps maps{hopper::tensor_map(CU_TENSOR_MAP_DATA_TYPE_UINT32, p.inp, p.m, p.k, Tile::kRows),
                            hopper::tensor_map(CU_TENSOR_MAP_DATA_TYPE_UINT32, p.weight, p.n, p.k, Tile::kCols),
                            hopper::tensor_map(out_type, p.out, p.m, p.n, hopper::kOutBoxRows), true};
    const Blocks blocks{dim3(hopper::block_count<Tile>(p)), Tile::kThreads, Tile::kSharedBytes};
    launch<fp16_wgmma_matmul_kernel<Tile, Epilogue>>(queue, blocks, maps, p);
}

template <class Epilogue>
static void matmul(Queue queue, const tf32::Matmul& p) {
    tf32::with_quickest_tile<WideTile, LargeTile, MediumTile, SmallTile>(
        p, 64, [&](auto tile) { matmul_with_tile<decltype(tile), Epilogue>(queue, p); });
}

}  // namespace fastest::wgmma

#endif

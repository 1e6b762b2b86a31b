// A tile of K or V in shared memory, and the asynchronous copies that fill it.
#ifndef FLASH_TILE_CUH
#define FLASH_TILE_CUH

#include <cuda_runtime.h>

#include <cstdint>

namespace flash {

// The channels that a tile holds: all of a GPT-2 head. A narrower head is padded with zeros.
constexpr int kSlab = 64;

// One head's Q, K or V: a row for each token, inside a wider tensor.
template <class Element>
struct HeadMatrix {
    Element* data;
    int rows, channels, stride;

    __device__ Element* at(int row, int channel) const { return data + size_t(row) * stride + channel; }
    __device__ bool has(int row, int channel) const { return row < rows && channel < channels; }
};

// kRows rows of kSlab channels, which kThreads threads copy in pieces of kBytes (4, 8 or 16).
template <class Operands, int kRows, int kThreads, int kBytes>
struct alignas(16) SharedTile {
    using Element = typename Operands::Element;
    // With 16 spare bytes in each row, the rows of a fragment lie in different banks.
    static constexpr int kPitch = kSlab + 16 / sizeof(Element);
    static constexpr int kPiece = kBytes / sizeof(Element), kPiecesPerRow = kSlab / kPiece;
    static constexpr int kRowsPerPass = kThreads / kPiecesPerRow;
    static_assert(kThreads % kPiecesPerRow == 0 && kRows % kRowsPerPass == 0, "threads must cover the tile");

    Element data[kRows][kPitch];

    // Whatever lies outside the matrix is not read, and arrives as zeros.
    __device__ void start_copy(HeadMatrix<const Element> matrix, int first_row, int first_channel) {
        const int row = threadIdx.x / kPiecesPerRow, channel = threadIdx.x % kPiecesPerRow * kPiece;
        const int rows_left = first_channel + channel < matrix.channels ? matrix.rows - first_row - row : 0;
        const Element* from = matrix.at(first_row + row, first_channel + channel);
#pragma unroll
        for (int down = 0; down < kRows; down += kRowsPerPass, from += kRowsPerPass * matrix.stride)
            copy_piece(&data[row + down][channel], from, down < rows_left);
    }

    // Each thread rounds the pieces that it copied, so that a value is rounded once and not by every
    // warp that reads it. This ends with a barrier, after which the whole tile can be read.
    __device__ void finish_copy() {
        asm volatile("cp.async.wait_all;" ::: "memory");
        if constexpr (Operands::kRounds) {
            struct alignas(kBytes) Piece { uint32_t words[kBytes / 4]; };
            const int row = threadIdx.x / kPiecesPerRow, channel = threadIdx.x % kPiecesPerRow * kPiece;
#pragma unroll
            for (int down = 0; down < kRows; down += kRowsPerPass) {
                Piece* place = reinterpret_cast<Piece*>(&data[row + down][channel]);
                Piece piece = *place;
#pragma unroll
                for (uint32_t& word : piece.words) word = Operands::round(word);
                *place = piece;
            }
        }
        __syncthreads();
    }

    // Operand b of two successive mma steps, for the 8 rows from `row` on as its columns.
    __device__ void load_transposed(uint32_t (&b)[4], int row, int channel) const {
        const int lane = threadIdx.x % 32;
        const Element* own = &data[row + lane % 8][channel + lane / 8 * (Operands::kDepth / 2)];
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3])
                     : "r"(address(own))
                     : "memory");
    }

  private:
    __device__ static uint32_t address(const Element* shared) { return __cvta_generic_to_shared(shared); }

    __device__ static void copy_piece(Element* to, const Element* from, bool exists) {
        const uint32_t bytes_read = exists ? kBytes : 0;
        if constexpr (kBytes == 16)  // only these may bypass L1
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                         :: "r"(address(to)), "l"(from), "r"(bytes_read) : "memory");
        else
            asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;"
                         :: "r"(address(to)), "l"(from), "r"(bytes_read), "n"(kBytes) : "memory");
    }
};

}  // namespace flash

#endif

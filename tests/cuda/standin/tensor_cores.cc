#include "tensor_cores.h"

#include <cstring>
#include <cuda_fp16.h>
#include <vector>

#include "fibers.h"
#include "runtime.h"

namespace standin
{
namespace
{

constexpr int copy_bytes = 16;

struct copy {
    void *to;
    const void *from;
};

/* Only the engine's thread runs kernels. */
std::vector<copy> &own_copies()
{
    static auto *const of_thread = new std::vector<copy>[1024];
    return of_thread[threadIdx.x];
}

void require_aligned(const void *address, const char *instruction)
{
    if (reinterpret_cast<uintptr_t>(address) % copy_bytes)
        die("%s needs addresses that are multiples of 16 bytes", instruction);
}

const warp_values &meet_whole_warp(uint64_t value, const char *instruction)
{
    const warp_values &met = meet_warp(~0U, value);
    if (met.present != ~0U)
        die("%s needs every lane of its warp", instruction);
    return met;
}

void to_fp32(float to[2], uint32_t pair, bool is_fp16)
{
    for (int i = 0; i < 2; i++, pair >>= 16) {
        const uint32_t as_bf16 = pair << 16;
        if (is_fp16)
            to[i] = __half2float(__half_raw{static_cast<unsigned short>(pair)});
        else
            memcpy(&to[i], &as_bf16, sizeof as_bf16);
    }
}

} // namespace

void start_copy(void *to, const void *from)
{
    require_aligned(to, "cp.async");
    require_aligned(from, "cp.async");
    memset(to, 0xff, copy_bytes);
    own_copies().push_back({to, from});
}

void await_copies()
{
    for (auto [to, from] : own_copies())
        from ? memcpy(to, from, copy_bytes) : memset(to, 0, copy_bytes);
    own_copies().clear();
}

void load_matrices(uint32_t to[4], const void *row, bool transposed)
{
    require_aligned(row, "ldmatrix");
    const uint16_t *rows[32];
    memcpy(rows, meet_whole_warp(reinterpret_cast<uintptr_t>(row), "ldmatrix").of, sizeof rows);
    const int down = lane_id() / 4, across = lane_id() % 4 * 2;
    for (int first = 0; first < 32; first += 8) {
        const auto at = [&](int i) -> uint32_t {
            return transposed ? rows[first + across + i][down] : rows[first + down][across + i];
        };
        to[first / 8] = at(0) | at(1) << 16;
    }
}

void mma(float d[4], const uint32_t a[4], const uint32_t b[2], bool is_fp16)
{
    /* A lane goes on to its next product before the others have read this one's factors. */
    static struct {
        float rows[16][16], cols[8][16];
    } turns[2];
    static bool turn_of[32];

    const int lane = lane_id(), down = lane / 4, across = lane % 4 * 2;
    auto &[rows, cols] = turns[turn_of[lane] ^= true];
    for (int i = 0; i < 4; i++)
        to_fp32(&rows[down + i % 2 * 8][across + i / 2 * 8], a[i], is_fp16);
    for (int i = 0; i < 2; i++)
        to_fp32(&cols[down][across + i * 8], b[i], is_fp16);
    meet_whole_warp(0, "mma");
    for (int i = 0; i < 4; i++)
        for (int k = 0; k < 16; k++)
            d[i] += rows[down + i / 2 * 8][k] * cols[across + i % 2][k];
}

} // namespace standin

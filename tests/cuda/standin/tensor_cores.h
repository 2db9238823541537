/* The PTX instructions that feed tensor cores and run on them, by NVIDIA's manual. */
#pragma once

#include <cstdint>

namespace standin
{

/* cp.async of 16 bytes, or of zeros where `from` is null. Until it has been awaited, the
 * destination holds NaNs. */
void start_copy(void *to, const void *from);
void await_copies();

/* ldmatrix.m8n8.x4 */
void load_matrices(uint32_t to[4], const void *row, bool transposed);

/* mma.m16n8k16 with sums in fp32. */
void mma(float d[4], const uint32_t a[4], const uint32_t b[2], bool is_fp16);

} // namespace standin

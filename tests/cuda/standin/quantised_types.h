/* cuBLASLt's FP8 and FP4 types and block scales, by its manual and NVIDIA's own conversions. */
#pragma once

#include <array>
#include <cmath>
#include <cublasLt.h>
#include <cuda_fp8.h>

namespace standin
{

/* These are given by number, since toolkits before 12.8 lack the names. */
constexpr int fp4_type = 33, a_scale_mode = 31, b_scale_mode = 32;
enum scale_mode : int32_t { scalar_scale, scale_per_16, scale_per_32 };

#if CUBLAS_VERSION >= 120800
static_assert(fp4_type == CUDA_R_4F_E2M1 && a_scale_mode == CUBLASLT_MATMUL_DESC_A_SCALE_MODE &&
              b_scale_mode == CUBLASLT_MATMUL_DESC_B_SCALE_MODE &&
              int{scale_per_16} == CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3 &&
              int{scale_per_32} == CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0);
#endif

inline bool is_quantised(int type)
{
    return type == CUDA_R_8F_E4M3 || type == CUDA_R_8F_E5M2 || type == fp4_type;
}

inline float load_quantised(const void *data, int type, int64_t index)
{
    const auto *bytes = static_cast<const uint8_t *>(data);
    if (type != fp4_type)
        return __half2float(
            __nv_cvt_fp8_to_halfraw(bytes[index], type == CUDA_R_8F_E4M3 ? __NV_E4M3 : __NV_E5M2));
    constexpr std::array<float, 8> magnitudes = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
    const int code = index % 2 ? bytes[index / 2] >> 4 : bytes[index / 2] & 15;
    return code & 8 ? -magnitudes[code & 7] : magnitudes[code];
}

/* The scales of a factor that sums over `depth` values. `outer` is its other dimension. */
struct scales {
    const void *data;
    int32_t mode;
    int64_t depth;

    int64_t block() const
    {
        return mode == scale_per_16 ? 16 : 32;
    }

    int64_t tiles_along_depth() const
    {
        return (depth + 4 * block() - 1) / (4 * block());
    }

    size_t bytes(int64_t outer) const
    {
        return mode == scalar_scale ? sizeof(float)
                                    : (outer + 127) / 128 * tiles_along_depth() * 512;
    }

    float of_block(int64_t outer, int64_t k) const
    {
        if (mode == scalar_scale)
            return 1;
        const int64_t inner = k / block(), tile = outer / 128 * tiles_along_depth() + inner / 4;
        const int64_t offset = tile * 512 + outer % 32 * 16 + outer % 128 / 32 * 4 + inner % 4;
        const uint8_t byte = static_cast<const uint8_t *>(data)[offset];
        if (mode == scale_per_16)
            return std::fabs(load_quantised(&byte, CUDA_R_8F_E4M3, 0));
        return byte == 0xff ? NAN : std::ldexp(1.0f, byte - 127);
    }

    float of_matrix() const
    {
        return mode == scalar_scale && data ? *static_cast<const float *>(data) : 1;
    }
};

} // namespace standin

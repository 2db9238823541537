/* Measures, packs and unpacks flat pieces of weights. */
#include "kernels/codes.cuh"
#include "kernels/kernels.h"

namespace pt
{

constexpr int block_values = block_threads * pack_size, measured_values = 4 * block_values;

PT_INLINE pack load_rounded(const pt_pack_op &op, int64_t col)
{
    pack values = load(row_of(op.values, 0), col);
    return op.rounded_to == PT_F32 ? values
                                   : to_fp32(to_16_bits(values, op.rounded_to), op.rounded_to);
}

/* Calls visit(run, first) for the runs that cover the pack at `col`, in order. */
template <typename Visit> PT_INLINE void visit_runs(const pt_pack_op &op, int64_t col, Visit visit)
{
    for (int64_t first = 0; first < pt_min(pack_size, op.values.cols - col);) {
        pt_packed_run run = pt_packed_run_at(&op, col + first);
        visit(run, (int)first);
        first += run.count;
    }
}

static __global__ void measure_values(pt_pack_op op)
{
    int64_t start = int64_t{blockIdx.x} * measured_values;
    int64_t end = pt_min(start + measured_values, op.values.cols);
    /* A block seldom meets a second matrix, and raises its first one's amax once. */
    float *first_amax = pt_packed_run_at(&op, start).matrix_amax, first_most = 0;
    for (int64_t col = start + threadIdx.x * pack_size; col < end; col += block_values) {
        pack values = load_rounded(op, col);
        visit_runs(op, col, [&](pt_packed_run run, int first) {
            pack of_run;
            PT_EACH (i, pack_size)
                of_run.at[i] = i >= first && i - first < run.count ? values.at[i] : 0;
            float amax = amax_of(of_run);
            if (run.matrix_amax == first_amax)
                first_most = fmaxf(first_most, amax);
            else
                raise_amax(run.matrix_amax, amax);
            if (run.block_amax != run.matrix_amax)
                raise_amax(run.block_amax, amax);
        });
    }
    first_most = team_reduce(first_most, larger{});
    if (threadIdx.x == 0)
        raise_amax(first_amax, first_most);
}

PT_INLINE pack measured_factors(const pt_pack_op &op, int64_t col, bool to_codes)
{
    pack factors = {};
    visit_runs(op, col, [&](pt_packed_run run, int first) {
        pt_scale scale = pt_packed_scale(op.format, run);
        PT_EACH (i, pack_size)
            if (i >= first)
                factors.at[i] = to_codes ? scale.to_code : scale.to_value;
    });
    return factors;
}

PT_INLINE pack all_of(float value)
{
    return {{value, value, value, value, value, value, value, value}};
}

/* A thread's pack, and its bytes. */
struct packed_place {
    int64_t col;
    uint8_t *codes, *mx_scale;
};

PT_INLINE packed_place place_of_thread(const pt_pack_op &op)
{
    int64_t col = int64_t{blockIdx.x} * block_values + threadIdx.x * pack_size;
    int64_t within = col % PT_PACKED_GROUP;
    uint8_t *group =
        (uint8_t *)op.packed + col / PT_PACKED_GROUP * pt_packed_group_bytes(op.format.scaling);
    return {.col = col,
            .codes = group + pt_code_bytes(op.format.scaling, within),
            .mx_scale = group + PT_PACKED_GROUP + within / PT_MX_BLOCK};
}

/* MX's groups of 66 bytes leave most codes unaligned. */
template <typename Codes> PT_INLINE void store_codes(uint8_t *to, Codes codes)
{
    if ((uintptr_t)to % sizeof codes == 0) {
        *(Codes *)to = codes;
        return;
    }
    PT_EACH (i, (int)sizeof codes)
        to[i] = (uint8_t)(codes >> 8 * i);
}

template <typename Codes> PT_INLINE pack load_codes(pt_minifloat code, const uint8_t *from)
{
    Codes codes = 0;
    if ((uintptr_t)from % sizeof codes == 0) {
        codes = *(const Codes *)from;
    } else {
        PT_EACH (i, (int)sizeof codes)
            codes |= Codes{from[i]} << 8 * i;
    }
    constexpr int bits = sizeof codes;
    pack values;
    PT_EACH (i, pack_size)
        values.at[i] = pt_minifloat_to_f32(code, codes >> bits * i & ((1 << bits) - 1));
    return values;
}

/* A value that is not finite has a `to_code` of 0, and so becomes NaN. */
static __global__ void pack_values(pt_pack_op op)
{
    packed_place at = place_of_thread(op);
    bool inside = at.col < pt_round_up(op.values.cols, PT_PACKED_GROUP);
    pack values = load_rounded(op, at.col);
    if (op.format.scaling == PT_MX_SCALES) {
        float amax = warp_reduce(amax_of(values), larger{}, PT_MX_BLOCK / pack_size);
        pt_scale scale = pt_mx_scale(op.format.code, amax);
        if (inside && at.col % PT_MX_BLOCK == 0)
            *at.mx_scale = scale.byte;
        values = values * all_of(scale.to_code);
    } else {
        values = values * measured_factors(op, at.col, true);
    }
    if (inside && op.format.code == PT_E2M1)
        store_codes(at.codes, fp4_codes(values));
    else if (inside)
        store_codes(at.codes, fp8_codes(op.format.code, values));
}

static __global__ void unpack_values(pt_pack_op op)
{
    packed_place at = place_of_thread(op);
    if (at.col >= op.values.cols)
        return;
    pack codes = op.format.code == PT_E2M1   ? load_codes<uint32_t>(PT_E2M1, at.codes)
                 : op.format.code == PT_E4M3 ? load_codes<uint64_t>(PT_E4M3, at.codes)
                                             : load_codes<uint64_t>(PT_E5M2, at.codes);
    pack factors = op.format.scaling == PT_MX_SCALES
                       ? all_of(pt_block_scale_value(PT_MX_SCALES, *at.mx_scale))
                       : measured_factors(op, at.col, false);
    store(row_of(op.values, 0), at.col, codes * factors);
}

static cudaError_t launch_over_values(const queue &q, void (*kernel)(pt_pack_op),
                                      const pt_pack_op &op, int values_a_block)
{
    auto n_blocks = unsigned(pt_ceil_div(op.values.rows * op.values.cols, values_a_block));
    return n_blocks ? launch(q, kernel, n_blocks, block_threads, 0, op) : cudaSuccess;
}

cudaError_t measure_weights(const queue &q, const pt_op &op)
{
    if (op.pack.format.scaling == PT_MX_SCALES)
        return cudaSuccess;
    return launch_over_values(q, measure_values, op.pack, measured_values);
}

cudaError_t pack_weights(const queue &q, const pt_op &op)
{
    return launch_over_values(q, pack_values, op.pack, block_values);
}

cudaError_t unpack_weights(const queue &q, const pt_op &op)
{
    return launch_over_values(q, unpack_values, op.pack, block_values);
}

} // namespace pt

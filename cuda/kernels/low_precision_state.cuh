/* Moving a pack of an update's master or moment, of any type, between memory and registers. */
#pragma once

#include "device/low_precision_state.h"
#include "kernels/reduce.cuh"

namespace pt
{

/* A pack of 16-bit remainders or FP8 codes, which pack.cuh does not handle. */
template <typename Code> struct alignas(pack_size * sizeof(Code)) codes {
    uint32_t words[pack_size * sizeof(Code) / 4];

    static constexpr int in_word = 4 / sizeof(Code), bits = 8 * sizeof(Code);

    __device__ Code get(int i) const
    {
        return (Code)(words[i / in_word] >> i % in_word * bits);
    }

    /* The element must be zero beforehand. */
    __device__ void set(int i, Code code)
    {
        words[i / in_word] |= (uint32_t)code << i % in_word * bits;
    }
};

template <typename Code> PT_INLINE codes<Code> load_codes(const pt_matrix &row, int64_t col)
{
    const Code *from = (const Code *)row.data + col;
    if (col + pack_size <= row.cols && (uintptr_t)from % sizeof(codes<Code>) == 0)
        return *(const codes<Code> *)from;
    codes<Code> some = {};
    PT_EACH (i, pack_size)
        if (col + i < row.cols)
            some.set(i, from[i]);
    return some;
}

template <typename Code>
PT_INLINE void store_codes(const pt_matrix &row, int64_t col, codes<Code> all)
{
    Code *to = (Code *)row.data + col;
    if (col + pack_size <= row.cols && (uintptr_t)to % sizeof(codes<Code>) == 0) {
        *(codes<Code> *)to = all;
        return;
    }
    PT_EACH (i, pack_size)
        if (col + i < row.cols)
            to[i] = all.get(i);
}

/* The random numbers for one pack's stochastic rounding. */
template <pt_state_part Part> struct draws {
    const pt_coefficients &c;
    uint32_t first;

    __device__ uint32_t operator[](int i) const
    {
        return pt_draw_at(&c, Part, first + i);
    }
};

template <pt_dtype Type, pt_state_part Part> PT_INLINE pack rounded(pack x, draws<Part> draw)
{
    PT_EACH (i, pack_size)
        x.at[i] = pt_round_at_random(Type, x.at[i], draw[i]);
    return x;
}

PT_INLINE pack load_master(const pt_update_op &op, int64_t col)
{
    bool split = op.master.dtype == PT_REMAINDER;
    pack w = load(split ? row_of(op.weight, 0) : row_of(op.master, 0), col);
    if (split) {
        codes<uint16_t> remainders = load_codes<uint16_t>(op.master, col);
        PT_EACH (i, pack_size)
            w.at[i] = pt_remainder_join(w.at[i], remainders.get(i));
    }
    return w;
}

PT_INLINE void store_master(const pt_update_op &op, int64_t col, pack w, draws<PT_MASTER_PART> draw)
{
    pt_dtype dtype = op.master.dtype;
    if (dtype == PT_REMAINDER) {
        codes<uint16_t> remainders = {};
        PT_EACH (i, pack_size) {
            remainders.set(i, pt_remainder_of(w.at[i]));
            w.at[i] = pt_remainder_weight(w.at[i]);
        }
        store_codes(op.master, col, remainders);
    } else {
        if (dtype != PT_F32 && op.rule != PT_ASSIGN)
            w = dtype == PT_BF16 ? rounded<PT_BF16>(w, draw) : rounded<PT_F16>(w, draw);
        store(row_of(op.master, 0), col, w);
        if (dtype != PT_F32)
            w = to_fp32(to_16_bits(w, dtype), dtype);
    }
    store(row_of(op.weight, 0), col, w);
}

PT_INLINE int exponent_at(const pt_matrix &moment, const uint8_t *exponents, int64_t col)
{
    bool has_one = pt_moment_is_scaled(moment.dtype) && col < moment.cols;
    return has_one ? exponents[(uint64_t)col / PT_MOMENT_BLOCK] : 0;
}

template <pt_state_part Part>
PT_INLINE pack load_moment(const pt_matrix &moment, int exponent, int64_t col)
{
    pack x;
    if (moment.dtype == PT_FP8) {
        codes<uint8_t> bytes = load_codes<uint8_t>(moment, col);
        PT_EACH (i, pack_size)
            x.at[i] = pt_fp8_value(bytes.get(i));
    } else {
        x = load(row_of(moment, 0), col);
    }
    if (pt_moment_is_scaled(moment.dtype)) {
        PT_EACH (i, pack_size)
            x.at[i] = pt_scaled_moment(Part, x.at[i], exponent);
    }
    return x;
}

/* Neighbouring lanes hold a block, and the whole warp must call this. They have all used the old
 * exponent by the time that they agree on the new one. */
template <pt_dtype Type, pt_state_part Part>
PT_INLINE pack scaled(pack x, draws<Part> draw, uint8_t *exponents, int64_t col, int64_t count)
{
    float largest = 0;
    PT_EACH (i, pack_size) {
        x.at[i] = pt_scaled_form(Part, x.at[i]);
        largest = fmaxf(largest, fabsf(x.at[i]));
    }
    largest = warp_reduce(largest, larger{}, PT_MOMENT_BLOCK / pack_size);
    int exponent = pt_scaled_exponent(Type, largest);
    if (col < count && (uint64_t)col % PT_MOMENT_BLOCK == 0)
        exponents[(uint64_t)col / PT_MOMENT_BLOCK] = (uint8_t)exponent;
    PT_EACH (i, pack_size)
        x.at[i] = pt_scaled_round(Type, Part, x.at[i], exponent, draw[i]);
    return x;
}

template <pt_state_part Part>
PT_INLINE void store_moment(const pt_matrix &moment, uint8_t *exponents, int64_t col, pack x,
                            draws<Part> draw)
{
    if (moment.dtype == PT_FP8) {
        x = scaled<PT_FP8>(x, draw, exponents, col, moment.cols);
        codes<uint8_t> bytes = {};
        PT_EACH (i, pack_size)
            bytes.set(i, (uint8_t)pt_fp8_code(x.at[i]));
        store_codes(moment, col, bytes);
        return;
    }
    if (moment.dtype == PT_F16)
        x = scaled<PT_F16>(x, draw, exponents, col, moment.cols);
    else if (moment.dtype == PT_BF16)
        x = rounded<PT_BF16>(x, draw);
    store(row_of(moment, 0), col, x);
}

} // namespace pt

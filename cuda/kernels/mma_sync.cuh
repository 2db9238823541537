/* The products of tensor_cores.cuh with mma.sync, which has ended when it returns. */
#pragma once

namespace pt
{

template <int Cols> PT_INLINE void pin(factor<Cols> &)
{
}

template <int Cols> PT_INLINE void begin_products(sums<Cols> &)
{
}

PT_INLINE void commit_products()
{
}

template <int Pending, typename... Sums> PT_INLINE void await_products(Sums &...)
{
}

/* d (16 by 8) += a (16 by 16) · b (16 by 8) */
template <pt_dtype Type> PT_INLINE void mma(float *d, const uint32_t *a, const uint32_t *b)
{
#ifdef __CUDACC__
#define PT_MMA(type)                                                                               \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, "           \
        "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                            \
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                           \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
    if constexpr (Type == PT_F16)
        PT_MMA("f16");
    else
        PT_MMA("bf16");
#else
    standin::mma(d, a, b, Type == PT_F16);
#endif
}

/* Adds 16 columns of a product, whose right factor starts for this lane at `row`. */
template <pt_dtype Type, bool Transposed>
PT_INLINE void add_16_cols(float *d, const uint32_t *a, const chunk &row)
{
    uint32_t b[4];
    load_matrices<Transposed>(b, row);
    mma<Type>(d, a, b);
    mma<Type>(d + 4, a, b + 2);
}

template <pt_dtype Type, bool Add, int Cols, int Depth>
PT_INLINE void multiply_by_transpose(sums<Cols> &out, const uint32_t *a,
                                     shared_tile<Cols, Depth> &b, int step)
{
    int lane = threadIdx.x % warp_size;
    if (!Add)
        out = {};
    PT_EACH (n, Cols / 16)
        add_16_cols<Type, false>(
            out.at + 8 * n, a,
            b.at(16 * n + lane / 16 * 8 + lane % 8, step * mma_depth + lane / 8 % 2 * 8));
}

template <pt_dtype Type, bool Add, int Cols, int Depth>
PT_INLINE void multiply_by_transpose(sums<Cols> &out, const factor<Depth> &a,
                                     shared_tile<Cols, Depth> &b, int step)
{
    multiply_by_transpose<Type, Add>(out, a.pairs + 4 * step, b, step);
}

template <pt_dtype Type, bool Add, int Cols, int Rows, int Depth>
PT_INLINE void multiply_by_transpose(sums<Cols> &out, tile_rows<Rows, Depth> a,
                                     shared_tile<Cols, Depth> &b, int step)
{
    uint32_t loaded[4];
    a.load(loaded, step * mma_depth);
    multiply_by_transpose<Type, Add>(out, loaded, b, step);
}

template <pt_dtype Type, int Cols, int Depth, int Width>
PT_INLINE void multiply(sums<Cols> &out, const uint32_t *a, shared_tile<Depth, Width> &b, int step,
                        int first_panel)
{
    int lane = threadIdx.x % warp_size;
    PT_EACH (n, Cols / 16)
        add_16_cols<Type, true>(
            out.at + 8 * n, a,
            (&b.at(step * mma_depth + lane % 16, 16 * n + lane / 16 * 8))[first_panel * Depth *
                                                                          panel_chunks]);
}

} // namespace pt

/* Activation functions, plain and gated, and their gradients. */
#include "kernels/exponential.cuh"
#include "kernels/grid.cuh"
#include "kernels/kernels.h"

namespace pt
{

/* An activation's values and derivatives. The forward pass reads no derivative, so the compiler
 * computes none there. */
struct curve {
    pack value, slope;
};

template <bool Fast> PT_INLINE curve gelu(pack xs)
{
    const float peak_density = 0.3989422804f;
    curve f;
    PT_EACH (i, pack_size) {
        float x = xs.at[i], below = 0.5f + 0.5f * erff(x * (float)M_SQRT1_2);
        f.value.at[i] = x * below;
        f.slope.at[i] = below + x * peak_density * exponential<Fast>(-0.5f * x * x);
    }
    return f;
}

/* x·sigmoid(linear·x + cubic·x³). */
template <bool Fast> PT_INLINE curve swish(pack xs, float linear, float cubic)
{
    curve f;
    PT_EACH (i, pack_size) {
        float x = xs.at[i], bend = cubic * x * x;
        float sigmoid = reciprocal<Fast>(1 + exponential<Fast>(-x * (linear + bend)));
        f.value.at[i] = x * sigmoid;
        f.slope.at[i] = sigmoid + x * sigmoid * (1 - sigmoid) * (linear + 3 * bend);
    }
    return f;
}

PT_INLINE curve relu(pack xs, bool squared)
{
    curve f;
    PT_EACH (i, pack_size) {
        float x = xs.at[i] < 0 ? 0 : xs.at[i]; /* fmaxf() would lose a NaN. */
        f.value.at[i] = squared ? x * x : x;
        f.slope.at[i] = squared ? 2 * x : (float)(x > 0);
    }
    return f;
}

template <bool Fast> PT_INLINE curve evaluate(pt_activation function, pack x)
{
    if (function == PT_GELU)
        return gelu<Fast>(x);
    if (function == PT_RELU || function == PT_SQUARED_RELU)
        return relu(x, function == PT_SQUARED_RELU);
    /* (1 + tanh u)/2 is sigmoid(2u), and this is 2·√(2/π). */
    const float tanh_scale = 1.5957691216f;
    float linear = function == PT_GELU_TANH ? tanh_scale : function == PT_QUICK_GELU ? 1.702f : 1;
    return swish<Fast>(x, linear, function == PT_GELU_TANH ? tanh_scale * 0.044715f : 0);
}

/* The two halves of a gated input. Without a gate, the right one is empty. */
struct halves {
    span left, right;
};

template <bool Fast> PT_INLINE halves halves_of(const pt_matrix &m, int64_t row, int64_t width)
{
    span whole = row_of<Fast>(m, row);
    return {.left = part_of(whole, 0, width), .right = part_of(whole, width, m.cols - width)};
}

template <bool Fast> static __global__ void activate(pt_activation_op op)
{
    PT_EACH_ROW (row, op.x.rows) {
        halves x = halves_of<Fast>(op.x, row, op.y.cols);
        PT_EACH_COL (col, op.y.cols, pack_size) {
            pack left = load<Fast>(x.left, col), right = load<Fast>(x.right, col, 1);
            store<Fast>(row_of<Fast>(op.y, row), col,
                        evaluate<Fast>(op.function, left).value * right);
        }
    }
}

template <bool Fast> static __global__ void activate_backward(pt_activation_op op)
{
    PT_EACH_ROW (row, op.x.rows) {
        halves x = halves_of<Fast>(op.x, row, op.dy.cols);
        halves dx = halves_of<Fast>(op.dx, row, op.dy.cols);
        PT_EACH_COL (col, op.dy.cols, pack_size) {
            pack left = load<Fast>(x.left, col), right = load<Fast>(x.right, col, 1);
            pack dy = load<Fast>(row_of<Fast>(op.dy, row), col);
            curve f = evaluate<Fast>(op.function, left);
            store<Fast>(dx.left, col, dy * f.slope * right);
            store<Fast>(dx.right, col, dy * f.value);
        }
    }
}

cudaError_t activation(const queue &q, const pt_op &op)
{
    const pt_activation_op &a = op.activation;
    return launch_over(q, all_fast(a.x, a.y) ? activate<true> : activate<false>,
                       {.rows = a.y.rows, .cols = a.y.cols, .cols_per_thread = 2 * pack_size}, a);
}

cudaError_t activation_backward(const queue &q, const pt_op &op)
{
    const pt_activation_op &a = op.activation;
    return launch_over(
        q, all_fast(a.x, a.dx, a.dy) ? activate_backward<true> : activate_backward<false>,
        {.rows = a.dy.rows, .cols = a.dy.cols, .cols_per_thread = 2 * pack_size}, a);
}

} // namespace pt

/* Sigmoid gates. With a logit for each element, a thread takes a pack. With one for each run of
 * elements, a team takes a run, since that logit's gradient is a sum. */
#include "kernels/exponential.cuh"
#include "kernels/kernels.h"
#include "kernels/teams.cuh"

namespace pt
{

template <bool Fast> PT_INLINE float sigmoid(float x)
{
    return reciprocal<Fast>(1 + exponential<Fast>(-x));
}

template <bool Fast, bool Backward> static __global__ void gate_elements(pt_gate_op op)
{
    PT_EACH_ROW (row, op.x.rows)
        PT_EACH_COL (col, op.x.cols, pack_size) {
            pack x = load<Fast>(row_of<Fast>(op.x, row), col);
            pack open = load<Fast>(row_of<Fast>(op.gate, row), col), shut;
            pack other = load<Fast>(row_of<Fast>(Backward ? op.dy : op.addend, row), col);
            PT_EACH (i, pack_size) {
                open.at[i] = sigmoid<Fast>(open.at[i]);
                shut.at[i] = 1 - open.at[i];
            }
            if (Backward) {
                store<Fast>(row_of<Fast>(op.dx, row), col, other * open);
                store<Fast>(row_of<Fast>(op.dgate, row), col, other * open * shut * x);
            } else {
                store<Fast>(row_of<Fast>(op.y, row), col, x * open + other);
            }
        }
}

template <bool Fast, bool Backward> static __global__ void gate_runs(pt_gate_op op)
{
    run_of_team run(op.x.rows, op.gate.cols, op.x.cols / op.gate.cols);
    float open = run.exists ? sigmoid<Fast>(load_one(row_of(op.gate, run.row), run.index)) : 0;
    span xs = run.in<Fast>(op.x), others = run.in<Fast>(Backward ? op.dy : op.addend);
    float dopen = 0;
    PT_EACH_PACK (col, xs, 1) {
        pack x = load<Fast>(xs, col), other = load<Fast>(others, col);
        PT_EACH (i, pack_size)
            dopen += x.at[i] * other.at[i];
        store<Fast>(run.in<Fast>(Backward ? op.dx : op.y), col,
                    Backward ? other * open : x * open + other);
    }
    if (!Backward)
        return;
    dopen = team_reduce(dopen); /* The whole team has then read the logit. */
    if (run.exists && threadIdx.x == 0)
        store_one(row_of(op.dgate, run.row), run.index, dopen * open * (1 - open));
}

static cudaError_t launch_gate(const queue &q, const pt_gate_op &op, bool backward)
{
    bool fast = backward ? all_fast(op.x, op.dy, op.dx) : all_fast(op.x, op.y, op.addend);
    int64_t width = op.x.cols / op.gate.cols;
    if (width > 1)
        return launch_teams(q, PT_VARIANT(gate_runs, fast && width % pack_size == 0, backward),
                            op.x.rows * op.gate.cols, width, op);
    return launch_over(q, PT_VARIANT(gate_elements, fast && all_fast(op.gate, op.dgate), backward),
                       {.rows = op.x.rows, .cols = op.x.cols}, op);
}

cudaError_t gate(const queue &q, const pt_op &op)
{
    return launch_gate(q, op.gate, false);
}

cudaError_t gate_backward(const queue &q, const pt_op &op)
{
    return launch_gate(q, op.gate, true);
}

} // namespace pt

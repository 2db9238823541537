#include "layout/tensor.h"

#include <assert.h>

#include "base/count.h"

pt_range pt_range_overlap(pt_range a, pt_range b)
{
    int64_t first = pt_max(a.first, b.first), end = pt_min(a.first + a.count, b.first + b.count);
    return (pt_range){first, pt_max(end - first, 0)};
}

pt_range pt_range_share(int64_t count, int n_parts, int index)
{
    int64_t least = count / n_parts, n_longer = count % n_parts;
    return (pt_range){index * least + pt_min(index, n_longer), least + (index < n_longer)};
}

int pt_tensor_sharers(const pt_tensor *tensor, const pt_mesh *mesh, int segment)
{
    pt_axes within = PT_AXIS(pt_tensor_cutting_axis(tensor)) | PT_AXIS(PT_KV);
    return pt_mesh_size(mesh, tensor->copies[segment] & within);
}

/* Either cut takes the same ranges from every line. A line is a row under a cut by columns, and
 * otherwise a whole matrix. */
typedef struct {
    int64_t first_line, n_lines, line_length, held_length;
    pt_range held[PT_MAX_SEGMENTS];
} lines;

static lines lines_of(const pt_tensor *tensor, const pt_mesh *mesh, int rank)
{
    int64_t n_matrices = pt_max(tensor->n_experts, 1);
    int64_t lines_a_matrix = tensor->cut == PT_CUT_COLUMNS ? tensor->rows / n_matrices : 1;
    lines l = {.n_lines = lines_a_matrix};
    if (tensor->n_experts) {
        l.n_lines *= pt_tensor_held_matrices(tensor, mesh);
        l.first_line = pt_mesh_index(mesh, rank, PT_EP) * l.n_lines;
    }
    pt_axis axis = pt_tensor_cutting_axis(tensor);
    int64_t grain = tensor->cut == PT_CUT_ROWS ? tensor->cols : 1;
    for (int i = 0; i < tensor->n_segments; i++) {
        int64_t length = tensor->segments[i] / lines_a_matrix;
        int sharers = pt_tensor_sharers(tensor, mesh, i);
        pt_range share = pt_range_share(length / grain, mesh->size[axis] / sharers,
                                        pt_mesh_index(mesh, rank, axis) / sharers);
        l.held[i] = (pt_range){l.line_length + share.first * grain, share.count * grain};
        l.line_length += length;
        l.held_length += l.held[i].count;
    }
    assert(l.held_length > 0);
    return l;
}

pt_part pt_tensor_part(const pt_tensor *tensor, const pt_mesh *mesh, int rank)
{
    lines l = lines_of(tensor, mesh, rank);
    pt_part part = {.cols = tensor->cut == PT_CUT_COLUMNS ? l.held_length : tensor->cols};
    part.n_matrices = pt_tensor_held_matrices(tensor, mesh);
    part.rows = l.n_lines * l.held_length / part.cols;
    for (int i = 0; i < tensor->n_segments; i++)
        part.segments[i] = l.n_lines * l.held[i].count;
    return part;
}

pt_range pt_tensor_held_rows(const pt_tensor *tensor, const pt_mesh *mesh, int rank, int segment)
{
    if (tensor->cut == PT_CUT_COLUMNS)
        return (pt_range){0, tensor->segments[segment] / tensor->cols};
    pt_range held = lines_of(tensor, mesh, rank).held[segment];
    return (pt_range){held.first / tensor->cols, held.count / tensor->cols};
}

pt_range pt_tensor_held_cols(const pt_tensor *tensor, const pt_mesh *mesh, int rank)
{
    return tensor->cut == PT_CUT_COLUMNS ? lines_of(tensor, mesh, rank).held[0]
                                         : (pt_range){0, tensor->cols};
}

pt_box pt_tensor_box(const pt_tensor *tensor, const pt_mesh *mesh, int rank, pt_range range)
{
    lines l = lines_of(tensor, mesh, rank);
    int64_t line = l.first_line + range.first / l.held_length, into = range.first % l.held_length;
    const pt_range *held = l.held;
    for (; into >= held->count; held++)
        into -= held->count;
    int64_t cols = pt_min(held->count - into, range.count);
    return (pt_box){.first = line * l.line_length + held->first + into,
                    .rows = cols == l.held_length ? range.count / cols : 1,
                    .cols = cols,
                    .pitch = l.line_length};
}

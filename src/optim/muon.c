#include "optim/muon.h"

#include <stdlib.h>

#include "base/count.h"
#include "optim/newton_schulz.h"

static int n_members(const pt_muon_plan *plan)
{
    return plan->mesh.size[PT_STAGE];
}

static int64_t sum_of(const int64_t *segments, int first, int end)
{
    int64_t sum = 0;
    for (int i = first; i < end; i++)
        sum += segments[i];
    return sum;
}

/* Adds the matrix, or in blockwise mode each share of it. */
static void add_blocks(pt_arena *arena, pt_muon_plan *plan, pt_muon_matrix matrix, bool blockwise)
{
    const pt_tensor *tensor = matrix.slot->tensor;
    int sharers = pt_tensor_sharers(tensor, &plan->mesh, matrix.first_segment);
    int n_blocks = blockwise ? plan->mesh.size[pt_tensor_cutting_axis(tensor)] / sharers : 1;
    int64_t count = sum_of(tensor->segments, matrix.first_segment, matrix.end_segment) / n_blocks;
    matrix.cols = tensor->cut == PT_CUT_COLUMNS ? tensor->cols / n_blocks : tensor->cols;
    matrix.rows = count / matrix.cols;
    for (int block = 0; block < n_blocks; block++) {
        matrix.block = n_blocks > 1 ? block : PT_WHOLE_MATRIX;
        *PT_PUSH(arena, plan->matrices, plan->n_matrices) = matrix;
    }
}

static void add_tensor(pt_arena *arena, pt_muon_plan *plan, const pt_muon_config *muon,
                       const pt_unit *unit, const pt_slot *slot)
{
    const pt_tensor *tensor = slot->tensor;
    bool blockwise = (tensor->n_experts ? muon->expert_tp_mode : muon->tp_mode) == PT_BLOCKWISE;
    /* Only the fused q, k and v has three segments, or four with a gate. An MLP's two, and a
     * recurrent layer's five or six, stay one matrix. */
    bool is_qkv = tensor->n_segments == 3 || tensor->n_segments == 4;
    int step = muon->split_qkv && is_qkv ? 1 : tensor->n_segments;
    for (int64_t expert = 0; expert < pt_max(tensor->n_experts, 1); expert++)
        for (int segment = 0; segment < tensor->n_segments; segment += step)
            add_blocks(arena, plan,
                       (pt_muon_matrix){.unit = unit,
                                        .slot = slot,
                                        .expert = expert,
                                        .first_segment = segment,
                                        .end_segment = segment + step},
                       blockwise);
}

/* A round lasts as long as its largest matrix, so matrices of similar size share a round. */
static int compare_matrices(const void *a, const void *b)
{
    const pt_muon_matrix *x = a, *y = b;
    const int64_t keys[][2] = {{y->slot->tensor->n_experts, x->slot->tensor->n_experts},
                               {y->rows * y->cols, x->rows * x->cols},
                               {x->slot - y->slot, 0},
                               {x->expert, y->expert},
                               {x->first_segment, y->first_segment},
                               {x->block, y->block}};
    for (int i = 0; i < PT_LENGTH(keys); i++)
        if (keys[i][0] != keys[i][1])
            return keys[i][0] < keys[i][1] ? -1 : 1;
    return 0;
}

static pt_axes copies_of(const pt_muon_matrix *matrix, int segment)
{
    pt_placement placement = matrix->unit->placement;
    return matrix->slot->tensor->copies[segment] | (placement.data & ~placement.optimizer);
}

/* Bounds the elements that any rank holds in a round. It walks units, since there may be thousands
 * of ranks. */
static int64_t most_held(const pt_muon_plan *plan, int round)
{
    int64_t total = 0, in_unit = 0;
    const pt_muon_matrix *matrix = pt_muon_owned(plan, round, 0);
    for (int owner = 1; matrix; owner++) {
        const pt_muon_matrix *next = pt_muon_owned(plan, round, owner);
        const pt_unit *unit = matrix->unit;
        in_unit += matrix->rows * matrix->cols;
        if (!next || next->unit != unit) {
            total +=
                pt_min(in_unit, unit->count / pt_mesh_size(&plan->mesh, unit->placement.optimizer));
            in_unit = 0;
        }
        matrix = next;
    }
    return total;
}

static int64_t most_returned(const pt_muon_plan *plan, const pt_muon_matrix *matrix)
{
    const int64_t *segments = matrix->slot->tensor->segments;
    int64_t count = 0;
    for (int i = matrix->first_segment; i < matrix->end_segment; i++)
        count += segments[i] * pt_mesh_size(&plan->mesh, copies_of(matrix, i));
    int64_t n_blocks = sum_of(segments, matrix->first_segment, matrix->end_segment) /
                       (matrix->rows * matrix->cols);
    return count / n_blocks;
}

static void lay_out_memory(pt_muon_plan *plan, const pt_muon_config *muon)
{
    int64_t held = 0, returned = 0, largest = 0, workspace_bytes = 0;
    for (int round = 0; round < plan->n_rounds && n_members(plan) > 1; round++)
        held = pt_max(held, most_held(plan, round));
    for (const pt_muon_matrix *m = plan->matrices; m < plan->matrices + plan->n_matrices; m++) {
        returned = pt_max(returned, most_returned(plan, m));
        largest = pt_max(largest, m->rows * m->cols);
        workspace_bytes = pt_max(workspace_bytes, pt_newton_schulz_bytes(muon, m->rows, m->cols));
    }
    int64_t size = pt_dtype_bytes(muon->dtype);
    plan->others_pieces = pt_round_up(held * size, PT_BUFFER_ALIGNMENT);
    plan->whole_matrix = plan->others_pieces + pt_round_up(returned * size, PT_BUFFER_ALIGNMENT);
    plan->workspace = plan->whole_matrix + pt_round_up(largest * size, PT_BUFFER_ALIGNMENT);
    plan->end = plan->workspace + workspace_bytes;
}

pt_muon_plan pt_muon_plan_of(pt_arena *arena, const pt_config *config, const pt_mesh *mesh,
                             const pt_unit *units, int n_units)
{
    pt_muon_plan plan = {.mesh = *mesh};
    plan.mesh.dp_varies_slowest = false;
    for (const pt_unit *unit = units; unit != units + n_units; unit++)
        for (int i = 0; i < unit->n_slots && unit->role == PT_TRAINED; i++)
            if (unit->slots[i]->tensor->rule == PT_MUON && unit->slots[i]->tensor->lr_mult != 0)
                add_tensor(arena, &plan, &config->optimizer.muon, unit, unit->slots[i]);
    if (!plan.matrices)
        return plan;
    qsort(plan.matrices, plan.n_matrices, sizeof *plan.matrices, compare_matrices);

    /* Experts sort first. Owners visit the expert-parallel ranks in turn, so experts are renumbered
     * to do the same. An expert that is not split then stays among the ranks that hold it. */
    for (pt_muon_matrix *m = plan.matrices; m < plan.matrices + plan.n_matrices; m++)
        m->expert = m->expert % mesh->size[PT_EP] * pt_tensor_held_matrices(m->slot->tensor, mesh) +
                    m->expert / mesh->size[PT_EP];
    plan.n_rounds = (int)pt_ceil_div(plan.n_matrices, n_members(&plan));
    lay_out_memory(&plan, &config->optimizer.muon);
    return plan;
}

const pt_muon_matrix *pt_muon_owned(const pt_muon_plan *plan, int round, int owner)
{
    int index = round * n_members(plan) + owner;
    return owner < n_members(plan) && index < plan->n_matrices ? &plan->matrices[index] : NULL;
}

/* Returns the range of a segment within the holder's unit. */
static pt_range segment_of(const pt_muon_plan *plan, const pt_muon_matrix *matrix, int segment,
                           int holder)
{
    pt_part part = pt_tensor_part(matrix->slot->tensor, &plan->mesh, holder);
    int64_t before = matrix->expert % part.n_matrices * part.rows * part.cols +
                     sum_of(part.segments, 0, segment);
    return (pt_range){matrix->slot->offset + before / part.n_matrices,
                      part.segments[segment] / part.n_matrices};
}

pt_range pt_muon_piece(const pt_muon_plan *plan, const pt_muon_matrix *matrix, int segment,
                       int holder)
{
    const pt_mesh *mesh = &plan->mesh;
    const pt_tensor *tensor = matrix->slot->tensor;
    int block = pt_mesh_index(mesh, holder, pt_tensor_cutting_axis(tensor)) /
                pt_tensor_sharers(tensor, mesh, segment);
    bool has_expert =
        !tensor->n_experts || matrix->expert / pt_tensor_held_matrices(tensor, mesh) ==
                                  pt_mesh_index(mesh, holder, PT_EP);
    if (!has_expert || (matrix->block != PT_WHOLE_MATRIX && matrix->block != block))
        return (pt_range){0};
    pt_range whole = {0, matrix->unit->count};
    return pt_range_overlap(pt_shard_of(mesh, holder, whole, matrix->unit->placement.optimizer),
                            segment_of(plan, matrix, segment, holder));
}

int64_t pt_muon_n_sent(const pt_muon_plan *plan)
{
    int64_t count = 0;
    for (int i = 0; i < plan->n_matrices; i++) {
        const pt_muon_matrix *matrix = &plan->matrices[i];
        count += matrix->rows * matrix->cols + most_returned(plan, matrix);
        for (int segment = matrix->first_segment; segment < matrix->end_segment; segment++)
            count -= 2 * pt_muon_piece(plan, matrix, segment, i % n_members(plan)).count;
    }
    return count;
}

bool pt_muon_sends(const pt_muon_plan *plan, const pt_muon_matrix *matrix, int segment, int holder,
                   int owner)
{
    for (pt_axis axis = 0; axis < PT_AXIS_COUNT; axis++)
        if (copies_of(matrix, segment) & PT_AXIS(axis) &&
            pt_mesh_index(&plan->mesh, holder, axis) != pt_mesh_index(&plan->mesh, owner, axis))
            return false;
    return true;
}

pt_box pt_muon_box(const pt_muon_plan *plan, const pt_muon_matrix *matrix, int holder,
                   pt_range piece)
{
    const pt_tensor *tensor = matrix->slot->tensor;
    if (matrix->block != PT_WHOLE_MATRIX) {
        int64_t start = segment_of(plan, matrix, matrix->first_segment, holder).first;
        return (pt_box){
            .first = piece.first - start, .rows = 1, .cols = piece.count, .pitch = piece.count};
    }
    piece.first -= matrix->slot->offset;
    pt_box box = pt_tensor_box(tensor, &plan->mesh, holder, piece);
    box.first -= matrix->expert * sum_of(tensor->segments, 0, tensor->n_segments) +
                 sum_of(tensor->segments, 0, matrix->first_segment);
    return box;
}

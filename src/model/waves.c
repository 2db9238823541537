#include "model/waves.h"

#include <assert.h>

#include "base/count.h"

/* The most rows that can reach one rank, under any routing. */
static int64_t most_rows(const pt_frame *frame, const pt_sort_op *sort)
{
    int64_t n_ranks = frame->groups->mesh->size[PT_EXPERTS];
    if (sort->padded || n_ranks == 1)
        return pt_sort_n_rows(sort);
    int64_t most_from_one = sort->n_tokens * pt_min(sort->top_k, sort->n_local);
    if (sort->capacity)
        most_from_one = pt_min(most_from_one, sort->n_local * sort->capacity);
    return n_ranks * most_from_one;
}

int64_t pt_wave_room(const pt_frame *frame, const pt_sort_op *sort)
{
    int64_t balanced = pt_sort_n_rows(sort);
    return pt_min(balanced + balanced / 2, most_rows(frame, sort));
}

/* The first wave brings the counts to the host. Later ones wait too, until no earlier all-to-all
 * still reads the host's shares. After a failure, which the device reports later, no row moves. */
static void await_counts(const pt_wave *wave)
{
    pt_frame *frame = wave->frame;
    const pt_device_api *api = frame->stream->device->api;
    int64_t bytes = wave->counts.rows * wave->counts.cols * (int64_t)sizeof(float);
    pt_transfer_op transfer = {
        .to = frame->host->counts, .from = wave->counts.data, .bytes = bytes};
    if (wave->senders.first == 0)
        pt_launch(frame->stream, &(pt_op){PT_OP_TRANSFER, .transfer = transfer});
    api->record(frame->stream, frame->host->counted);
    if (api->sync(frame->stream->device, frame->host->counted, &(pt_error){{0}}) != PT_OK)
        memset(frame->host->counts, 0, (size_t)bytes);
}

static int64_t rows_to(const pt_wave *wave, int64_t sender, int64_t rank, int64_t expert)
{
    int64_t destination = rank * wave->sort->n_local + expert;
    return (int64_t)wave->frame->host->counts[sender * wave->counts.cols + destination];
}

/* Adds the next sender to the wave, if every rank has room for its rows. One alone always fits. */
static bool admit_sender(pt_wave *wave)
{
    const pt_host_counts *host = wave->frame->host;
    int64_t sender = wave->senders.first + wave->senders.count, n = wave->n_ranks;
    int64_t *shares = host->shares + sender * n, room = pt_wave_room(wave->frame, wave->sort);
    for (int64_t rank = 0; rank < n; rank++) {
        for (int64_t expert = 0; expert < wave->sort->n_local; expert++)
            shares[rank] += rows_to(wave, sender, rank, expert);
        host->loads[rank] += shares[rank];
        if (host->loads[rank] > room) {
            memset(shares, 0, n * sizeof *shares);
            return false;
        }
    }
    for (int64_t rank = 0; rank < n; rank++)
        host->shares_back[rank * n + sender] = shares[rank];
    wave->senders.count++;
    return true;
}

static void plan_from_counts(pt_wave *wave)
{
    const pt_host_counts *host = wave->frame->host;
    size_t n = (size_t)wave->n_ranks;
    await_counts(wave);
    memset(host->shares, 0, n * n * sizeof *host->shares);
    memset(host->shares_back, 0, n * n * sizeof *host->shares_back);
    memset(host->loads, 0, n * sizeof *host->loads);
    while (wave->senders.first + wave->senders.count < wave->n_ranks && admit_sender(wave))
        continue;
    assert(wave->senders.count > 0);

    int own = pt_groups_index(wave->frame->groups, PT_EXPERTS);
    wave->n_rows = 0;
    for (int64_t expert = 0; expert < wave->sort->n_local; expert++) {
        for (int64_t i = 0; i < wave->senders.count; i++)
            wave->n_rows += rows_to(wave, wave->senders.first + i, own, expert);
        host->ends[expert] = wave->n_rows;
    }
    wave->ends = host->ends;
    wave->is_only = wave->senders.count == wave->n_ranks;
}

pt_wave pt_wave_before_first(pt_frame *frame, const pt_sort_op *sort, pt_matrix counts)
{
    return (pt_wave){.frame = frame,
                     .sort = sort,
                     .counts = counts,
                     .n_ranks = frame->groups->mesh->size[PT_EXPERTS]};
}

bool pt_wave_next(pt_wave *wave)
{
    wave->senders = (pt_range){.first = wave->senders.first + wave->senders.count, .count = 0};
    if (wave->senders.first == wave->n_ranks)
        return false;
    if (!wave->sort->padded && !wave->frame->groups->is_dry_run) {
        plan_from_counts(wave);
        return true;
    }
    /* A dry run takes the overflow path, which needs the most memory. When it counts traffic, it
     * takes the balanced one. */
    wave->senders.count = wave->n_ranks;
    wave->n_rows = pt_wave_room(wave->frame, wave->sort);
    wave->is_only =
        wave->n_rows == most_rows(wave->frame, wave->sort) || wave->frame->groups->tally;
    return true;
}

bool pt_wave_has_own_rows(const pt_wave *wave)
{
    int own = pt_groups_index(wave->frame->groups, PT_EXPERTS);
    return own >= wave->senders.first && own < wave->senders.first + wave->senders.count;
}

pt_matrix pt_wave_by_expert(const pt_wave *wave, pt_matrix sorted)
{
    pt_frame *frame = wave->frame;
    if (wave->n_ranks == 1)
        return sorted;
    return pt_frame_take(frame, &frame->scratch, pt_wave_room(frame, wave->sort), sorted.cols);
}

static void regroup(const pt_wave *wave, pt_matrix by_sender, pt_matrix by_expert, bool back)
{
    int64_t n_local = wave->sort->n_local;
    pt_regroup_op op = {.by_source = pt_matrix_rows(by_sender, 0, wave->n_rows),
                        .by_expert = pt_matrix_rows(by_expert, 0, wave->n_rows),
                        .n_sources = wave->senders.count,
                        .n_experts = n_local,
                        .back = back};
    if (!wave->sort->padded)
        op.counts =
            pt_matrix_cols(pt_matrix_rows(wave->counts, wave->senders.first, wave->senders.count),
                           pt_groups_index(wave->frame->groups, PT_EXPERTS) * n_local, n_local);
    if (wave->n_rows)
        pt_frame_launch(wave->frame, (pt_op){PT_OP_REGROUP, .regroup = op});
}

static void all_to_all(const pt_wave *wave, pt_matrix to, pt_matrix from, bool back)
{
    const pt_frame *frame = wave->frame;
    const int64_t *shares = NULL;
    if (wave->ends)
        shares = back ? frame->host->shares_back : frame->host->shares;
    pt_groups_all_to_all(frame->groups, PT_EXPERTS, frame->stream, to, from, shares,
                         frame->block->name);
}

static void carry(const pt_wave *wave, pt_matrix sorted, pt_matrix by_expert, bool back)
{
    if (wave->n_ranks == 1)
        return;
    int64_t used = wave->frame->scratch.used;
    bool regroups = wave->sort->n_local > 1;
    pt_matrix by_sender = regroups ? pt_wave_by_expert(wave, sorted) : by_expert;
    if (!back)
        all_to_all(wave, by_sender, sorted, false);
    if (regroups)
        regroup(wave, by_sender, by_expert, back);
    if (back)
        all_to_all(wave, sorted, by_sender, true);
    wave->frame->scratch.used = used;
}

void pt_wave_send(const pt_wave *wave, pt_matrix by_expert, pt_matrix sorted)
{
    carry(wave, sorted, by_expert, false);
}

void pt_wave_return(const pt_wave *wave, pt_matrix sorted, pt_matrix by_expert)
{
    carry(wave, sorted, by_expert, true);
}

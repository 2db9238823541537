/* Collectives between ranks, whatever carries them. */
#pragma once

#include <stdio.h>

#include "base/text.h"
#include "device/device.h"

typedef enum { PT_ALL_GATHER, PT_REDUCE_SCATTER, PT_ALL_REDUCE } pt_collective_kind;

/* `count` is the elements of one rank's piece; for an all-reduce, of the whole. In place is
 * allowed: the piece is then the caller's own slot of the whole.
 *
 * Sums (fp32, bf16 or fp64) give every rank the same bits. Except under NCCL, they run in rank
 * order and round to `dtype` after each rank. */
typedef struct {
    pt_collective_kind kind;
    pt_dtype dtype;
    int64_t count;
    const void *send;
    void *receive;
    const char *subject; /* What is moved, for messages. It outlives the collective. */
} pt_collective;

typedef struct {
    char text[256];
} pt_collective_text;

/* "the all-reduce of gradients (100,000 fp32)". Inline, because the CUDA plug-in uses it too. */
static inline pt_collective_text pt_collective_text_of(const pt_collective *collective)
{
    static const char *const kinds[] = {"all-gather", "reduce-scatter", "all-reduce"};
    pt_collective_text out;
    snprintf(out.text, sizeof out.text, "the %s of %.160s (%s %s)", kinds[collective->kind],
             collective->subject, pt_text_count(collective->count).text,
             pt_dtype_name(collective->dtype));
    return out;
}

typedef struct pt_comm pt_comm;
typedef struct pt_group pt_group;

typedef struct {
    /* Puts the ranks that pass one `colour` in a group, in rank order. Collective: every rank of
     * the world calls it, in the same order. The job owns the group; `name` outlives the job. */
    pt_status (*split)(pt_comm *comm, const char *name, int colour, pt_group **out, pt_error *err);

    /* Queues a collective. Members post the same ones in the same order, and a rank never has two
     * of one group running at once; different groups may run at once on different streams.
     * A mismatch, a time-out or a failed peer becomes the error of the stream's device. */
    void (*post)(pt_group *group, pt_stream *stream, const pt_collective *collective);

    /* Tells the other ranks that this one has failed, so that their waits and those of its own
     * streams end. A failing rank calls it before it closes its device. */
    void (*abort)(pt_comm *comm);
} pt_comm_api;

/* One rank's end of the job. */
struct pt_comm {
    const pt_comm_api *api;
    int rank, world_size;
};

struct pt_group {
    pt_comm *comm;
    const char *name;
    int index, size; /* This rank's place among the members, and their number. */
};

static inline void pt_comm_post(pt_group *group, pt_stream *stream, const pt_collective *collective)
{
    group->comm->api->post(group, stream, collective);
}

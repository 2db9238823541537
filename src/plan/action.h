/* A rank's work as data: a list of actions over numbered buffers. */
#pragma once

#include <stdbool.h>

#include "comm/comm.h"
#include "layout/placement.h"

typedef enum {
    PT_WEIGHTS,
    PT_GRADIENTS,
    PT_OPTIMIZER,
    PT_ACTIVATIONS, /* The step's scratch reuses their memory. */
    PT_OFFLOADED,   /* In host memory, and so not one of the device's. */
    PT_POOL_COUNT,
    PT_DEVICE_POOLS = PT_OFFLOADED,
} pt_pool;

/* Buffers are named by their place in their stage's table, where the first stands for none. */
enum { PT_NO_BUFFER = 0 };

typedef struct {
    pt_pool pool;
    bool persistent;       /* Otherwise it lives from the first action that names it to the last. */
    int64_t bytes, offset; /* In its pool. */

    /* Of a buffer that holds a unit: the type, and the axes over which it holds only a shard. */
    pt_dtype dtype;
    pt_axes sharded;
    int group_bytes; /* With PT_BYTE: for each PT_UNIT_ALIGNMENT elements. */
} pt_buffer;

/* The values of its type that a buffer has for so many elements of a unit. */
static inline int64_t pt_buffer_values(const pt_buffer *buffer, int64_t count)
{
    return buffer->dtype == PT_BYTE ? count / PT_UNIT_ALIGNMENT * buffer->group_bytes : count;
}

static inline int64_t pt_buffer_bytes(const pt_buffer *buffer, int64_t count)
{
    return pt_buffer_values(buffer, count) * pt_dtype_bytes(buffer->dtype);
}

/* The rank's shard over `sharded` of a unit, inside a buffer that holds at least that. */
typedef struct {
    int buffer;
    pt_axes sharded;
} pt_piece;

typedef enum {
    /* These use `pass`. */
    PT_FORWARD,
    PT_BACKWARD,

    PT_EXCHANGE, /* Uses `exchange`. */

    /* These use `move`. */
    PT_GATHER,              /* Along `axis`. */
    PT_REDUCE,              /* Gradients, along `axis`: scattered if `to` is sharded over it. */
    PT_GRADIENT_ALL_TO_ALL, /* Gradients, along `axis`: `to` gets each rank's term of this rank's
                               shard. */
    PT_ZERO,                /* to = 0 */
    PT_COPY,                /* to = from */
    PT_ADD,                 /* to += from */
    PT_SUM,                 /* to = the sum of the terms in `from` */
    PT_ADD_SUM,             /* to += that */
    PT_RELEASE,             /* Ends the life of `from`, once every lane is done with it. */

    /* These use only the unit of `move`, and act on the elements that the rank updates. */
    PT_SUM_COPIES, /* Of gradients, over the tensor ranks or stages that hold the same elements. */
    PT_NORM,       /* Adds the rank's share of their squares to the totals. */
    PT_PACK,       /* Weights, from their masters. */

    /* These use `state`. */
    PT_FETCH,
    PT_UPDATE, /* Of all but Muon's matrices. */
    PT_STORE,

    PT_MUON_ROUND, /* Uses `round`. */

    /* These use none. */
    PT_CLEAR_TOTALS,
    PT_SCALE_LOSS,
    PT_JOIN, /* Ends the microbatches, with the other lanes idle. The step follows. */
    PT_SUM_TOTALS,
    PT_DECIDE,
    PT_TRACK_AMAXES,
} pt_action_kind;

/* Experts are apart from the rest of a block, packed matrices from the rest of each, and a router's
 * bias from everything. */
enum { PT_BLOCK_MAX_UNITS = 5, PT_ACTION_MAX_BUFFERS = 5 + 2 * PT_BLOCK_MAX_UNITS };

typedef struct {
    int block, microbatch;
    int input, output, gradient, saved, scratch;
    int weights[PT_BLOCK_MAX_UNITS], gradients[PT_BLOCK_MAX_UNITS]; /* Whole units. */
} pt_pass_action;

typedef struct {
    int unit;
    pt_axis axis;
    pt_piece to, from;
} pt_move_action;

/* Some of a unit's optimizer state. */
typedef struct {
    int unit;
    pt_range span; /* Of the rank's shard, from its start. */
    int window;    /* Holds what is offloaded of it, from a fetch to a store. */
} pt_state_action;

typedef struct {
    int index, scratch;
} pt_round_action;

typedef struct {
    int stage;
    bool sends;
    int microbatch, buffer;
} pt_planned_message;

/* The residual stream, or its gradient, on its way to and from neighbouring stages. */
typedef struct {
    int64_t count;
    int n_messages;
    pt_planned_message messages[PT_EXCHANGE_MAX_MESSAGES];
} pt_exchange_action;

/* Blocks run on the main lane, overlapped moves on the data lane, and exchanges on the pipe lane.
 * In the step those two fetch and store offloaded state. An action on either follows all the main
 * lane's earlier ones. */
typedef enum { PT_MAIN_LANE, PT_DATA_LANE, PT_PIPE_LANE, PT_LANE_COUNT } pt_lane;

typedef struct {
    pt_action_kind kind;
    pt_lane lane;
    /* The n-th action that awaits a lane starts after that lane's n-th to signal has ended. */
    bool signals, awaits[PT_LANE_COUNT];
    union {
        pt_pass_action pass;
        pt_move_action move;
        pt_exchange_action exchange;
        pt_state_action state;
        pt_round_action round;
    };
} pt_action;

/* Actions that are captured as one graph. The first may await signals, which it does outside the
 * graph. Either no other signals or awaits, or none is outstanding at either end. */
typedef struct {
    int first, end;
} pt_span;

/* The same for every rank of a stage. */
typedef struct {
    pt_action *actions;
    int n_actions;
    int n_events[PT_LANE_COUNT]; /* The most signals that are given and not yet awaited. */
    pt_span *graphs;             /* In order, and apart. */
    int n_graphs;
    bool training;
    int n_microbatches;
    int n_listed; /* Those that the actions cover: all, unless the plan is abridged. */
    int64_t micro_batch_size;
} pt_action_list;

static inline bool pt_action_is_pass(const pt_action *action)
{
    return action->kind == PT_FORWARD || action->kind == PT_BACKWARD;
}

/* Writes the buffers that an action reads or writes, and returns their number. Transient buffers
 * are all there; so is every persistent one that another lane than the main one can touch. */
int pt_action_buffers(const pt_action *action, int buffers[PT_ACTION_MAX_BUFFERS]);

/* The checks of `ptrain doctor`. The memory that they take stays with the device. */
#pragma once

#include "base/arena.h"
#include "check/lockstep.h"
#include "comm/comm.h"

/* Compares every kind of op with the CPU's, on built-in models in fp32 and bf16. */
pt_status pt_check_ops(pt_device *device, pt_cpu_options reference, int64_t *n_compared,
                       pt_error *err);

/* Tries each collective in each type over the world, on the main stream and on another, in place
 * and out of place. Host calls read the results, so they are tested too. Collective. */
pt_status pt_check_collectives(pt_device *device, pt_comm *comm, pt_error *err);

/* Ends pt_check_collectives(): it tries sends and receives round the world, and an all-to-all among
 * up to eight ranks. Each runs on the main stream, and from a graph that captured `side`. */
pt_status pt_check_moves(pt_group *world, pt_stream *side, pt_error *err);

/* Trains a built-in model over the world with and without graphs, and compares bits. Collective.
 * `arena` outlives the device. */
pt_status pt_check_graphs(pt_device *device, pt_comm *comm, pt_arena *arena, pt_error *err);

/* A pt_comm for one rank alone, which can then launch the ops of a larger world. */
#pragma once

#include "base/arena.h"
#include "comm/comm.h"

/* The imaginary peers answer an all-gather with the rank's own piece, add nothing to a sum, and
 * return what an all-to-all sends them. There are no sends or receives. The stage's group has all
 * ranks, and every other group has two. */
pt_comm *pt_echo_comm(pt_arena *arena, int rank, int world_size);

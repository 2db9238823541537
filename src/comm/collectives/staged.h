/* Collectives and messages on memory that the host cannot address, over a pt_comm that needs to. */
#pragma once

#include "base/arena.h"
#include "comm/comm.h"

/* Each group gets `box_bytes` of the device's staging memory, through which its collectives pass a
 * chunk at a time. The sums are those of `host`. Posting may allocate from the arena, which must
 * outlast the device. */
pt_comm *pt_staged_comm(pt_arena *arena, pt_comm *host, pt_device *device, int64_t box_bytes);

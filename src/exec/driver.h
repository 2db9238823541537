/* Carries out a plan's action lists on one rank. */
#pragma once

#include "exec/executor.h"

/* Allocates all the memory that the run will need. The device owns it. Collective. */
pt_status pt_driver_open(pt_executor *executor, pt_arena *arena, const pt_plan *plan,
                         pt_device *device, pt_comm *comm, pt_error *err);

/* Queues the variant of a list that a batch needs, without waiting for it. Later work on the main
 * stream follows all of it. An update's graphs are captured once the warm-up steps are over.
 * Collective. */
pt_status pt_driver_run(pt_executor *executor, const pt_action_list *list, pt_packed_run run,
                        pt_error *err);

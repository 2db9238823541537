/* The stages that pt_plan_build goes through, in order. */
#pragma once

#include "plan/plan.h"

/* units.c: puts every tensor in a unit, and gives each unit its persistent buffers. */
void pt_plan_units(pt_arena *arena, pt_plan *plan);

/* schedule.c: the order of a rank's passes, which says nothing of communication. */
typedef struct {
    pt_action_kind kind;
    int block, microbatch;
} pt_pass;

typedef struct {
    pt_pass *passes;
    int count;
} pt_schedule;

pt_schedule pt_plan_schedule(pt_arena *arena, const pt_plan *plan, const pt_action_list *list);

/* measure.c: what one pass of a block needs. */
typedef struct {
    int64_t residual_bytes, saved_bytes, scratch_bytes;
    double flops;
} pt_pass_cost;

pt_pass_cost pt_plan_measure(const pt_plan *plan, const pt_action_list *list, int block,
                             pt_action_kind kind);

/* weave.c: fills the list with the passes, the moves that the placements call for, and the step. */
void pt_plan_weave(pt_arena *arena, pt_plan *plan, pt_action_list *list, pt_schedule schedule);

/* order.c: makes the main lane wait for the side lane wherever it must. */
void pt_plan_order(const pt_plan *plan, pt_action_list *list);

/* graphs.c: picks the spans of the update that the configuration asks to capture. */
void pt_plan_graphs(pt_arena *arena, pt_plan *plan);

/* memory.c: the table of buffers. Offsets are given last, once both lists exist. */
int pt_plan_add_buffer(pt_arena *arena, pt_plan *plan, pt_buffer buffer);
int pt_plan_add_unit_buffer(pt_arena *arena, pt_plan *plan, int unit, pt_buffer buffer);
void pt_plan_place_buffers(pt_plan *plan);

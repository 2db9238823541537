/* The cases of the ops of optimizer_ops.h, and their references. */
#pragma once

#include "device/trial.h"

void sum_rows_case(trial *t);
void sum_squares_case(trial *t);
void decide_case(trial *t);
void mix_case(trial *t);
void update_case(trial *t);
void low_precision_update_case(trial *t);

void reference_sum_rows(const pt_sum_rows_op *op);
void reference_sum_squares(const pt_sum_squares_op *op);
void reference_mix(const pt_mix_op *op);

/* Its master and moments are fp32 or fp64. judge_update() holds the others to it. */
void reference_update(const pt_update_op *op);
trial_judge judge_update;

/* The trial's update, on the operands in a snapshot. */
pt_update_op update_in_snapshot(const trial *t, char *copy);

/* What an element of an update's state stands for, whatever its type. */
double master_at(const pt_update_op *op, int64_t i);
double m_at(const pt_update_op *op, int64_t i);
double v_at(const pt_update_op *op, int64_t i);

/* The trials of the recurrent ops, and their references. */
#pragma once

#include "device/trial.h"

void convolve_case(trial *t);
void gated_norm_case(trial *t);

/* Each takes these sizes in turn: length, sequences, heads of k, heads of v for each of those, key
 * width and value width. */
void delta_rule_case(trial *t);
void mamba_case(trial *t);

void reference_convolve(const pt_convolve_op *op, bool backward);
void reference_gated_norm(const pt_gated_norm_op *op, bool backward);
void reference_scan(const pt_scan_op *op, bool backward);

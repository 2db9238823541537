/* The trials of the recurrent ops, and their references. */
#pragma once

#include "device/trial.h"

void convolve_case(trial *t);
void gated_norm_case(trial *t);

void delta_rule_case(trial *t);
void mamba_case(trial *t);

typedef struct {
    bool delta_rule;
    int64_t length, n_sequences;
    int64_t n_key_heads, n_heads, key_width, value_width;
} scan_shape;

/* Those of released models and the widest, with few heads. */
extern const scan_shape released_scans[];
extern const int n_released_scans;

/* Has no documents. */
trial scan_trial(scan_shape shape, type_mix types);

typedef enum { NO_DECAY, STRONG_DECAY } decay_kind;

/* One head in bf16, that forgets nothing or nearly everything at each token. */
trial long_scan_trial(bool delta_rule, decay_kind decay, int64_t length);

void reference_convolve(const pt_convolve_op *op, bool backward);
void reference_gated_norm(const pt_gated_norm_op *op, bool backward);
void reference_scan(const pt_scan_op *op, bool backward);

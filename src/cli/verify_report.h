/* What `ptrain verify` prints. */
#pragma once

#include "check/verify.h"

/* A field is NULL if the command ended before that stage. */
typedef struct {
    const pt_config *config, *miniature;
    const char *device, *transport;
    pt_verdicts verdicts[PT_COMPARISON_COUNT];
    const char *failure; /* Why the comparisons could not be finished. */
} pt_verify_report;

bool pt_verify_is_ok(const pt_verify_report *report);

/* These print the two halves of the text, before and after training. */
void pt_verify_print_miniature(const pt_verify_report *report);
void pt_verify_print_verdicts(const pt_verify_report *report);

void pt_verify_print_json(const pt_verify_report *report);

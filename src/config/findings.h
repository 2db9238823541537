/* What is wrong with a configuration, and its printed forms, in which a user's text stays text. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

/* Stands in for the file's name in a finding about an override. */
#define PT_COMMAND_LINE "command line"

typedef enum { PT_WARNING, PT_ERROR } pt_severity;

typedef struct {
    const char *rule;
    pt_severity severity;
    const char **keys;
    int n_keys;
    const char *file; /* Where the first written key stands; NULL if none was written. */
    int line;         /* Lines count from 1; 0 if unknown. */
    const char *message, *fix;
} pt_finding;

/* A list of findings, which is empty when zeroed. */
typedef struct {
    pt_finding *items;
    int count;
} pt_findings;

int pt_findings_count(const pt_findings *findings, pt_severity severity);
void pt_findings_print(const pt_findings *findings, FILE *out);

/* `megatron` is the upstream version whose limits were errors, or NULL. */
void pt_findings_print_json(const pt_findings *findings, int world_size, const char *megatron,
                            FILE *out);

/* Prints each finding as a workflow command of GitHub Actions. */
void pt_findings_print_github(const pt_findings *findings, FILE *out);

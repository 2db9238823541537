/* Finds the tensors of a Hugging Face folder by their bare names, checks that each can serve as the
 * part that is asked for, and gathers every fault for one report. */
#pragma once

#include "checkpoint/foreign/hf_stored.h"

/* This follows the name of a matrix in FP8, in the name of its scales. */
#define PT_HF_FP8_SCALES "_scale_inv"

typedef struct {
    const char *bare_name;
    const pt_stored_tensor *stored;
    bool is_used;
} pt_hf_entry;

typedef enum {
    PT_HF_MISSING,
    PT_HF_EXTRA,
    PT_HF_MISSHAPEN,
    PT_HF_UNREADABLE,
    PT_HF_FAULT_COUNT
} pt_hf_fault;

typedef struct {
    pt_arena *arena;
    const char *folder;
    pt_quantisation quantisation;
    pt_hf_entry *entries; /* They are sorted by bare name. */
    int64_t n_entries;
    struct {
        const char *first;
        int64_t count;
    } faults[PT_HF_FAULT_COUNT];
} pt_hf_match;

/* Lists the language model's tensors. All results live in `arena`. */
pt_status pt_hf_match_open(pt_hf_match *out, pt_arena *arena, const pt_family *family,
                           const char *folder, pt_error *err);

/* Does so for tensors that are listed already, and that no config.json describes. */
pt_status pt_hf_match_list(pt_hf_match *out, pt_arena *arena, const pt_family *family,
                           pt_stored_tensors list, pt_error *err);

/* Whether the folder stores that bare name, plain or quantised. */
bool pt_hf_match_has(const pt_hf_match *match, const char *name);

/* Marks the part's tensors as used, and notes their faults. If the folder lacks the part, the
 * result has no values, and nothing is noted. */
pt_hf_stored pt_hf_match_take(pt_hf_match *match, const pt_hf_part *part);

void pt_hf_match_note_missing(pt_hf_match *match, const pt_hf_part *part);
PT_PRINTF(3) void pt_hf_match_note(pt_hf_match *match, pt_hf_fault kind, const char *format, ...);

/* Notes each tensor that is not used. */
void pt_hf_match_note_extras(pt_hf_match *match);

/* Returns a line for the first fault of each kind, each after a newline. */
const char *pt_hf_match_faults(const pt_hf_match *match);

/* Fails with those faults, if any was noted. */
pt_status pt_hf_match_report(const pt_hf_match *match, pt_error *err);

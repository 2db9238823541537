/* What the members of a collective must have in common, and the errors that describe one. */
#pragma once

#include "comm/endpoint.h"

/* Plain bytes without padding, so that it can be sent and compared. */
typedef struct {
    int32_t kind, dtype;
    int64_t count;
    uint64_t subject_hash; /* Of all of it: the text may be cut short. */
    char subject[104];
} pt_signature;

pt_signature pt_signature_of(const pt_collective *collective);

/* Takes one signature a member. The error names those who differ from the most common one. */
pt_status pt_signature_check(const pt_team *team, const pt_signature *posted, pt_error *err);

/* States that this rank could not finish a collective: "<what> in the all-gather of ...". */
pt_status pt_signature_lost_peer(const pt_team *team, const pt_signature *signature,
                                 const char *what, pt_error *err);

pt_status pt_signature_timed_out(const pt_team *team, const pt_signature *signature,
                                 const pt_rank_list *awaited, pt_error *err);

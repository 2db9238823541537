/* What the members of a collective, or the ends of a message, must have in common; and the errors
 * that describe them. */
#pragma once

#include "comm/collectives/endpoint.h"

/* Describes a collective in plain bytes without padding, so that it can be sent and compared. */
typedef struct {
    int16_t kind, largest;
    int32_t dtype;
    int64_t count;
    uint64_t subject_hash; /* A hash of the whole subject, whose text may be cut short. */
    uint64_t shares_hash;
    char subject[96];
} pt_signature;

pt_signature pt_signature_of(const pt_team *team, const pt_collective *collective);

/* Compares the members' signatures. The error names those who differ from the most common one. */
pt_status pt_signature_check(const pt_team *team, const pt_signature *posted, pt_error *err);

/* States that this rank could not finish a collective: "<what> in the all-gather of ...". */
pt_status pt_signature_lost_peer(const pt_team *team, const pt_signature *signature,
                                 const char *what, pt_error *err);

pt_status pt_signature_timed_out(const pt_team *team, const pt_signature *signature,
                                 const pt_rank_list *awaited, pt_error *err);

/* Describes a message, in plain bytes like a signature. */
typedef struct {
    int32_t tag, dtype;
    int64_t count;
    char subject[112];
} pt_label;

pt_label pt_label_of(const pt_exchange *exchange, const pt_message *message);

/* Compares the labels at a message's two ends. `sender` and `receiver` index the group. */
pt_status pt_label_check(const pt_team *team, int sender, const pt_label *sent, int receiver,
                         const pt_label *expected, pt_error *err);

/* States that this rank could not finish an exchange. `ended` has a flag for each message, and the
 * error names only the rest. */
pt_status pt_exchange_lost_peer(const pt_team *team, const pt_exchange *exchange, const bool *ended,
                                const char *what, pt_error *err);
pt_status pt_exchange_timed_out(const pt_team *team, const pt_exchange *exchange, const bool *ended,
                                pt_error *err);

/* These print what the rank waits for, once pt_endpoint_must_report_wait() is true. */
void pt_signature_report_wait(const pt_team *team, const pt_signature *signature,
                              const pt_rank_list *awaited);
void pt_exchange_report_wait(const pt_team *team, const pt_exchange *exchange, const bool *ended);

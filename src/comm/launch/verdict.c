#include "comm/launch/verdict.h"

pt_verdict pt_verdict_of(pt_status status, const pt_error *err, bool lost_peer)
{
    if (status == PT_OK)
        return (pt_verdict){.standing = PT_SUCCEEDED, .status = status};
    if (!err->message[0])
        return (pt_verdict){.standing = PT_ECHOED, .status = status};
    return (pt_verdict){.standing = lost_peer ? PT_LOST_PEER : PT_CAUSED, .status = status};
}

void pt_tally_add(pt_verdict_tally *tally, int rank, pt_verdict verdict)
{
    pt_standing strongest = tally->verdicts[tally->speaker].standing;
    if (verdict.standing > strongest || (verdict.standing == strongest && rank < tally->speaker))
        tally->speaker = rank;
    tally->verdicts[rank] = verdict;
    tally->n_heard++;
}

bool pt_tally_is_open(pt_verdict_tally *tally)
{
    if (tally->n_heard == tally->world_size)
        return false;
    if (tally->verdicts[tally->speaker].standing >= PT_LOST_PEER)
        return pt_wait_seconds(&tally->since_cause) < PT_GRACE_S;
    return tally->n_heard == 0 || pt_wait_seconds(&tally->since_first) < tally->timeout_s;
}

static pt_rank_list ranks_with(const pt_verdict_tally *tally, pt_standing standing)
{
    pt_rank_list list = {0};
    for (int rank = 0; rank < tally->world_size; rank++)
        if (tally->verdicts[rank].standing == standing)
            pt_rank_list_add(&list, rank, tally->hosts);
    return list;
}

pt_status pt_tally_conclude(const pt_verdict_tally *tally, pt_error *err)
{
    pt_verdict verdict = tally->verdicts[tally->speaker];
    pt_rank_list silent = ranks_with(tally, PT_SILENT);
    if (silent.count > 0 && verdict.standing < PT_LOST_PEER)
        return pt_fail(err, PT_ERR_RUN, "timed out after %g s waiting to hear from %s",
                       tally->timeout_s, silent.text);
    if (verdict.status == PT_OK)
        return PT_OK;

    /* The awaited rank may itself have been waiting. The one that never answers is at fault. */
    if (silent.count > 0 && verdict.standing == PT_LOST_PEER) {
        pt_error symptom = *err;
        pt_error_set(err, "%s; there is no answer from %s", symptom.message, silent.text);
    }
    if (ranks_with(tally, PT_CAUSED).count < tally->world_size) {
        pt_rank_list speaker = {0};
        pt_rank_list_add(&speaker, tally->speaker, tally->hosts);
        pt_error_context(err, "%s", speaker.text);
    }
    return verdict.status;
}

#include "comm/signature.h"

static pt_collective_text describe(const pt_signature *signature)
{
    return pt_collective_text_of(&(pt_collective){.kind = (pt_collective_kind)signature->kind,
                                                  .dtype = (pt_dtype)signature->dtype,
                                                  .count = signature->count,
                                                  .subject = signature->subject});
}

pt_signature pt_signature_of(const pt_collective *collective)
{
    pt_signature signature = {
        .kind = (int32_t)collective->kind,
        .dtype = (int32_t)collective->dtype,
        .count = collective->count,
        .subject_hash = pt_random_named(0, collective->subject),
    };
    strncpy(signature.subject, collective->subject, sizeof signature.subject - 1);
    return signature;
}

static bool same(const pt_signature *a, const pt_signature *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

static int count_same(const pt_signature *posted, int size, int member)
{
    int count = 0;
    for (int other = 0; other < size; other++)
        count += same(&posted[other], &posted[member]);
    return count;
}

pt_status pt_signature_check(const pt_team *team, const pt_signature *posted, pt_error *err)
{
    int size = team->group.size, usual = 0, most = count_same(posted, size, 0);
    if (most == size)
        return PT_OK;
    for (int member = 1; member < size; member++) {
        int count = count_same(posted, size, member);
        if (count > most) {
            most = count;
            usual = member;
        }
    }

    pt_rank_list odd = {0};
    int example = 0;
    for (int member = 0; member < size; member++) {
        if (same(&posted[member], &posted[usual]))
            continue;
        if (odd.count == 0)
            example = member;
        pt_rank_list_add(&odd, team->ranks[member], team->endpoint->hosts);
    }
    return pt_fail(
        err, PT_ERR_RUN,
        "%s fell out of step with group \"%s\": rank %d posted %s, but rank %d posted %s", odd.text,
        team->group.name, team->ranks[example], describe(&posted[example]).text, team->ranks[usual],
        describe(&posted[usual]).text);
}

pt_status pt_signature_lost_peer(const pt_team *team, const pt_signature *signature,
                                 const char *what, pt_error *err)
{
    team->endpoint->lost_peer = true;
    return pt_fail(err, PT_ERR_RUN, "%s in %s in group \"%s\"", what, describe(signature).text,
                   team->group.name);
}

pt_status pt_signature_timed_out(const pt_team *team, const pt_signature *signature,
                                 const pt_rank_list *awaited, pt_error *err)
{
    pt_error what;
    pt_error_set(&what, "timed out after %g s waiting for %s", team->endpoint->timeout_s,
                 awaited->text);
    return pt_signature_lost_peer(team, signature, what.message, err);
}

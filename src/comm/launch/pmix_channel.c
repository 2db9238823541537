/* The channel of a job under a PMIx launcher.
 *
 * Notes travel in a fence, which every launcher has, but which tells nothing until all have joined
 * it. So when a fence is late the notes also go through a file channel, where they show who is
 * missing, and flags always do. A healthy job needs no files, and a failing one does its best
 * without. PMIx's events cannot serve: Slurm lacks them, and they hang Open MPI 4.1's mpirun. */
#include <math.h>
#include <pmix.h>
#include <stdatomic.h>
#include <stdio.h>

#include "comm/launch/channel.h"

enum { PENDING = 1 }; /* PMIx's own codes are not positive. */

typedef struct {
    pt_channel channel;
    pmix_proc_t self;
    pt_channel *files;
    pmix_info_t collect;
    _Atomic pmix_status_t fence;

    /* The state of the current step. */
    int step, n_heard;
    const pt_note *own;
    int *steps_heard; /* For each rank, the steps whose notes were read. */
    pt_wait waited;
    double late_s, limit_s;
    bool filed;
} pmix_channel;

static void on_fence(pmix_status_t code, void *data)
{
    ((pmix_channel *)data)->fence = code;
}

static pmix_status_t join_fence(pmix_channel *self)
{
    self->fence = PENDING;
    pmix_status_t code = PMIx_Fence_nb(NULL, 0, &self->collect, 1, on_fence, self);
    if (code != PMIX_OPERATION_SUCCEEDED)
        return code;
    self->fence = PMIX_SUCCESS;
    return PMIX_SUCCESS;
}

static void key_of(const pmix_channel *self, pmix_key_t key)
{
    snprintf(key, sizeof(pmix_key_t), "ptrain.note.%d", self->step);
}

static pt_status tell(pt_channel *channel, int step, const pt_note *note, double limit_s,
                      pt_error *err)
{
    pmix_channel *self = (pmix_channel *)channel;
    self->step = step;
    self->own = note;
    self->n_heard = 1;
    self->steps_heard[channel->rank] = step + 1;
    self->waited = (pt_wait){0};
    self->late_s = note->verdict.status == PT_OK ? fmin(limit_s / 4, 30) : PT_GRACE_S / 6;
    self->limit_s = limit_s;
    self->filed = false;

    pmix_key_t key;
    key_of(self, key);
    pmix_value_t value = {.type = PMIX_BYTE_OBJECT, .data.bo = {(char *)note, sizeof *note}};
    pmix_status_t code = PMIx_Put(PMIX_GLOBAL, key, &value);
    if (code == PMIX_SUCCESS)
        code = PMIx_Commit();
    if (code == PMIX_SUCCESS)
        code = join_fence(self);
    if (code != PMIX_SUCCESS)
        return pt_fail(err, PT_ERR_RUN, "could not reach the other tasks through PMIx: %s",
                       PMIx_Error_string(code));
    return PT_OK;
}

static bool read_fenced(const pmix_channel *self, int rank, pt_note *out)
{
    pmix_proc_t peer = self->self;
    peer.rank = (pmix_rank_t)rank;
    pmix_key_t key;
    key_of(self, key);
    /* Asking the launcher again for a note that the fence lacked could block. */
    pmix_info_t at_once;
    PMIX_INFO_CONSTRUCT(&at_once);
    PMIX_INFO_LOAD(&at_once, PMIX_IMMEDIATE, NULL, PMIX_BOOL);
    pmix_value_t *value = NULL;
    if (PMIx_Get(&peer, key, &at_once, 1, &value) != PMIX_SUCCESS)
        return false;
    bool fits = value->type == PMIX_BYTE_OBJECT && value->data.bo.size == sizeof *out;
    if (fits)
        memcpy(out, value->data.bo.bytes, sizeof *out);
    PMIX_VALUE_RELEASE(value);
    return fits;
}

/* The last note is left to a fence that is pending, which must end before the next begins. */
static int hear_from_files(pmix_channel *self, pt_note *out)
{
    pt_channel *files = self->files;
    if (!self->filed) {
        if (pt_wait_seconds(&self->waited) < self->late_s &&
            !files->api->is_raised(files, PT_ABORTED))
            return -1;
        pt_error ignored;
        files->api->tell(files, self->step, self->own, self->limit_s, &ignored);
        if (self->own->verdict.status != PT_OK)
            files->api->raise(files, PT_ABORTED);
        self->filed = true;
    }
    int rank = files->api->hear(files, out);
    return self->n_heard + 1 < self->channel.world_size || self->fence < PMIX_SUCCESS ? rank : -1;
}

static int hear_from_fence(const pmix_channel *self, pt_note *out)
{
    for (int rank = 0; rank < self->channel.world_size; rank++)
        if (self->steps_heard[rank] <= self->step && read_fenced(self, rank, out))
            return rank;
    return -1;
}

static int hear(pt_channel *channel, pt_note *out)
{
    pmix_channel *self = (pmix_channel *)channel;
    int rank =
        self->fence == PMIX_SUCCESS ? hear_from_fence(self, out) : hear_from_files(self, out);
    if (rank >= 0) {
        self->steps_heard[rank] = self->step + 1;
        self->n_heard++;
    }
    return rank;
}

static void raise_flag(pt_channel *channel, pt_flag flag)
{
    pt_channel *files = ((pmix_channel *)channel)->files;
    files->api->raise(files, flag);
}

/* The launcher ends a job that is over. */
static bool is_raised(pt_channel *channel, pt_flag flag)
{
    pt_channel *files = ((pmix_channel *)channel)->files;
    return flag != PT_OVER && files->api->is_raised(files, flag);
}

static bool leave(pt_channel *channel, double limit_s)
{
    pmix_channel *self = (pmix_channel *)channel;
    raise_flag(channel, PT_OVER);
    if (join_fence(self) != PMIX_SUCCESS)
        return false;
    for (pt_wait wait = {0}; self->fence == PENDING && pt_wait_pause(&wait, limit_s);)
        continue;
    return self->fence == PMIX_SUCCESS;
}

pt_channel *pt_pmix_channel_open(pt_arena *arena, const pt_launcher *launcher)
{
    static const pt_channel_api api = {
        .tell = tell, .hear = hear, .raise = raise_flag, .is_raised = is_raised, .leave = leave};
    pmix_channel *self = PT_NEW(arena, pmix_channel, 1);
    self->channel =
        (pt_channel){.api = &api, .rank = launcher->task, .world_size = launcher->n_tasks};
    self->files = pt_file_channel_open(arena, launcher);
    self->steps_heard = PT_NEW(arena, int, launcher->n_tasks);
    PMIX_LOAD_PROCID(&self->self, launcher->pmix_name, (pmix_rank_t)launcher->task);
    PMIX_INFO_LOAD(&self->collect, PMIX_COLLECT_DATA, NULL, PMIX_BOOL);
    return &self->channel;
}

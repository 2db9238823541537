/* A job that plays one scenario, in the way that `ptrain run` uses a job.
 *
 *   comm-ranks SCENARIO RANKS TIMEOUT_S CULPRITS
 *
 * RANKS is --ranks, or 0. CULPRITS holds one digit for each rank that misbehaves. */
#include "ranks.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "comm/collectives/staged.h"
#include "comm/launch/verdict.h"
#include "device/cpu/cpu.h"

typedef struct {
    const char *scenario, *culprits, *transport;
} script;

static bool plays(const script *s, const char *scenario)
{
    return strcmp(s->scenario, scenario) == 0;
}

static bool is_culprit(const script *s, int rank_id)
{
    return strchr(s->culprits, '0' + rank_id);
}

static pt_status fail(int rank_id, pt_error *err)
{
    return pt_fail(err, PT_ERR_INPUT, "disk %d is on fire", rank_id);
}

/* Does what the scenario asks of a culprit at this moment, if anything. */
static pt_status misbehave(const script *s, int rank_id, const char *moment, pt_error *err)
{
    const char *when = strchr(s->scenario, '@');
    if (!is_culprit(s, rank_id) || !when || strcmp(when + 1, moment) != 0)
        return PT_OK;
    if (strstr(s->scenario, "fail@"))
        return fail(rank_id, err);
    if (strstr(s->scenario, "die@"))
        raise(SIGKILL);
    if (strstr(s->scenario, "stop@"))
        raise(SIGSTOP);
    for (;;)
        pause();
}

pt_status finish(const rank *self, pt_stream *stream, pt_error *err)
{
    self->device->api->record(stream, self->event);
    return self->device->api->sync(self->device, self->event, err);
}

static pt_collective gradients(const script *s, const rank *self, void *buffer)
{
    pt_collective usual = {PT_ALL_REDUCE, PT_F32, 100000, buffer, buffer, .subject = "gradients"};
    if (!self->culprit)
        return usual;
    if (plays(s, "other-kind"))
        usual.kind = PT_REDUCE_SCATTER;
    if (plays(s, "other-type"))
        usual.dtype = PT_BF16;
    usual.largest = plays(s, "other-reduction");
    if (plays(s, "other-count"))
        usual.count = 0;
    if (plays(s, "other-subject") || plays(s, "echo-wins"))
        usual.subject = "weights";
    return usual;
}

/* Ranks wait on each other in a chain, and on two streams. The buffers go with the device. */
static pt_status train(const script *s, const rank *self, pt_error *err)
{
    pt_device *device = self->device;
    void *buffers[2];
    for (int i = 0; i < 2; i++)
        PT_TRY(device->api->alloc(device, PT_DEVICE_MEMORY, 4 << 20, &buffers[i], err));
    pt_collective sum = gradients(s, self, buffers[0]);
    pt_collective beside = {PT_ALL_REDUCE, PT_F32,     1 << 20,
                            buffers[1],    buffers[1], .subject = "moments"};
    pt_collective norm = {PT_ALL_REDUCE, PT_F64, 1, buffers[0], buffers[0], .subject = "the norm"};
    for (int step = 0; step < 4; step++) {
        pt_comm_post(self->world, device->main, &sum);
        PT_TRY(finish(self, device->main, err));
        pt_comm_post(self->parity, self->side, &beside);
        if (step == 2)
            PT_TRY(misbehave(s, self->comm->rank, "middle", err));
        pt_comm_post(self->pair, device->main, &norm);
        PT_TRY(finish(self, self->side, err));
    }
    return misbehave(s, self->comm->rank, "end", err);
}

static pt_status play(const script *s, rank *self, pt_error *err)
{
    pt_comm *comm = self->comm;
    PT_TRY(self->device->api->new_stream(self->device, &self->side, err));
    PT_TRY(self->device->api->new_event(self->device, &self->event, err));
    PT_TRY(misbehave(s, comm->rank, "start", err));
    PT_TRY(comm->api->split(comm, "all", 7, &self->world, err));
    PT_TRY(comm->api->split(comm, "pair", -(comm->rank / 2), &self->pair, err));
    PT_TRY(comm->api->split(comm, "parity", comm->rank % 2, &self->parity, err));
    if (plays(s, "sums") || plays(s, "staged-sums"))
        return check_sums(self, err);
    if (plays(s, "moves") || plays(s, "staged-moves"))
        return check_moves(self, err);
    if (strstr(s->scenario, "botch:"))
        return botch_moves(self, strchr(s->scenario, ':') + 1, err);
    if (plays(s, "two-groups"))
        return check_two_groups_at_once(self, err);
    return train(s, self, err);
}

static pt_status rank_main(pt_comm *comm, void *context, pt_error *err)
{
    rank self = {.comm = comm, .culprit = is_culprit(context, comm->rank)};
    PT_TRY(pt_cpu_open(&self.device, (pt_cpu_options){.threads = 1}, err));
    pt_arena arena = {0};
    if (strstr(((const script *)context)->scenario, "staged-"))
        self.comm = pt_staged_comm(&arena, comm, self.device, 100001);
    pt_status status = play(context, &self, err);
    if (plays(context, "slow-to-end") && self.culprit) {
        pt_clock_sleep(PT_GRACE_S + 0.5);
        puts("saved");
    }
    if (status != PT_OK)
        comm->api->abort(comm);
    self.device->api->close(self.device);
    pt_arena_free(&arena);
    if (plays(context, "echo-wins"))
        err->message[0] = '\0';
    return status;
}

static void make_threads_fail_to_start(void)
{
    pthread_attr_t vast;
    pthread_attr_init(&vast);
    pthread_attr_setstacksize(&vast, (size_t)1 << 60);
    pthread_setattr_default_np(&vast);
    pthread_attr_destroy(&vast);
}

static pt_status run_job(pt_job *job, script *s, double timeout_s, pt_error *err)
{
    const char *task_text = getenv("PMIX_RANK");
    int task = task_text ? (int)strtol(task_text, NULL, 10) : 0;
    pt_job_identity identity = {
        .build = plays(s, "other-build") && is_culprit(s, task),
        .config = plays(s, "other-config") && is_culprit(s, task),
    };
    PT_TRY(pt_job_agree(job, misbehave(s, task, "agree", err), identity, err));
    PT_TRY(misbehave(s, task, "connect", err));
    PT_TRY(pt_job_connect(job, "CPU ranks", &s->transport, err));
    if (plays(s, "no-threads"))
        make_threads_fail_to_start();
    return pt_job_run(job, rank_main, s, timeout_s, err);
}

int main(int argc, char **argv)
{
    if (argc != 5)
        return PT_ERR_USAGE;
    script s = {.scenario = argv[1], .culprits = argv[4]};
    pt_error err = {{0}};
    pt_job *job;
    pt_status status = pt_job_open(&job, (int)strtol(argv[2], NULL, 10), &err);
    if (status == PT_OK)
        status = run_job(job, &s, strtod(argv[3], NULL), &err);

    if (status == PT_OK && job->leads)
        printf("done: %d ranks, %d here, %s\n", job->world_size, job->node_ranks, s.transport);
    if (status != PT_OK && err.message[0]) {
        if (plays(&s, "slow-to-print,fail@middle"))
            usleep(500000);
        fprintf(stderr, "error: %s\n", err.message);
    }
    printf("status %d\n", status);
    fflush(stdout);
    misbehave(&s, job->first_rank, "close", &err);
    pt_job_close(job);
    return (int)status;
}

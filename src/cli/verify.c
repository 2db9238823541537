/* ptrain verify: makes a miniature of the configuration, and has the job's ranks compare it. */
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/count.h"
#include "base/output.h"
#include "cli/commands.h"
#include "cli/devices.h"
#include "cli/host.h"
#include "cli/verify_report.h"
#include "train/stop.h"

/* Limits on the ranks in one process: as many as any machine runs in seconds, and the most that are
 * tried. */
enum { FEW_RANKS = 64, RANKS_A_CORE = 4, MOST_RANKS = 4096 };

/* Ranks wait while their neighbours train the whole batch alone. */
static const double least_timeout_s = 600;

/* After a signal, ranks have this long to stop by themselves. */
static const double grace_s = 5;

typedef struct {
    pt_job *job;
    pt_findings findings;
    pt_devices devices;
    pt_config miniature;
    char folder[PT_JOB_DATA_BYTES];
    pt_verifier *verifier;
    pt_verify_report report;
    atomic_bool ranks_have_ended;
} session;

static pt_status load(session *s, pt_arena *arena, const pt_args *args, pt_error *err)
{
    pt_config_request request = args->request;
    if (s->job->launched && request.world_size && request.world_size != s->job->world_size)
        return pt_fail(err, PT_ERR_INPUT,
                       "--world-size is %d, but the launcher started %d tasks. Leave it out to "
                       "check this allocation",
                       request.world_size, s->job->world_size);
    if (s->job->launched)
        request.world_size = s->job->world_size;
    const pt_config *config = s->report.config = pt_config_load(arena, &request, &s->findings);
    if (!config)
        return pt_fail(err, PT_ERR_INPUT,
                       pt_findings_count(&s->findings, PT_ERROR)
                           ? "the configuration was refused"
                           : "nothing can be verified without the model's config.json");
    pt_devices_set_variables(&config->cluster);

    int most_ranks = s->job->launched
                         ? s->job->world_size
                         : (int)pt_max(FEW_RANKS, RANKS_A_CORE * pt_host_cores(false).own);
    pt_config shrunk = pt_miniature_fewer_ranks(config, most_ranks);
    if (shrunk.world_size > pt_max(most_ranks, MOST_RANKS))
        return pt_fail(err, PT_ERR_INPUT,
                       "this layout needs %d ranks even on its smallest data axis, and a process "
                       "takes %d. Start verify under a launcher",
                       shrunk.world_size, MOST_RANKS);
    s->miniature = pt_miniature_of(arena, &shrunk);
    double *minutes = &s->miniature.dist.distributed_timeout_minutes;
    *minutes = fmax(*minutes, least_timeout_s / 60);
    s->report.miniature = &s->miniature;
    return PT_OK;
}

/* Nodes share the working directory, and seldom their temporary one. */
static pt_status make_folder(session *s, pt_error *err)
{
    const char *parent = getenv("TMPDIR");
    if (s->job->node_ranks < s->job->world_size)
        parent = ".";
    else if (!parent || !*parent)
        parent = "/tmp";
    snprintf(s->folder, sizeof s->folder, "%s/ptrain-verify-XXXXXX", parent);
    if (mkdtemp(s->folder))
        return PT_OK;
    s->folder[0] = '\0';
    return pt_fail(err, PT_ERR_RUN, "could not make a folder for checkpoints in \"%s\": %s", parent,
                   strerror(errno));
}

static pt_status share_folder(session *s, pt_arena *arena, pt_error *err)
{
    char *all = pt_arena_alloc(arena, s->job->world_size, sizeof s->folder);
    PT_TRY(pt_job_gather(s->job, s->job->leads ? make_folder(s, err) : PT_OK, s->folder,
                         sizeof s->folder, all, err));
    memcpy(s->folder, all, sizeof s->folder);
    return PT_OK;
}

typedef struct {
    const pt_devices *devices;
    pt_comm *job_comm;
    pt_rank rank;
} seat;

/* Opens a new device for each run, which frees the last run's memory and threads. NCCL's id can be
 * used only once. */
static pt_status equip(void *context, pt_device **device, pt_comm **comm, pt_arena **arena,
                       pt_error *err)
{
    seat *own = context;
    if (!own->rank.device || !own->devices->over_nccl) {
        pt_devices_close(&own->rank, PT_OK);
        PT_TRY(pt_devices_open(own->devices, own->job_comm, &own->rank, err));
    }
    *device = own->rank.device;
    *comm = own->rank.comm;
    *arena = &own->rank.arena;
    return PT_OK;
}

static pt_status run_rank(pt_comm *comm, void *context, pt_error *err)
{
    session *s = context;
    seat own = {.devices = &s->devices, .job_comm = comm, .rank = {.comm = comm}};
    pt_verdicts others[PT_COMPARISON_COUNT];
    pt_verdicts *verdicts = comm->rank == s->job->first_rank ? s->report.verdicts : others;
    return pt_devices_close(&own.rank, pt_verifier_run(s->verifier, equip, &own, verdicts, err));
}

/* Ranks look for a signal only between updates, which one that is stuck never reaches. There is
 * nothing to save, so this ends the process for them. */
static void *enforce_signals(void *context)
{
    session *s = context;
    pt_wait since_signal = {0};
    const char *cause = NULL;
    while (!cause || pt_wait_seconds(&since_signal) < grace_s) {
        if (s->ranks_have_ended)
            return NULL;
        pt_clock_sleep(0.02);
        cause = pt_stop_cause(&s->miniature);
    }
    pt_output_remove(s->folder, &(pt_error){{0}});
    fprintf(stderr, "ptrain: stopped by %s\n", cause);
    _exit(PT_ERR_INPUT);
}

static pt_status run_ranks(session *s, pt_error *err)
{
    pthread_t enforcer;
    int code = pthread_create(&enforcer, NULL, enforce_signals, s);
    if (code != 0)
        return pt_fail(err, PT_ERR_RUN, "could not start a thread: %s", strerror(code));
    pt_status status =
        pt_job_run(s->job, run_rank, s, 60 * s->miniature.dist.distributed_timeout_minutes, err);
    s->ranks_have_ended = true;
    pthread_join(enforcer, NULL);
    return status;
}

static pt_status run_job(session *s, pt_arena *arena, const pt_args *args, pt_error *err)
{
    pt_status status = load(s, arena, args, err);
    pt_args in_process = *args;
    if (status == PT_OK && !s->job->launched) {
        pt_job_close(s->job);
        in_process.ranks = s->miniature.world_size;
        status = pt_job_open(&s->job, in_process.ranks, err);
    }
    pt_error unchosen = {{0}};
    pt_status chosen = pt_devices_choose(&s->devices, arena, s->job, &in_process, &unchosen);
    if (status == PT_OK && chosen != PT_OK)
        status = pt_fail(err, chosen, "%s", unchosen.message);
    pt_job_identity identity = {.on_gpu = s->devices.on_gpu};
    if (status == PT_OK && s->job->launched) {
        identity.build = pt_host_build_hash();
        identity.config = pt_config_fingerprint(s->report.config);
    }
    status = pt_job_agree(s->job, status, identity, err);
    if (status == PT_OK ? s->job->leads : err->message[0] != '\0')
        pt_findings_print(&s->findings, stderr);
    PT_TRY(status);

    PT_TRY(pt_devices_connect_for(&s->devices, arena, &s->miniature, err));
    /* A miniature's slow kernels say nothing of the real run. */
    s->devices.cuda_options.quiet = true;
    s->report.device = s->devices.on_gpu ? "cuda" : "cpu";
    s->report.transport = s->devices.transport;
    if (s->job->leads && args->form == PT_AS_TEXT)
        pt_verify_print_miniature(&s->report);
    PT_TRY(share_folder(s, arena, err));
    s->verifier = pt_verifier_open(&s->miniature, s->folder);
    pt_job_heed(s->job, pt_stop_got_sigterm);
    return run_ranks(s, err);
}

pt_status pt_command_verify(pt_arena *arena, const pt_args *args)
{
    pt_stop_listen();
    session s = {0};
    pt_error err = {{0}};
    pt_status status = pt_job_open(&s.job, 0, &err);
    if (status == PT_OK)
        status = run_job(&s, arena, args, &err);
    /* After a failure, the launcher may end the leader before it has come here. */
    if (s.folder[0] && (s.job->leads || status != PT_OK))
        pt_output_remove(s.folder, &(pt_error){{0}});
    if (status != PT_OK && err.message[0])
        fprintf(stderr, "ptrain: %s\n", err.message);
    s.report.failure = status == PT_OK  ? NULL
                       : err.message[0] ? err.message
                                        : "another rank failed";
    if (s.job->leads && args->form == PT_AS_JSON)
        pt_verify_print_json(&s.report);
    else if (s.job->leads)
        pt_verify_print_verdicts(&s.report);
    /* For the same reason, a difference fails the leader alone, which has printed it. */
    bool fails = s.job->leads ? !pt_verify_is_ok(&s.report) : status != PT_OK;
    pt_job_close(s.job);
    if (s.verifier)
        pt_verifier_close(s.verifier);
    return status == PT_ERR_USAGE ? status : fails ? PT_ERR_INPUT : PT_OK;
}

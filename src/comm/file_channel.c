/* A channel that is a private folder in the working directory, with a file for each note and flag.
 */
#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "comm/channel.h"
#include "comm/launch_id.h"
#include "comm/private_folder.h"

/* The shared file system serves every rank of every job, so it is asked no more often than this. */
#define NOTE_PERIOD_S 0.05
#define FLAG_PERIOD_S 0.5

typedef struct {
    pt_channel channel;
    char folder[128];      /* Empty until the launch has an id. */
    const char *id_folder; /* Where ranks ask for that id; NULL if the launcher gives one. */
    uint64_t launch_id;
    atomic_bool raised[PT_FLAG_COUNT];
    _Atomic double flag_read_at_s[PT_FLAG_COUNT];

    int step;
    int *steps_listed; /* For each rank. */
    int *unread, n_unread;
    double listed_at_s;
} file_channel;

static const char *const flag_names[] = {[PT_ABORTED] = "aborted", [PT_REPORTED] = "reported"};

typedef struct {
    char text[32];
} file_name;

static file_name name_of(int step, int rank)
{
    file_name name;
    snprintf(name.text, sizeof name.text, "%d.%d", step, rank);
    return name;
}

static pt_status fail_in(const char *folder, int code, pt_error *err)
{
    return pt_fail(err, PT_ERR_RUN, "the tasks cannot meet in the folder \"%s\": %s", folder,
                   code == EEXIST  ? "an earlier run has left its files there, or two tasks have "
                                     "one rank. Start the job again"
                   : code == EPERM ? "it is not private to this user. Remove it"
                                   : strerror(code));
}

static pt_status name_folder(file_channel *self, double limit_s, pt_error *err)
{
    int code = 0;
    if (self->channel.rank == 0)
        self->launch_id = pt_launch_id_draw();
    else
        code = pt_launch_id_ask(self->id_folder, limit_s, &self->launch_id);
    if (code == ETIMEDOUT)
        return pt_fail(err, PT_ERR_RUN,
                       "timed out after %g s waiting to hear from rank 0. Check that it runs "
                       "ptrain, has a GPU, and shares its working directory, MASTER_ADDR and "
                       "MASTER_PORT with rank %d, or raise " PT_START_TIMEOUT_VARIABLE,
                       limit_s, self->channel.rank);
    if (code != 0)
        return fail_in(self->id_folder, code, err);
    snprintf(self->folder, sizeof self->folder, "%s-%016" PRIx64, self->id_folder, self->launch_id);
    return PT_OK;
}

static pt_status tell(pt_channel *channel, int step, const pt_note *note, double limit_s,
                      pt_error *err)
{
    file_channel *self = (file_channel *)channel;
    if (self->id_folder && step == 0)
        PT_TRY(name_folder(self, limit_s, err));
    self->step = step;
    self->n_unread = 0;
    self->steps_listed[channel->rank] = step + 1;
    int code =
        pt_private_write(self->folder, name_of(step, channel->rank).text, note, sizeof *note);
    return code == 0 ? PT_OK : fail_in(self->folder, code, err);
}

/* Adds the ranks whose files of this step are new to `unread`. */
static void list_step(file_channel *self)
{
    if (pt_clock_seconds() - self->listed_at_s < NOTE_PERIOD_S)
        return;
    if (self->id_folder && self->channel.rank == 0 && self->step == 0)
        pt_launch_id_answer(self->id_folder, self->launch_id);
    DIR *folder = opendir(self->folder);
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        const char *dot = strchr(entry->d_name, '.');
        long rank = dot ? strtol(dot + 1, NULL, 10) : -1;
        if (rank < 0 || rank >= self->channel.world_size || self->steps_listed[rank] > self->step ||
            strcmp(entry->d_name, name_of(self->step, (int)rank).text) != 0)
            continue;
        self->steps_listed[rank] = self->step + 1;
        self->unread[self->n_unread++] = (int)rank;
    }
    if (folder)
        closedir(folder);
    self->listed_at_s = pt_clock_seconds();
}

static int hear(pt_channel *channel, pt_note *out)
{
    file_channel *self = (file_channel *)channel;
    if (self->n_unread == 0)
        list_step(self);
    if (self->n_unread == 0)
        return -1;
    int rank = self->unread[--self->n_unread];
    bool whole = pt_private_read(self->folder, name_of(self->step, rank).text, out, sizeof *out);
    if (!whole)
        self->steps_listed[rank] = self->step;
    return whole ? rank : -1;
}

static void remove_folder(const file_channel *self)
{
    if (self->id_folder)
        pt_private_remove(self->id_folder);
    pt_private_remove(self->folder);
}

/* The job is over when the folder is gone. */
static void raise_flag(pt_channel *channel, pt_flag flag)
{
    file_channel *self = (file_channel *)channel;
    if (atomic_exchange(&self->raised[flag], true) || !self->folder[0])
        return;
    if (flag != PT_OVER) {
        pt_private_write(self->folder, flag_names[flag], "", 0);
        return;
    }
    if (self->raised[PT_REPORTED]) /* The others get time to see that one has spoken. */
        pt_clock_sleep(2 * FLAG_PERIOD_S);
    remove_folder(self);
}

static bool is_raised(pt_channel *channel, pt_flag flag)
{
    file_channel *self = (file_channel *)channel;
    double now_s = pt_clock_seconds();
    if (self->raised[flag] || now_s - self->flag_read_at_s[flag] < FLAG_PERIOD_S)
        return self->raised[flag];
    self->flag_read_at_s[flag] = now_s;
    if (flag == PT_OVER ? !pt_private_holds(self->folder, ".")
                        : pt_private_holds(self->folder, flag_names[flag]))
        self->raised[flag] = true;
    return self->raised[flag];
}

/* One more step, which rank 0 ends by removing the folder. */
static bool leave(pt_channel *channel, double limit_s)
{
    file_channel *self = (file_channel *)channel;
    file_name own = name_of(++self->step, channel->rank);
    if (pt_private_write(self->folder, own.text, "", 0) != 0)
        return false;
    for (pt_wait wait = {0}; pt_wait_seconds(&wait) < limit_s;) {
        if (channel->rank > 0 && !pt_private_holds(self->folder, own.text))
            return true;
        if (channel->rank == 0)
            list_step(self);
        if (self->n_unread == channel->world_size) {
            remove_folder(self);
            return true;
        }
        pt_clock_sleep(NOTE_PERIOD_S);
    }
    return false;
}

pt_channel *pt_file_channel_open(pt_arena *arena, const pt_launcher *launcher)
{
    static const pt_channel_api api = {tell, hear, raise_flag, is_raised, leave};
    file_channel *self = PT_NEW(arena, file_channel, 1);
    self->channel = (pt_channel){&api, launcher->task, launcher->n_tasks};
    if (launcher->is_torchrun)
        self->id_folder = pt_arena_printf(arena, ".ptrain-%s", launcher->start_name);
    else
        snprintf(self->folder, sizeof self->folder, ".ptrain-%s", launcher->start_name);
    self->steps_listed = PT_NEW(arena, int, launcher->n_tasks);
    self->unread = PT_NEW(arena, int, launcher->n_tasks);
    return &self->channel;
}

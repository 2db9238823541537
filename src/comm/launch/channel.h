/* How the processes of a job tell each other how things stand: by PMIx, by files or by MPI. */
#pragma once

#include "base/arena.h"
#include "comm/launch/launcher.h"
#include "comm/launch/note.h"

#define PT_START_TIMEOUT_VARIABLE "PTRAIN_START_TIMEOUT_S"

/* Once a process raises a flag, it stays raised for all. */
typedef enum {
    PT_ABORTED,  /* A rank has failed. */
    PT_REPORTED, /* A process has given up on others, and will say so. */
    PT_OVER,     /* That process has printed its message, so all may exit. */
    PT_FLAG_COUNT,
} pt_flag;

typedef struct pt_channel pt_channel;

/* Only leave() waits for a peer, and under torchrun the first tell(). Any thread may use the flags,
 * and asking for PT_ABORTED never blocks. */
typedef struct {
    /* Begins a step, of which peers may be one ahead. `note` lasts as long as the channel, and the
     * caller listens for up to `limit_s`. */
    pt_status (*tell)(pt_channel *channel, int step, const pt_note *note, double limit_s,
                      pt_error *err);

    /* Returns the rank of a peer whose note for this stage of the job has newly come, or else -1.
     */
    int (*hear)(pt_channel *channel, pt_note *out);

    void (*raise)(pt_channel *channel, pt_flag flag);
    bool (*is_raised)(pt_channel *channel, pt_flag flag);

    /* Returns true once all processes have called it, and nothing is left behind. */
    bool (*leave)(pt_channel *channel, double limit_s);
} pt_channel_api;

struct pt_channel {
    const pt_channel_api *api;
    int rank, world_size;
};

/* The arena must last until the launcher is closed. */
pt_channel *pt_pmix_channel_open(pt_arena *arena, const pt_launcher *launcher);
pt_channel *pt_file_channel_open(pt_arena *arena, const pt_launcher *launcher);

/* Starts MPI, which every process must do within `limit_s`. */
pt_status pt_mpi_channel_open(pt_channel **out, pt_arena *arena, const pt_launcher *launcher,
                              double limit_s, pt_error *err);

#include "train/stop.h"

#include <signal.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/count.h"
#include "config/signals.h"

_Static_assert(ATOMIC_INT_LOCK_FREE == 2 && ATOMIC_BOOL_LOCK_FREE == 2,
               "a signal handler may only touch lock-free atomics");

/* Signals belong to the process, so all of its ranks share this state. */
static atomic_int first_signal;
static atomic_bool got_sigterm;
static double started_s; /* The start of the process. It is set before there are other threads. */

/* The signals that schedulers send, and those of a closed terminal or a closed pipe. */
static const int always_caught[] = {SIGTERM, SIGINT, SIGHUP, SIGPIPE, SIGUSR1, SIGUSR2, SIGXCPU};

static void note_signal(int number)
{
    int none = 0;
    if (number == SIGTERM)
        got_sigterm = true;
    atomic_compare_exchange_strong(&first_signal, &none, number);
}

static bool is_handled_by(int number, void (*handler)(int))
{
    struct sigaction current;
    return sigaction(number, NULL, &current) == 0 && current.sa_handler == handler;
}

static void handle_by(int number, void (*handler)(int), unsigned flags)
{
    struct sigaction action = {.sa_handler = handler, .sa_flags = (int)flags};
    sigemptyset(&action.sa_mask);
    sigaction(number, &action, NULL);
}

static void catch_signal(int number)
{
    handle_by(number, note_signal, number == SIGINT ? SA_RESTART | SA_RESETHAND : SA_RESTART);
}

/* Whether the parent left the signal ignored, as nohup, background jobs and service managers do. */
static bool is_ignored_on_purpose(int number)
{
    return (number == SIGHUP || number == SIGINT || number == SIGPIPE) &&
           is_handled_by(number, SIG_IGN);
}

void pt_stop_listen(void)
{
    started_s = pt_clock_seconds();
    for (int i = 0; i < PT_LENGTH(always_caught); i++)
        if (!is_ignored_on_purpose(always_caught[i]))
            catch_signal(always_caught[i]);
    handle_by(SIGXFSZ, SIG_IGN, 0);
}

void pt_stop_configure(const pt_config *config)
{
    if (config->train.exit_signal_handler) {
        /* A SIGINT may have come, and a second must kill. */
        if (config->train.exit_signal != SIGINT)
            catch_signal(config->train.exit_signal);
        return;
    }
    for (int i = 0; i < PT_LENGTH(always_caught); i++)
        if (is_handled_by(always_caught[i], note_signal))
            handle_by(always_caught[i], SIG_DFL, 0);
    int number = atomic_exchange(&first_signal, 0);
    if (number)
        raise(number);
}

/* train.exit_signal can name every other signal that is ever caught. */
static const char *name_of(int number)
{
    if (number == SIGPIPE)
        return "SIGPIPE";
    int choice = 0;
    while (pt_signal_numbers[choice] != number)
        choice++;
    return pt_signal_names[choice];
}

const char *pt_stop_cause(const pt_config *config)
{
    int number = atomic_load(&first_signal);
    if (number)
        return name_of(number);
    double limit_s = 60 * config->train.exit_duration_in_mins;
    bool is_late = limit_s > 0 && started_s > 0 && pt_clock_seconds() - started_s >= limit_s;
    return is_late ? "train.exit_duration_in_mins" : NULL;
}

bool pt_stop_got_sigterm(void)
{
    return got_sigterm;
}

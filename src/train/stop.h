/* Whether this process has been asked to stop: by a signal, or by the clock. */
#pragma once

#include "config/config.h"

/* Starts the clock and catches the signals that ask a job to end. Call it before anything slow, and
 * before any thread starts. A second SIGINT ends the process at once. A SIGINT, SIGHUP or SIGPIPE
 * that was ignored stays so. A write past the file-size limit now fails, in place of ending the
 * process. */
void pt_stop_listen(void);

/* Follows train.exit_signal_handler and train.exit_signal. Without the handler, a signal that has
 * already come now has its usual effect. */
void pt_stop_configure(const pt_config *config);

/* Why the process should stop, such as "SIGTERM" or "train.exit_duration_in_mins"; or NULL. Any
 * thread may call it. */
const char *pt_stop_cause(const pt_config *config);

/* Whether SIGTERM has come, even after another signal. */
bool pt_stop_got_sigterm(void);

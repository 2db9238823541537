#include "config/signals.h"

#include <signal.h>

const char *const pt_signal_names[PT_MAX_CHOICES] = {"SIGTERM", "SIGINT",  "SIGUSR1", "SIGUSR2",
                                                     "SIGHUP",  "SIGQUIT", "SIGALRM", "SIGXCPU"};
const int pt_signal_numbers[PT_MAX_CHOICES] = {SIGTERM, SIGINT,  SIGUSR1, SIGUSR2,
                                               SIGHUP,  SIGQUIT, SIGALRM, SIGXCPU};

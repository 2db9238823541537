#include "config/signals.h"

#include <signal.h>

#include "config/yaml/scalar.h"

const char *const pt_signal_names[PT_MAX_CHOICES] = {"SIGTERM", "SIGINT",  "SIGUSR1", "SIGUSR2",
                                                     "SIGHUP",  "SIGQUIT", "SIGALRM", "SIGXCPU"};
const int pt_signal_numbers[PT_MAX_CHOICES] = {SIGTERM, SIGINT,  SIGUSR1, SIGUSR2,
                                               SIGHUP,  SIGQUIT, SIGALRM, SIGXCPU};

const pt_node *pt_signal_respell(pt_settings *s, const pt_node *leaf)
{
    pt_node *plain = PT_NEW(s->arena, pt_node, 1);
    *plain = *leaf;
    for (int i = 0; i < PT_MAX_CHOICES && pt_signal_names[i] && leaf->kind == PT_SCALAR; i++)
        if (pt_scalar_same(leaf->text, FORMAT("%d", pt_signal_numbers[i])))
            plain->text = pt_signal_names[i];
    return plain;
}

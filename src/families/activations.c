#include "families/activations.h"

#include <string.h>

#include "base/count.h"

enum { THEIRS, OURS };

/* Export writes the first of their names for each of ours. */
static const char *const names[][2] = {
    {"silu", "silu"},
    {"swish", "silu"},
    {"gelu", "gelu"},
    {"gelu_python", "gelu"},
    {"gelu_new", "fast_gelu"},
    {"gelu_pytorch_tanh", "fast_gelu"},
    {"gelu_fast", "fast_gelu"},
    {"gelu_accurate", "fast_gelu"},
    {"gelu_python_tanh", "fast_gelu"},
    {"quick_gelu", "quick_gelu"},
    {"relu", "relu"},
    {"relu2", "squared_relu"},
};

static const char *translate(const char *name, int from, int to)
{
    for (int i = 0; i < PT_LENGTH(names); i++)
        if (strcmp(name, names[i][from]) == 0)
            return names[i][to];
    return NULL;
}

const char *pt_activation_ours(const char *theirs)
{
    return translate(theirs, THEIRS, OURS);
}

const char *pt_activation_theirs(const char *ours)
{
    return translate(ours, OURS, THEIRS);
}

/* An input is a YAML file, and then overrides, each on a line that starts with +. */
#include <string.h>
#include <unistd.h>

#include "base/random.h"
#include "config/schema/schema.h"
#include "fuzz/loading.h"

/* With no slash, written, escaped or from a variable, no path leads out of the scratch folder. */
static void confine(fuzz_input input)
{
    static char *variables[] = {"HOME=.", "N=2", NULL};
    environ = variables;
    for (char *at = input.data; at < input.data + input.bytes; at++)
        if (*at == '/' || (*at == '\\' && strchr("xuU", at[1]))) /* UTF-16 has a NUL there. */
            *at = '_';
}

void fuzz(pt_arena *arena, fuzz_input input)
{
    confine(input);
    const char *file = "a.yaml", **overrides = NULL;
    int n_overrides = 0;
    for (fuzz_input rest = fuzz_split(&input, "\n+"); rest.data; rest = fuzz_split(&rest, "\n+"))
        *PT_PUSH(arena, overrides, n_overrides) = rest.data;
    fuzz_write(file, input);
    fuzz_load(arena, &(pt_config_request){&file, 1, overrides, n_overrides, .all_warnings = true});
}

static const char *value_for(const pt_key *key, uint64_t random)
{
    static const char *const others[] = {"[0]*1+[1]*1",
                                         "Et|(t|)*2tL",
                                         "*-+E",
                                         "1,2,3",
                                         "[1, 0]",
                                         "[1, a, 2, b]",
                                         "[[a], null]",
                                         "a.yaml",
                                         "[{match: '*', lr_mult: 2}]",
                                         "${model.num_layers}",
                                         "${oc.env:N}",
                                         "~"};
    if (key->choices && key->choices[random % PT_MAX_CHOICES])
        return key->choices[random % PT_MAX_CHOICES];
    if (key->type == PT_FLAG)
        return random % 4 ? "true" : "false";
    if (key->type == PT_WHOLE || key->type == PT_REAL)
        return fuzz_edge_number(random);
    return others[random % (sizeof others / sizeof *others)];
}

/* Adds an override of a real key, which chance would never spell. */
size_t fuzz_mutate(char *data, size_t bytes, size_t room, uint64_t random)
{
    const pt_key *key = &pt_schema[random % (uint64_t)pt_schema_count];
    while (!key->help)
        key = &pt_schema[(random = pt_random_at(random, 0)) % (uint64_t)pt_schema_count];
    size_t added = (size_t)snprintf(data + bytes, room - bytes, "\n+%s=%s", key->name,
                                    value_for(key, random >> 32));
    return added < room - bytes ? bytes + added : bytes;
}

#include "checkpoint/foreign/hf_attempt.h"

#include <math.h>
#include <string.h>

#include "base/count.h"
#include "config/settings.h"
#include "config/sublayers.h"

const pt_value *pt_hf_value_of(const pt_config *run, const char *key)
{
    return &run->values[pt_schema_find(key) - pt_schema];
}

const char *pt_hf_attempt_show(const pt_hf_attempt *attempt, const char *key)
{
    return pt_settings_show(&(pt_settings){.arena = attempt->conversion.arena}, key,
                            pt_hf_value_of(attempt->run, key));
}

/* transformers counts layers its own way, and its positions must cover the trained length. */
static double get_key(pt_conversion *c, const char *key)
{
    const pt_config *run = ((pt_hf_attempt *)c)->run;
    if (strcmp(key, "model.num_layers") == 0)
        return fmax(c->n_layers, 1);
    if (strcmp(key, "model.max_position_embeddings") == 0)
        return (double)pt_max(run->model.max_position_embeddings, run->dataset.seq_length);
    return pt_hf_value_of(run, key)->number;
}

static bool is_choice(pt_conversion *c, const char *key, const char *choice)
{
    return strcmp(pt_hf_attempt_show((pt_hf_attempt *)c, key), choice) == 0;
}

void pt_hf_attempt_add_obstacle(pt_hf_attempt *attempt, const char *line)
{
    if (!strstr(attempt->obstacles, line))
        attempt->obstacles =
            pt_arena_printf(attempt->conversion.arena, "%s\n  %s", attempt->obstacles, line);
}

static void blame(pt_conversion *c, const char *key, const char *reason)
{
    pt_hf_attempt_add_obstacle(
        (pt_hf_attempt *)c, pt_arena_printf(c->arena, "%s is %s%s", key,
                                            pt_hf_attempt_show((pt_hf_attempt *)c, key), reason));
}

/* A layer of a hybrid pattern is one sublayer, and in most families a layer is two. */
static void list_layers(pt_conversion *c, const pt_model_config *model)
{
    char **const lists[] = {&c->experts, &c->windowed, &c->unrotated, &c->delta_nets};
    for (int i = 0; i < PT_LENGTH(lists); i++)
        *lists[i] = PT_NEW(c->arena, char, model->num_layers + 1);
    const char *unrotated = pt_layers_to_text(c->arena, model).unrotated;
    for (int64_t i = 0, n_mixers = 0; i < model->num_layers; i++) {
        const pt_sublayer *mixer = pt_layer_mixer(&model->layers[i]);
        const pt_sublayer *mlp = pt_layer_mlp(&model->layers[i]);
        if (mixer) {
            c->windowed[n_mixers] = mixer->has_window ? '1' : '0';
            c->delta_nets[n_mixers] = mixer->kind == PT_DELTA_NET ? '1' : '0';
            c->unrotated[n_mixers++] = unrotated && unrotated[i] == '1' ? '1' : '0';
        }
        if (mlp)
            c->experts[c->n_layers++] = mlp->kind == PT_EXPERT_MLP ? '1' : '0';
    }
    c->pattern = pt_layers_spell(c->arena, model, "");
    if (c->family->has_pattern)
        c->n_layers = (int)strlen(c->pattern);
    if (model->mtp_num_layers || model->mtp_hybrid_override_pattern) {
        pt_layer depth = pt_prediction_layer(model);
        c->prediction_pattern =
            model->mtp_hybrid_override_pattern
                ? model->mtp_hybrid_override_pattern
                : pt_layers_spell(c->arena, &(pt_model_config){.num_layers = 1, .layers = &depth},
                                  "");
    }
}

pt_hf_attempt pt_hf_attempt_start(pt_arena *arena, const pt_config *run, const pt_family *family)
{
    pt_hf_attempt attempt = {.conversion = {.arena = arena,
                                            .family = family,
                                            .get = get_key,
                                            .is = is_choice,
                                            .blame = blame},
                             .run = run,
                             .obstacles = ""};
    list_layers(&attempt.conversion, &run->model);
    return attempt;
}

/* A config.json is written, imported again, and compared with the run. Any value of the model that
 * is not excused here must come back the same, so a new key is refused until it is exported. */
#include "checkpoint/foreign/hf_form.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/count.h"
#include "base/text.h"
#include "checkpoint/foreign/hf_config.h"
#include "config/load.h"
#include "config/record/record.h"
#include "config/schema/fields.h"
#include "config/settings.h"
#include "config/windows.h"
#include "config/words.h"
#include "families/registry.h"

static void blame(pt_hf_attempt *a, const char *key)
{
    a->conversion.blame(&a->conversion, key, "");
}

static const pt_config *import_again(pt_hf_attempt *a, const char *config_json, int64_t n_depths)
{
    const char *overrides[] = {
        "checkpoint.pretrained_checkpoint=export",
        "train.micro_batch_size=1",
        "train.global_batch_size=1",
        "train.train_iters=1",
        "optimizer.lr=1e-4",
        pt_arena_printf(a->conversion.arena, "model.mtp_num_layers=%" PRId64, n_depths),
        pt_arena_printf(a->conversion.arena, "model.seq_length=%" PRId64,
                        a->run->dataset.seq_length)};
    pt_config_request request = {
        .overrides = overrides, .n_overrides = PT_LENGTH(overrides), .config_json = config_json};
    pt_findings findings = {0};
    const pt_config *config = pt_config_load(a->conversion.arena, &request, &findings);
    for (int i = 0; i < findings.count; i++)
        if (findings.items[i].severity == PT_ERROR)
            pt_hf_attempt_add_obstacle(a, findings.items[i].message);
    return config;
}

/* Llama-3's scaling by a factor of 1 is plain RoPE. */
static bool has_bands(const pt_model_config *model)
{
    return model->rope_scaling && model->rope_scaling_factor != 1;
}

/* Returns the base with which layers that have the window rotate, or 0 if their RoPE is scaled. */
static double window_base(const pt_model_config *model)
{
    bool is_scaled = has_bands(model) || model->seq_len_interpolation_factor != 1 ||
                     model->yarn.factor > 0 || model->longrope_short_factor;
    return model->window_rotary_base > 0 || is_scaled ? model->window_rotary_base
                                                      : model->rotary_base;
}

/* Whether a value of the model, named without its section, may come back changed. */
static bool is_excused(const pt_hf_attempt *a, const pt_model_config *exported, const char *name)
{
    const pt_model_config *model = &a->run->model;
    const pt_routing *routing = &model->moe.routing;
    bool latent = exported->latent.kv_lora_rank > 0, rotates = a->conversion.family->has_rope;
    bool attends = latent || pt_layers_have(model, PT_PLAIN_ATTENTION);
    const struct {
        bool holds;
        const char *names;
    } excuses[] = {
        /* The layers are compared one by one instead. */
        {true, "num_layers window"},
        /* Prediction layers change no logit of the language model. */
        {true, "mtp_num_layers mtp_use_repeated_layer mtp_hybrid_override_pattern"},
        /* hf_tensors.c folds these into the weights. */
        {true, "layernorm_zero_centered_gamma latent.norm_epsilon"},
        {!latent && !model->attention_output_gate, "rotary_interleaved"},
        {latent, "softmax_scale"},
        /* hf_tensors.c writes zeros for what the run lacks. */
        {!model->qkv_bias, "qkv_bias"},
        {!model->attention_output_bias, "attention_output_bias"},
        {!model->mlp_bias, "mlp_bias"},
        {!model->add_router_bias, "add_router_bias"},
        {model->softmax_type == PT_OFF_BY_ONE && exported->softmax_type == PT_LEARNABLE_SINKS,
         "softmax_type"},
        {!model->moe.has_expert_bias, "moe.has_expert_bias"},
        {model->position_embedding_type == PT_NO_POSITIONS && (!rotates || latent || !attends),
         "position_embedding_type"},
        /* These have no effect on the model. */
        {model->position_embedding_type != PT_LEARNED_POSITIONS || rotates,
         "max_position_embeddings"},
        {!rotates, "rotary_base rotary_percent seq_len_interpolation_factor rope_scaling"},
        {!rotates || !has_bands(model), "low_freq_factor high_freq_factor old_context_len"},
        {!rotates || (!has_bands(model) && !has_bands(exported)),
         "rope_scaling rope_scaling_factor"},
        {!rotates || !model->window || window_base(model) == window_base(exported),
         "window_rotary_base"},
        {!model->longrope_short_factor, "longrope_original_max_position_embeddings"},
        {!model->qk_layernorm, "qk_layernorm_whole_projection"},
        {!model->moe.shared_hidden_size, "moe_shared_expert_gate"},
        {!model->moe.n_experts, "moe_latent_size"},
        {!pt_layers_have(model, PT_PLAIN_ATTENTION), "attention_output_gate"},
        {!attends, "qk_layernorm qkv_bias attention_output_bias softmax_scale"},
        {!model->moe.n_experts && !pt_layers_have(model, PT_DENSE_MLP),
         "mlp_bias gated_linear_unit"},
        {!pt_layers_have(model, PT_MAMBA), "mamba_num_heads mamba_head_dim mamba_num_groups "
                                           "mamba_state_dim mamba_conv_kernel_dim"},
        {!pt_layers_have(model, PT_DELTA_NET),
         "linear_num_key_heads linear_key_head_dim linear_num_value_heads "
         "linear_value_head_dim linear_conv_kernel_dim"},
        {!pt_layers_have(exported, PT_DENSE_MLP), "ffn_hidden_size"},
        {routing->top_groups == routing->n_groups,
         "moe.routing.n_groups moe.routing.top_groups moe.routing.group_best"},
    };
    for (int i = 0; i < PT_LENGTH(excuses); i++)
        if (excuses[i].holds && pt_words_have(excuses[i].names, name))
            return true;
    return false;
}

/* Returns the key that a user wrote to get a derived value. */
static const char *key_behind(const pt_hf_attempt *a, const pt_key *row)
{
    const char *key = pt_record_source(a->conversion.arena, a->run, row->name);
    bool is_softmax = strcmp(key, "model.moe_router_score_function") == 0 &&
                      pt_hf_value_of(a->run, key)->number == PT_SOFTMAX;
    return is_softmax && !a->run->model.latent.kv_lora_rank ? "model.moe_router_pre_softmax" : key;
}

static bool texts_agree(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static void compare_values(pt_hf_attempt *a, const pt_config *exported)
{
    for (const pt_key *row = pt_schema; row < pt_schema + pt_schema_count; row++) {
        if (!pt_key_defines_model(row) || row->offset == PT_NO_FIELD ||
            is_excused(a, &exported->model, row->name + strlen("model.")))
            continue;
        const pt_value *ours = pt_hf_value_of(a->run, row->name);
        const pt_value *theirs = pt_hf_value_of(exported, row->name);
        if (pt_key_is_text(row) ? !texts_agree(ours->text, theirs->text)
                                : !pt_key_values_agree(row, theirs->number, ours->number))
            blame(a, key_behind(a, row));
    }
    /* transformers drops no token, so no expert may ever be full. */
    const pt_moe_config *moe = &a->run->model.moe;
    if (moe->capacity_factor > 0 &&
        moe->capacity_factor * moe->routing.top_k < (double)moe->n_experts)
        blame(a, "model.moe_expert_capacity_factor");
}

static void compare_sublayers(pt_hf_attempt *a, const pt_hf_attempt *exported)
{
    pt_arena *arena = a->conversion.arena;
    const pt_conversion *ours = &a->conversion, *theirs = &exported->conversion;
    if (exported->run->model.mtp_num_layers &&
        !texts_agree(ours->prediction_pattern, theirs->prediction_pattern))
        blame(a, "model.mtp_hybrid_override_pattern");
    if (strcmp(ours->pattern, theirs->pattern) == 0)
        return;
    if (pt_hf_value_of(a->run, "model.hybrid_layer_pattern")->set) {
        blame(a, "model.hybrid_layer_pattern");
        return;
    }
    if (strcmp(ours->delta_nets, theirs->delta_nets) != 0 && strchr(ours->delta_nets, '1')) {
        blame(a, "model.experimental_attention_variant");
        return;
    }
    const char *list = "";
    for (const char *mark = a->conversion.experts; *mark; mark++)
        list = pt_arena_printf(arena, "%s%s%c", list, *list ? "," : "", *mark);
    pt_hf_attempt_add_obstacle(a, pt_arena_printf(arena, "model.moe_layer_freq is [%s]", list));
}

/* Spells the window and the layers that have it, as far as the trained length can tell. */
static const char *windows(const pt_hf_attempt *a)
{
    const pt_conversion *c = &a->conversion;
    return pt_window_cuts(a->run)
               ? pt_arena_printf(c->arena, "%" PRId64 " %s", a->run->model.window, c->windowed)
               : "";
}

static void compare_windows(pt_hf_attempt *a, const pt_hf_attempt *exported,
                            bool keeps_architecture)
{
    const pt_model_config *model = &a->run->model;
    bool is_replaced =
        keeps_architecture && model->window && model->window != exported->run->model.window;
    if (!is_replaced && strcmp(windows(a), windows(exported)) == 0)
        return;
    const char *skips =
        pt_window_skips_layers(model) ? ", and " WINDOW_SKIP_KEY " skips layers" : "";
    pt_hf_attempt_add_obstacle(a, pt_arena_printf(a->conversion.arena,
                                                  WINDOW_KEY " is [%" PRId64 ", 0]%s",
                                                  model->window - 1, skips));
}

static void compare_rotation(pt_hf_attempt *a, const pt_hf_attempt *exported)
{
    const char *ours = a->conversion.unrotated, *theirs = exported->conversion.unrotated;
    /* Where every layer rotates, a different number of layers is not this key's fault. */
    if ((strchr(ours, '1') || strchr(theirs, '1')) && strcmp(ours, theirs) != 0)
        blame(a, "model.no_rope_freq");
}

typedef struct {
    pt_arena *arena;
    const pt_config *run;
    const json_t *imported;
    pt_hf_predictors predictors;
    pt_dtype dtype;
} search;

/* Returns the obstacles, of which there are none if `out` is ready. */
static const char *try_family(pt_hf_form *out, const search *s, const pt_family *family,
                              bool keeps_architecture)
{
    pt_hf_attempt a = pt_hf_attempt_start(s->arena, s->run, family);
    out->family = family;
    out->predictors = pt_hf_predictors_for(s->predictors, &s->run->model, family);
    a.n_predictors = out->predictors.n_layers;
    out->config_json = pt_hf_config_text(&a, s->imported, keeps_architecture, s->dtype);
    if (*a.obstacles)
        return a.obstacles;
    out->config = import_again(&a, out->config_json, out->predictors.n_trained);
    if (!out->config)
        return *a.obstacles ? a.obstacles : "\n  its config.json could not be imported again";
    pt_hf_attempt exported = pt_hf_attempt_start(s->arena, out->config, family);
    compare_sublayers(&a, &exported);
    compare_windows(&a, &exported, keeps_architecture);
    compare_rotation(&a, &exported);
    compare_values(&a, out->config);
    return a.obstacles;
}

static const pt_family *nearest_family(const search *s)
{
    for (int i = pt_family_count - 1; i > 0; i--) {
        pt_hf_attempt a = pt_hf_attempt_start(s->arena, s->run, pt_families[i]);
        if (pt_families[i]->suits && pt_families[i]->suits(&a.conversion))
            return pt_families[i];
    }
    return pt_families[0];
}

/* Tries the imported family as its config.json spelt it, and then written afresh, since fine-tuning
 * can change the architecture. Then tries the family of model.hf_model_id, the nearest family, and
 * at last every other. */
static pt_status try_families(pt_hf_form *out, const search *s, pt_error *err)
{
    const pt_family *imported = pt_hf_config_family(s->imported), *nearest = nearest_family(s);
    if (imported && (!*try_family(out, s, imported, true) || !*try_family(out, s, imported, false)))
        return PT_OK;
    const pt_family *seeded = imported ? NULL : pt_family_find(s->run->model.family);
    if (seeded && !*try_family(out, s, seeded, false))
        return PT_OK;
    const char *obstacles = try_family(out, s, nearest, false);
    if (!*obstacles)
        return PT_OK;
    for (int i = 0; i < pt_family_count; i++)
        if (pt_families[i] != nearest && !*try_family(out, s, pt_families[i], false))
            return PT_OK;
    return pt_fail(err, PT_ERR_INPUT,
                   "the model has no Hugging Face form. The nearest is %s, which cannot express "
                   "this:%s\ndocs/families.md lists what each family can.",
                   nearest->model_type, obstacles);
}

pt_status pt_hf_form_find(pt_hf_form *out, pt_arena *arena, const pt_config *run,
                          const json_t *imported, pt_hf_predictors predictors, pt_dtype dtype,
                          pt_error *err)
{
    json_t *text_part = pt_family_unwrap((json_t *)imported);
    search s = {.arena = arena,
                .run = run,
                .imported = text_part,
                .predictors = predictors,
                .dtype = dtype};
    pt_status status = try_families(out, &s, err);
    json_decref(text_part);
    PT_TRY(status);
    out->family = pt_family_find(out->config->model.family);
    if (out->predictors.n_layers < s.predictors.n_layers)
        fprintf(stderr,
                "ptrain: warning: %s has no place for %slayers of multi-token prediction, so the "
                "export lacks them\n",
                out->family->model_type,
                out->predictors.n_layers                ? "further "
                : pt_family_has_predictors(out->family) ? "such "
                                                        : "");
    out->run = run;
    out->trained = pt_model_build(arena, run);
    out->exported = pt_model_build(arena, out->config);
    return PT_OK;
}

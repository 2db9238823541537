/* A config.json is written, imported again, and compared with the run. Any value of the model that
 * is not excused here must come back the same, so a new key is refused until it is exported. */
#include "checkpoint/foreign/hf_form.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/count.h"
#include "base/text.h"
#include "checkpoint/foreign/hf_config.h"
#include "config/load.h"
#include "config/record/record.h"
#include "config/settings.h"
#include "config/windows.h"
#include "config/words.h"

typedef struct {
    pt_arena *arena;
    const pt_config *run;
    pt_family family;
    bool keeps_architecture; /* As the imported config.json spells it. */
    const char *obstacles;   /* A line for each. */
} attempt;

static const pt_value *value_of(const pt_config *config, const char *key)
{
    return &config->values[pt_schema_find(key) - pt_schema];
}

static void add_obstacle(attempt *a, const char *line)
{
    if (!strstr(a->obstacles, line))
        a->obstacles = pt_arena_printf(a->arena, "%s\n  %s", a->obstacles, line);
}

static void blame(attempt *a, const char *key, const char *reason)
{
    const char *value =
        pt_settings_show(&(pt_settings){.arena = a->arena}, key, value_of(a->run, key));
    add_obstacle(a, pt_arena_printf(a->arena, "%s is %s%s", key, value, reason));
}

static pt_family nearest_family(const pt_model_config *model)
{
    if (model->latent.kv_lora_rank)
        return PT_DEEPSEEK_V3;
    if (model->moe.n_experts)
        return model->qk_layernorm ? PT_QWEN3_MOE : PT_MIXTRAL;
    int like_gpt2 = (model->normalization == PT_LAYER_NORM) + !model->gated_linear_unit +
                    (model->position_embedding_type != PT_ROPE);
    if (like_gpt2 >= 2)
        return PT_GPT2;
    if (model->qk_layernorm)
        return PT_QWEN3;
    if (model->attention_output_bias || model->mlp_bias)
        return PT_LLAMA;
    if (model->qkv_bias || pt_window_skips_layers(model))
        return PT_QWEN2;
    return model->window || model->hidden_size % model->num_attention_heads ? PT_MISTRAL : PT_LLAMA;
}

/* What transformers would refuse to load, or to run, or would route otherwise. */
static void check_limits(attempt *a)
{
    const pt_model_config *model = &a->run->model;
    const pt_routing *routing = &model->moe.routing;
    if ((a->family == PT_GPT2 || a->family == PT_LLAMA) &&
        model->hidden_size % model->num_attention_heads)
        blame(a, "model.num_attention_heads", ", which does not divide model.hidden_size");
    if (a->family != PT_DEEPSEEK_V3)
        return;
    if (model->moe.n_experts == 1)
        blame(a, "model.num_moe_experts", "");
    if (routing->top_groups < routing->n_groups && routing->group_best != 2)
        blame(a, "model.moe_router_group_topk",
              pt_arena_printf(a->arena,
                              " and model.moe_router_topk is %d, so a group is scored by its best "
                              "%d, and in transformers by its best 2",
                              routing->top_k, routing->group_best));
}

static const pt_config *import_again(attempt *a, const char *config_json)
{
    const char *overrides[] = {
        "checkpoint.pretrained_checkpoint=export",
        "train.micro_batch_size=1",
        "train.global_batch_size=1",
        "train.train_iters=1",
        "optimizer.lr=1e-4",
        pt_arena_printf(a->arena, "model.seq_length=%" PRId64, a->run->dataset.seq_length)};
    pt_config_request request = {
        .overrides = overrides, .n_overrides = PT_LENGTH(overrides), .config_json = config_json};
    pt_findings findings = {0};
    const pt_config *config = pt_config_load(a->arena, &request, &findings);
    for (int i = 0; i < findings.count; i++)
        if (findings.items[i].severity == PT_ERROR)
            add_obstacle(a, findings.items[i].message);
    return config;
}

/* Llama-3's scaling by a factor of 1 is plain RoPE. */
static bool has_bands(const pt_model_config *model)
{
    return model->rope_scaling && model->rope_scaling_factor != 1;
}

/* Whether a value of the model, named without its section, may come back changed. */
static bool is_excused(const attempt *a, const pt_model_config *exported, const char *name)
{
    const pt_model_config *model = &a->run->model;
    const pt_routing *routing = &model->moe.routing;
    bool latent = a->family == PT_DEEPSEEK_V3, gpt2 = a->family == PT_GPT2;
    const struct {
        bool holds;
        const char *names;
    } excuses[] = {
        /* The blocks are compared instead. */
        {true, "num_layers window"},
        /* hf_tensors.c folds them into the weights. */
        {true, "layernorm_zero_centered_gamma latent.norm_epsilon"},
        {!latent, "rotary_interleaved"},
        {latent, "softmax_scale"},
        /* It writes zeros for what the run lacks. */
        {!model->qkv_bias, "qkv_bias"},
        {!model->attention_output_bias, "attention_output_bias"},
        {!model->mlp_bias, "mlp_bias"},
        {!model->moe.has_expert_bias, "moe.has_expert_bias"},
        {model->position_embedding_type == PT_NO_POSITIONS && (gpt2 || latent),
         "position_embedding_type"},
        /* They have no effect. */
        {model->position_embedding_type != PT_LEARNED_POSITIONS || !gpt2,
         "max_position_embeddings"},
        {gpt2, "rotary_base rotary_percent seq_len_interpolation_factor rope_scaling"},
        {gpt2 || !has_bands(model), "low_freq_factor high_freq_factor old_context_len"},
        {gpt2 || (!has_bands(model) && !has_bands(exported)), "rope_scaling rope_scaling_factor"},
        {a->family == PT_MIXTRAL, "ffn_hidden_size"},
        {routing->top_groups == routing->n_groups,
         "moe.routing.n_groups moe.routing.top_groups moe.routing.group_best"},
    };
    for (int i = 0; i < PT_LENGTH(excuses); i++)
        if (excuses[i].holds && pt_words_have(excuses[i].names, name))
            return true;
    return false;
}

/* The key that a user wrote to get a derived value. */
static const char *key_behind(const attempt *a, const pt_key *row)
{
    const char *key = pt_record_source(a->arena, a->run, row->name);
    bool is_softmax = strcmp(key, "model.moe_router_score_function") == 0 &&
                      value_of(a->run, key)->number == PT_SOFTMAX;
    return is_softmax && !a->run->model.latent.kv_lora_rank ? "model.moe_router_pre_softmax" : key;
}

static void compare_values(attempt *a, const pt_config *exported)
{
    for (const pt_key *row = pt_schema; row < pt_schema + pt_schema_count; row++) {
        if (!pt_key_defines_model(row) || row->offset == PT_NO_FIELD ||
            is_excused(a, &exported->model, row->name + strlen("model.")))
            continue;
        double trained = value_of(a->run, row->name)->number;
        /* People round constants such as 128^-0.5. */
        double slack = row->type == PT_REAL ? 1e-6 * trained : 0;
        if (fabs(value_of(exported, row->name)->number - trained) > slack)
            blame(a, key_behind(a, row), "");
    }
    /* transformers drops no token, so no expert may ever be full. */
    const pt_moe_config *moe = &a->run->model.moe;
    if (moe->capacity_factor > 0 &&
        moe->capacity_factor * moe->routing.top_k < (double)moe->n_experts)
        blame(a, "model.moe_expert_capacity_factor", "");
}

static void compare_sublayers(attempt *a, const pt_config *exported)
{
    const char *trained = pt_layers_spell(a->arena, &a->run->model, "");
    if (strcmp(trained, pt_layers_spell(a->arena, &exported->model, "")) == 0)
        return;
    if (value_of(a->run, "model.hybrid_layer_pattern")->set) {
        blame(a, "model.hybrid_layer_pattern", "");
        return;
    }
    const char *list = "";
    for (int64_t i = 0; i < a->run->model.num_layers; i++)
        list = pt_arena_printf(a->arena, "%s%s%d", list, i ? "," : "",
                               pt_layer_has(&a->run->model.layers[i], PT_EXPERT_MLP));
    add_obstacle(a, pt_arena_printf(a->arena, "model.moe_layer_freq is [%s]", list));
}

/* Of each attention sublayer in turn, as far as the trained length tells. */
static const char *windows(pt_arena *arena, const pt_config *config)
{
    char *text = PT_NEW(arena, char, config->model.num_layers + 1), *end = text;
    for (int64_t i = 0; i < config->model.num_layers; i++)
        if (pt_layer_attention(&config->model.layers[i]))
            *end++ = pt_window_of(config, i) ? '1' : '0';
    return pt_window_cuts(config)
               ? pt_arena_printf(arena, "%" PRId64 " %s", config->model.window, text)
               : "";
}

static void compare_windows(attempt *a, const pt_config *exported)
{
    const pt_model_config *model = &a->run->model;
    bool is_replaced =
        a->keeps_architecture && model->window && model->window != exported->model.window;
    if (!is_replaced && strcmp(windows(a->arena, a->run), windows(a->arena, exported)) == 0)
        return;
    const char *skips =
        pt_window_skips_layers(model) ? ", and " WINDOW_SKIP_KEY " skips layers" : "";
    add_obstacle(a, pt_arena_printf(a->arena, WINDOW_KEY " is [%" PRId64 ", 0]%s",
                                    model->window - 1, skips));
}

/* Returns the obstacles, of which there are none if `out` is ready. */
static const char *try_family(pt_hf_form *out, attempt a, const json_t *imported, pt_dtype dtype)
{
    check_limits(&a);
    if (*a.obstacles)
        return a.obstacles;
    out->config_json =
        pt_hf_config_text(a.arena, a.run, a.family, imported, a.keeps_architecture, dtype);
    out->config = import_again(&a, out->config_json);
    if (!out->config)
        return *a.obstacles ? a.obstacles : "\n  its config.json could not be imported again";
    compare_sublayers(&a, out->config);
    compare_windows(&a, out->config);
    if (pt_layers_to_text(a.arena, &a.run->model).unrotated)
        blame(&a, "model.no_rope_freq", "");
    compare_values(&a, out->config);
    return a.obstacles;
}

pt_status pt_hf_form_find(pt_hf_form *out, pt_arena *arena, const pt_config *run,
                          const json_t *imported, pt_dtype dtype, pt_error *err)
{
    /* Fine-tuning can change the architecture that was imported, and even its family. */
    attempt a = {
        .arena = arena, .run = run, .family = pt_hf_config_family(imported), .obstacles = ""};
    attempt unchanged = a;
    unchanged.keeps_architecture = true;
    if (a.family == PT_NOT_IMPORTED ||
        (*try_family(out, unchanged, imported, dtype) && *try_family(out, a, imported, dtype))) {
        a.family = nearest_family(&run->model);
        const char *obstacles = try_family(out, a, imported, dtype);
        if (*obstacles)
            return pt_fail(err, PT_ERR_INPUT,
                           "the model has no Hugging Face form. The nearest is %s, which cannot "
                           "express this:%s\ndocs/export.md lists what each family can.",
                           pt_hf_config_type(a.family), obstacles);
    }
    out->trained = pt_model_build(arena, run);
    out->exported = pt_model_build(arena, out->config);
    return PT_OK;
}

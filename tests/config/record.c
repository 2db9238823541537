/* A configuration through its record, and records that are damaged. */
#include "config/record/record.h"

#include <stdlib.h>

#include "base/count.h"
#include "config/loading.h"
#include "config/rule_cases.h"
#include "model/model.h"
#include "optim/schedule.h"

#define IMPORT "model=null model.seq_length=8 checkpoint.pretrained_checkpoint=oracles/"

/* Through its text, as in a checkpoint. */
static const pt_config *restored(const pt_config *config)
{
    json_t *record = pt_record_of(config);
    char *text = json_dumps(record, 0);
    json_t *parsed = json_loads(text, 0, NULL);
    const pt_config *again;
    pt_error err;
    assert_ok(pt_record_restore(&again, test_arena(), parsed, &err), err);
    json_decref(parsed);
    json_decref(record);
    free(text);
    return again;
}

static bool same_tensor(const pt_tensor *a, const pt_tensor *b)
{
    return strcmp(a->name, b->name) == 0 && a->rows == b->rows && a->cols == b->cols &&
           a->n_experts == b->n_experts && a->rule == b->rule && a->lr_mult == b->lr_mult &&
           a->decay_mult == b->decay_mult && a->init_std == b->init_std &&
           a->is_quantised == b->is_quantised && a->has_decoupled_lr == b->has_decoupled_lr &&
           memcmp(a->segments, b->segments, sizeof a->segments) == 0;
}

static void expect_round_trip(const pt_config *config, const char *what)
{
    pt_config again = *restored(config);
    again.cluster = config->cluster;
    cr_expect_eq(pt_config_fingerprint(&again), pt_config_fingerprint(config), "%s", what);

    pt_model want = pt_model_build(test_arena(), config),
             got = pt_model_build(test_arena(), &again);
    bool same = got.n_tensors == want.n_tensors;
    for (int i = 0; same && i < want.n_tensors; i++)
        same = same_tensor(&got.tensors[i], &want.tensors[i]);
    for (int updates = 0; updates < 4; updates++) {
        pt_rates a = pt_schedule_rates(config, updates), b = pt_schedule_rates(&again, updates);
        same &=
            a.lr == b.lr && a.decoupled_lr == b.decoupled_lr && a.weight_decay == b.weight_decay;
    }
    cr_expect(same, "%s", what);

    int n_changes;
    const pt_change *changes = pt_record_changes(test_arena(), &again, config, &n_changes);
    cr_expect_eq(n_changes, 0, "%s: %s", what, n_changes ? changes->key : "");
}

Test(record, restores_the_neighbour_of_every_rule)
{
    for (const rule_case *c = rule_cases; c < rule_cases + n_rule_cases; c++) {
        pt_config_request options = {.world_size = c->world_size};
        expect_round_trip(accepted(load_with(options, NULL, c->neighbour)), c->neighbour);
    }
}

Test(record, restores_every_imported_family)
{
    static const char *const models[] = {
        "deepseek-v3", "deepseek-v3-yarn", "gpt2",  "gpt2-untied", "llama",     "llama3",
        "mistral",     "mixtral",          "qwen2", "qwen3",       "qwen3-moe", "qwen3-moe-yarn"};
    for (int i = 0; i < PT_LENGTH(models); i++)
        expect_round_trip(config_of(text_of(IMPORT "%s/model", models[i])), models[i]);
}

#define RICH                                                                                       \
    "model.multi_latent_attention=true model.num_moe_experts=4 model.moe_layer_freq=[0,1] "        \
    "model.moe_router_load_balancing_type=[seq_aux_loss,aux_loss] "                                \
    "model.moe_aux_loss_coeff=[0.5,0.25] model.moe_router_topk_scaling_factor=0.1 "                \
    "model.recompute_granularity=selective model.recompute_modules=[mlp,moe] "                     \
    "optimizer.param_groups=[{match:\t'*.bias',lr_mult:\t2}] optimizer.clip_grad=inf "             \
    "dataset.split=98,2 rng.seed=8999999999999999 env_vars.TOKEN=hush "

/* Such files are kept for good. */
Test(record, spells_values_as_people_read_them)
{
    json_t *record = pt_record_of(config_of(RICH));
    char *text = json_dumps(record, JSON_REAL_PRECISION(15));
    static const char *const members[] = {
        "\"model.hidden_size\": 16,",
        "\"model.normalization\": \"LayerNorm\"",
        "\"model.gated_linear_unit\": false",
        "\"model.moe_router_load_balancing_type\": [\"seq_aux_loss\", \"aux_loss\"]",
        "\"model.moe_aux_loss_coeff\": [0.5, 0.25]",
        "\"model.moe.routing.function\": \"softmax_of_chosen\"",
        "\"model.moe.routing.scale\": 0.1,",
        "\"model.recomputed_modules\": [\"mlp\", \"moe\"]",
        "\"model.layers\": \"+- +E\"",
        "\"optimizer.param_groups\": [{\"match\": \"*.bias\", \"lr_mult\": 2, \"wd_mult\": 1}]",
        "\"optimizer.clip_grad\": 0,",
        "\"dataset.split\": [98, 2]",
        "\"rng.seed\": 8999999999999999,",
        "\"narrow.recipe\": \"none\""};
    for (int i = 0; i < PT_LENGTH(members); i++)
        cr_expect(strstr(text, members[i]), "%s", members[i]);
    cr_expect(!strstr(text, "hush") && !strstr(text, "TOKEN") && !strstr(text, "null"));
    expect_round_trip(config_of(RICH), "many settings");
    json_decref(record);
    free(text);
}

Test(record, restores_blends_windows_and_skipped_updates)
{
    const pt_config *config = restored(config_of(
        "dataset.blend=[[a,b],[3,1]] model.window_size=[3,0] model.window_attn_skip_freq=2 "
        "train.iterations_to_skip=[2,4-5]"));
    cr_expect_str_eq(config->dataset.data_path, "[3, \"a\", 1, \"b\"]");
    cr_expect_eq(config->model.window, 4);
    cr_expect_str_eq(pt_layers_to_text(test_arena(), &config->model).windowed, "10");
    cr_expect_str_eq(config->train.iterations_to_skip, "2, 4-5");
}

Test(record, restores_the_layers_without_rope)
{
    const pt_config *config =
        restored(config_of("model.position_embedding_type=rope model.no_rope_freq=[1,0]"));
    cr_expect_str_eq(pt_layers_to_text(test_arena(), &config->model).unrotated, "10");
}

Test(record, keeps_any_bytes_of_a_path)
{
    static const char *const paths[] = {"caf\xe9/100%41\n\xff", "café/100%41 \"x\""};
    for (int i = 0; i < PT_LENGTH(paths); i++) {
        setenv("FOLDER", paths[i], 1);
        const pt_config *config = config_of("checkpoint.save=${oc.env:FOLDER}");
        cr_expect_str_eq(restored(config)->checkpoint.save, paths[i]);
    }
}

Test(record, follows_fields_that_were_changed_after_loading)
{
    const pt_config *other = config_of("optimizer.lr=0.5 optimizer.decoupled_lr=0.25");
    pt_config changed = *config_of("train.train_iters=9");
    changed.optimizer = other->optimizer;
    changed.scheduler = other->scheduler;
    expect_round_trip(&changed, "another schedule");
}

/* `members` replace those of the record, and a null removes one. Gives the error, or "". */
static const char *restore_with(const pt_config **out, const json_t *whole, const char *members)
{
    json_t *record = json_copy((json_t *)whole), *value;
    json_t *damage = json_loads(text_of("{%s}", members), JSON_ALLOW_NUL, NULL);
    cr_assert(damage, "%s", members);
    const char *name;
    json_object_foreach (damage, name, value) {
        if (json_is_null(value))
            json_object_del(record, name);
        else
            json_object_set(record, name, value);
    }
    pt_error err;
    pt_status status = pt_record_restore(out, test_arena(), record, &err);
    json_decref(damage);
    json_decref(record);
    return status == PT_OK ? "" : text_of("%s", err.message);
}

Test(record, of_another_version_may_have_more_keys_or_fewer)
{
    json_t *record = pt_record_of(config_of("optimizer.adam_beta1=0.5"));
    const pt_config *config;
    cr_assert_str_empty(
        restore_with(&config, record, "\"optimizer.adam_beta1\": null, \"model.novel\": [1]"));
    cr_expect_eq(config->optimizer.adam_beta1, 0.9);
    json_decref(record);
}

Test(record, that_is_damaged_is_refused_by_name)
{
    static const char *const cases[][2] = {
        {"\"model.hidden_size\": null", "lacks model.hidden_size"},
        {"\"model.hidden_size\": \"16\"", "model.hidden_size: \"16\""},
        {"\"model.hidden_size\": 16.5", "model.hidden_size"},
        {"\"model.num_query_groups\": 0", "model.num_query_groups: 0"},
        {"\"model.num_query_groups\": 3", "4 attention heads do not split into 3 groups"},
        {"\"model.hidden_size\": 1e9", "[sizes]"},
        {"\"model.latent.q_lora_rank\": 9e15", "[sizes]"},
        {"\"model.kv_channels\": 5", "latent attention"},
        {"\"model.layers\": \"*- +E\"", "latent attention"},
        {"\"model.moe.n_experts\": 0", "experts"},
        {"\"model.moe.ffn_hidden_size\": 0", "model.moe.ffn_hidden_size: 0"},
        {"\"model.latent.v_head_dim\": 0", "model.latent.v_head_dim: 0"},
        {"\"model.moe.routing.n_groups\": 0", "[moe-groups]"},
        {"\"model.moe.routing.top_groups\": 0", "[moe-groups]"},
        {"\"model.moe.routing.top_k\": 5", "experts"},
        {"\"model.moe.routing.top_k\": 4294967298", "top_k"},
        {"\"model.num_layers\": 2147483647", "model.layers"},
        {"\"model.layers\": \"+- +E +E\"", "model.layers"},
        {"\"model.layers\": \"+- \"", "model.layers"},
        {"\"model.chunk_layers\": [1, 1]", "model.chunk_layers"},
        {"\"model.chunk_layers\": [3]", "model.chunk_layers"},
        {"\"model.padding_token\": 32", "padding"},
        {"\"model.normalization\": 1", "model.normalization"},
        {"\"model.recomputed_modules\": [\"all\"]", "recomputed_modules"},
        {"\"optimizer.optimizer\": \"dist_muon\"", "optimizer.optimizer: \"dist_muon\""},
        {"\"optimizer.lr\": \"inf\"", "optimizer.lr"},
        {"\"optimizer.param_groups\": [{\"match\": \"*\"}]", "param_groups"},
        {"\"scheduler.lr_decay_steps\": 0", "warm-up"},
        {"\"dataset.split\": [1, 1, 1, 1]", "dataset.split"},
        {"\"dataset.split\": [0]", "split"},
        {"\"checkpoint.save\": {\"escaped\": \"a%4\"}", "checkpoint.save"},
        {"\"checkpoint.save\": \"a\\u0000b\"", "checkpoint.save"},
    };
    json_t *record = pt_record_of(config_of(RICH));
    const pt_config *config;
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        const char *message = restore_with(&config, record, cases[i][0]);
        cr_expect(strstr(message, cases[i][1]), "%s: %s", cases[i][0], message);
    }
    pt_error err;
    cr_expect_eq(pt_record_restore(&config, test_arena(), NULL, &err), PT_ERR_INPUT);
    json_decref(record);
}

Test(record, with_any_one_member_wrong_is_refused_or_describes_a_model)
{
    static const char *const wrong[] = {"null", "0", "-1", "2147483647", "1e300", "\"\"", "[[]]"};
    const pt_config *loaded_config = config_of(RICH), *config;
    json_t *record = pt_record_of(loaded_config), *value;
    const char *name;
    json_object_foreach (record, name, value) {
        for (int i = 0; i < PT_LENGTH(wrong) && strncmp(name, "model.", 6) == 0; i++) {
            if (*restore_with(&config, record, text_of("\"%s\": %s", name, wrong[i])))
                continue;
            pt_model model = pt_model_build(test_arena(), config);
            bool is_sound = true;
            for (const pt_tensor *t = model.tensors; t < model.tensors + model.n_tensors; t++)
                is_sound &= t->rows > 0 && t->cols > 0 && t->rows <= (1LL << 52) / t->cols;
            cr_expect(is_sound, "%s: %s", name, wrong[i]);
            int n_changes;
            pt_record_changes(test_arena(), config, loaded_config, &n_changes);
        }
    }
    json_decref(record);
}

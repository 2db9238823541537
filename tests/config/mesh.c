/* What the mesh's sizes resolve to, and what is offered for those that are refused. */
#include <jansson.h>
#include <stdlib.h>

#include "base/count.h"
#include "base/random.h"
#include "config/loading.h"

#define TP "model.tensor_model_parallel_size="
#define CP "model.context_parallel_size="
#define PP "model.pipeline_model_parallel_size="
#define VPP "model.virtual_pipeline_model_parallel_size="
#define ETP "model.expert_tensor_parallel_size="
#define EP "model.expert_model_parallel_size="
#define MOE "model.num_moe_experts=24 model.add_bias_linear=false model.sequence_parallel=true "
#define GROUP "model.microbatch_group_size_per_vp_stage="
#define INSTANCES "ddp.use_distributed_optimizer=true ddp.num_distributed_optimizer_instances="
#define INTERLEAVED PP "2 " VPP "2 model.num_layers=4 "
#define OVERLAP "ddp.use_distributed_optimizer=true comm_overlap.tp_comm_overlap=false "

static loaded load_on(int world_size, const char *overrides)
{
    return load_with((pt_config_request){.world_size = world_size}, NULL, overrides);
}

Test(mesh, the_smallest_world_has_room_for_every_axis)
{
    cr_expect_eq(config_of(TP "2 " CP "2 " PP "2")->world_size, 8);
    cr_expect_eq(config_of(TP "2 " CP "2 " INSTANCES "2")->world_size, 4);
    cr_expect_eq(config_of(CP "2 " PP "2 " INSTANCES "4")->world_size, 8);
    cr_expect_eq(config_of(TP "2 " ETP "4")->world_size, 4);
    cr_expect_eq(config_of(MOE EP "2 " INSTANCES "2")->world_size, 4);
    cr_expect_eq(config_of(MOE TP "2 " EP "4 " ETP "2 " PP "2")->world_size, 16);
}

Test(mesh, etp_follows_tp_until_experts_are_shared_out)
{
    const pt_model_config *m = &config_of("model.num_moe_experts=2 " TP "2")->model;
    cr_expect(m->expert_tensor_parallel_size == 2 && m->sequence_parallel);
    m = &config_of(MOE TP "2 " EP "2")->model;
    cr_expect(m->expert_tensor_parallel_size == 1 && m->expert_model_parallel_size == 2);
    m = &config_of(TP "2 " ETP "2")->model;
    cr_expect(m->expert_tensor_parallel_size == 1 && !m->sequence_parallel);
}

Test(mesh, batches_buckets_and_overlaps_follow_the_data_axis_alone)
{
    const pt_config *c = accepted(load_on(400, TP "2 " CP "2 " PP "2 train.global_batch_size=170 "
                                                  "train.decrease_batch_size_if_needed=true"));
    cr_expect(c->train.global_batch_size == 150 && c->validation.eval_global_batch_size == 150);
    cr_expect_eq(c->ddp.bucket_size, 50000000);
    cr_expect(!accepted(load_on(2, OVERLAP CP "2"))->ddp.overlap_grad_reduce);
    c = accepted(load_on(4, OVERLAP PP "2"));
    cr_expect(c->ddp.overlap_grad_reduce && !c->ddp.align_param_gather);
    cr_expect(accepted(load_on(4, OVERLAP INTERLEAVED))->ddp.align_param_gather);
    cr_expect(
        accepted(load_on(4, INTERLEAVED "ddp.align_param_gather=true"))->ddp.align_param_gather);
    c = accepted(load_on(4, OVERLAP INTERLEAVED "ddp.align_param_gather=false"));
    cr_expect(!c->ddp.align_param_gather);
}

Test(mesh, keys_without_effect_resolve_to_their_neutral_values)
{
    const pt_model_config *m = &config_of(PP "2 " GROUP "1 model.sequence_parallel=true "
                                             "model.recompute_method=block")
                                    ->model;
    cr_expect(!m->sequence_parallel && m->virtual_pipeline_model_parallel_size == 1);
    cr_expect(m->microbatch_group_size_per_vp_stage == 2 && !m->recompute_method &&
              !m->recomputed_modules);
    m = &config_of(INTERLEAVED GROUP "3 " TP "2 model.sequence_parallel=true")->model;
    cr_expect(m->sequence_parallel && m->microbatch_group_size_per_vp_stage == 3);
    m = &config_of(TP "4 model.vocab_size=null tokenizer.vocab_size=100")->model;
    cr_expect_eq(m->vocab_size, 128);
}

Test(mesh, recomputation_is_either_full_or_selective)
{
    const pt_model_config *m = &config_of("model.recompute_granularity=full")->model;
    cr_expect(m->recompute_method == PT_UNIFORM_RECOMPUTE && m->recompute_num_layers == 1 &&
              !m->recomputed_modules);
    m = &config_of("model.recompute_granularity=selective model.recompute_method=block")->model;
    cr_expect(!m->recompute_method && m->recomputed_modules == PT_CORE_ATTENTION_MODULE);
    m = &config_of(
             "model.recompute_granularity=selective model.recompute_modules=[mlp,moe,layernorm]")
             ->model;
    cr_expect_eq(m->recomputed_modules, PT_MLP_MODULE | PT_NORM_MODULE);
}

static int size_of(const json_t *mesh, const char *name)
{
    return (int)json_integer_value(json_object_get(mesh, name));
}

Test(mesh, meshes_get_megatrons_verdicts)
{
    json_t *oracle = json_load_file(SOURCE_ROOT "/tests/oracles/mesh.json", 0, NULL);
    json_t *meshes = json_object_get(oracle, "cases");
    json_array_extend(meshes, json_object_get(oracle, "rejected"));
    int n_refused = 0;
    for (size_t i = 0; i < json_array_size(meshes); i++) {
        const json_t *m = json_array_get(meshes, i);
        const char *experts =
            size_of(m, "ep") == 1
                ? ""
                : text_of(MOE EP "%d model.sequence_parallel=%d model.num_attention_heads=8 "
                                 "model.seq_length=16 train.global_batch_size=48",
                          size_of(m, "ep"), size_of(m, "tp") > 1);
        const char *rule = json_string_value(json_object_get(m, "rule"));
        bool dp_last = strstr(json_string_value(json_object_get(m, "order")), "pp-dp");
        expect_findings(
            load_on(size_of(m, "world"),
                    text_of(TP "%d " CP "%d " PP "%d " ETP "%d " INSTANCES "%d model.num_layers=12 "
                               "dist.use_tp_pp_dp_mapping=%d %s",
                            size_of(m, "tp"), size_of(m, "cp"), size_of(m, "pp"), size_of(m, "etp"),
                            size_of(m, "instances"), dp_last, experts)),
            rule ? rule : "", "");
        n_refused += rule != NULL;
    }
    cr_expect_eq(n_refused, (int)json_array_size(json_object_get(oracle, "rejected")));
    json_decref(oracle);
}

Test(mesh, a_refusal_shows_the_arithmetic_and_the_least_change)
{
    static const struct {
        int world_size;
        const char *overrides, *rules, *printed;
    } cases[] = {
        {6, TP "4 train.global_batch_size=6", "world-divisible",
         "tp × cp × pp = 4 × 1 × 1 = 4 does not divide a world of 6 [world-divisible]\n    fix: "
         "The nearest sizes that work on a world of 6: " TP
         "2. Those written work on a world of 4 or 8."},
        {8, TP "8", "heads", ": " TP "4.\n"},
        {8, "", "batch", ": train.global_batch_size=8. Those written work on a world of 4.\n"},
        {0, TP "3", "heads", "work: " TP "4.\n"},
        {0, PP "2 " VPP "4 model.num_layers=7", "empty-chunks", ": " VPP "3.\n"},
        {8, TP "2 " INSTANCES "3", "instances-divide-dp", "instances=4.\n"},
        {4, MOE TP "2 " EP "3", "world-divisible-expert",
         "etp × ep × pp = 1 × 3 × 1 = 3 does not divide a world of 4 [world-divisible-expert]\n    "
         "fix: The nearest sizes that work on a world of 4: " EP "4.\n"},
        {0, MOE TP "2 " EP "5 train.global_batch_size=20", "experts", "work: " EP "4.\n"},
        {4, MOE TP "2 " ETP "4 model.moe_ffn_hidden_size=6", "widths", ": " ETP "2.\n"},
        {0, EP "2147483647", "experts", ": " EP "1.\n"},
        {0, TP "2147483647", "heads", ": " TP "4.\n"},
        {0, CP "2147483647", "cp-seq", ": " CP "4.\n"},
        {0, PP "2147483647 " VPP "2147483647", "empty-chunks", ": " PP "2 " VPP "null.\n"},
        {0, TP "0 " CP "-1 " PP "1e300", "bad-value bad-value bad-value", ""},
        {0, PP "2 " VPP "1e9 model.num_layers_in_first_pipeline_stage=1", "actions layers", ""},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++)
        expect_findings(load_on(cases[i].world_size, cases[i].overrides), cases[i].rules,
                        cases[i].printed);
}

static const char *pick(uint64_t *state, const char *choices)
{
    const char *words[16] = {0};
    char *rest = text_of("%s", choices);
    int n = 0;
    do
        words[n++] = strsep(&rest, ";");
    while (rest);
    *state = pt_random_at(*state, 1);
    return words[*state % n];
}

static const char *draw_settings(uint64_t *state)
{
    static const char *const choices[][2] = {
        {TP, "1;1;2;3;4;8;2147483647"},
        {CP, "1;1;1;2;3;4;1e9"},
        {PP, "1;1;2;3;4;7;1e9"},
        {VPP, "null;null;null;2;3"},
        {ETP, "null;null;null;1;3"},
        {EP, "1;1;1;2;3;4;5;2e9"},
        {"model.num_moe_experts=", "null;null;4;6 model.moe_ffn_hidden_size=9;12 "
                                   "model.moe_shared_expert_intermediate_size=6"},
        {GROUP, "null;null;1;3"},
        {INSTANCES, "1;1;2;3;2e9"},
        {"model.sequence_parallel=", "false;true"},
        {"model.kv_channels=2 model.num_attention_heads=12 model.num_query_groups=", "1;2;3;12"},
        {"model.ffn_hidden_size=", "24;18;7"},
        {"model.vocab_size=", "2;33"},
        {"model.seq_length=", "7;12;48"},
        {"train.global_batch_size=", "1;10;24"},
        {"train.micro_batch_size=", "1;2"},
        {"train.decrease_batch_size_if_needed=", "false;true"},
        {"validation.", "eval_iters=1;eval_micro_batch_size=3;eval_global_batch_size=4"},
        {"model.num_layers=5 model.",
         "num_layers=5;num_layers=1;account_for_loss_in_pipeline_split=true;"
         "num_layers_in_first_pipeline_stage=2;num_layers_in_last_pipeline_stage=6;"
         "num_layers_in_first_pipeline_stage=2 model.num_layers_in_last_pipeline_stage=3;"
         "pipeline_model_parallel_layout=E(t|)*5L;hybrid_layer_pattern=--|---"},
    };
    const char *text = "";
    for (int i = 0; i < PT_LENGTH(choices); i++)
        text = text_of("%s %s%s", text, choices[i][0], pick(state, choices[i][1]));
    return text;
}

Test(mesh, every_offer_is_accepted_when_it_is_taken)
{
    uint64_t state = 1;
    int n_offers = 0, n_worlds = 0;
    for (int i = 0; i < 200; i++) {
        int world_size = (int)strtol(pick(&state, "0;0;1;4;6;7;12;16;720720"), NULL, 10);
        const char *overrides = draw_settings(&state);
        loaded result = load_on(world_size, overrides);
        if (result.config)
            continue;
        const char *offer = strstr(result.printed, "The nearest sizes that work");
        cr_assert(offer, "%d:%s\n%s", world_size, overrides, result.printed);
        char *changes = text_of("%.*s ", (int)strcspn(offer, "\n"), offer);
        char *worlds = strstr(changes, "Those written");
        *strstr(changes, ". ") = '\0';
        loaded taken = load_on(world_size, text_of("%s%s", overrides, strchr(changes, ':') + 1));
        cr_assert(taken.config, "%s\n%s%s", overrides, result.printed, taken.printed);
        n_offers++;
        for (; worlds && (worlds = strpbrk(worlds, "123456789")); n_worlds++)
            accepted(load_on((int)strtol(worlds, &worlds, 10), overrides));
    }
    cr_expect(n_offers > 180 && n_worlds > 0, "%d and %d", n_offers, n_worlds);
}

Test(mesh, is_judged_even_if_the_model_cannot_be_seen)
{
    expect_findings(load_on(6, "model=null checkpoint.pretrained_checkpoint=nowhere " TP "4"),
                    "world-divisible unseen-path", "edp, groups, recurrent-split, widths");
    expect_findings(load_on(3, "model=null checkpoint.pretrained_checkpoint=nowhere"),
                    "batch unseen-path", "batch_size=3.");
    expect_findings(load_on(4, "model=null checkpoint.pretrained_checkpoint=nowhere " EP "3"),
                    "world-divisible-expert unseen-path", ": " EP "4.");
}

Test(mesh, recurrent_heads_that_do_not_divide_are_offered_the_groups_that_would)
{
    expect_findings(load_on(1, "model.num_layers=null model.hybrid_layer_pattern=M- "
                               "model.mamba_num_heads=12"),
                    "recurrent-heads", "mamba_num_groups to 1, 2, 3, 4, 6 or 12.");
}

/* What a miniature keeps of a large configuration. */
#include "check/miniature.h"

#include <inttypes.h>

#include "base/count.h"
#include "config/longrope.h"
#include "config/sublayers.h"
#include "model/rope.h"
#include "plan/plan.h"
#include "support/files.h"
#include "support/settings.h"

#define LARGE                                                                                      \
    " model.num_layers=48 model.hidden_size=4096 model.ffn_hidden_size=12288 "                     \
    "model.num_attention_heads=96 model.num_query_groups=4 model.kv_channels=128 "                 \
    "model.seq_length=6144 model.vocab_size=50257 train.global_batch_size=12288 "
#define MANY_EXPERTS                                                                               \
    " model.num_moe_experts=192 model.moe_ffn_hidden_size=768 model.moe_router_topk=8 "            \
    "model.moe_router_num_groups=6 model.moe_router_group_topk=2 "

static pt_config miniature(const pt_config *config)
{
    pt_config fewer = pt_miniature_fewer_ranks(config, 64);
    return pt_miniature_of(test_arena(), &fewer);
}

/* Its sizes, as a user would write them. */
static const char *overrides_of(const pt_config *small)
{
    const pt_model_config *m = &small->model;
    const struct {
        const char *key;
        int64_t value;
    } sizes[] = {
        {"model.num_layers", m->num_layers},
        {"model.hidden_size", m->hidden_size},
        {"model.ffn_hidden_size", m->ffn_hidden_size},
        {"model.vocab_size", m->vocab_size},
        {"model.num_attention_heads", m->num_attention_heads},
        {"model.num_query_groups", m->num_query_groups},
        {"model.kv_channels", m->kv_channels},
        {"model.seq_length", small->dataset.seq_length},
        {"model.num_moe_experts", m->moe.n_experts},
        {"model.moe_ffn_hidden_size", m->moe.ffn_hidden_size},
        {"model.context_parallel_size", m->context_parallel_size},
        {"model.expert_model_parallel_size", m->expert_model_parallel_size},
        {"model.microbatch_group_size_per_vp_stage", m->microbatch_group_size_per_vp_stage},
        {"ddp.num_distributed_optimizer_instances", small->ddp.num_distributed_optimizer_instances},
        {"train.micro_batch_size", small->train.micro_batch_size},
        {"train.global_batch_size", small->train.global_batch_size},
        {"validation.eval_global_batch_size", small->validation.eval_global_batch_size},
    };
    const char *text = "";
    for (int i = 0; i < PT_LENGTH(sizes); i++)
        if (sizes[i].value)
            text = text_of("%s %s=%" PRId64, text, sizes[i].key, sizes[i].value);
    return text;
}

Test(miniature, is_legal_and_has_every_group_of_the_layout)
{
    const struct {
        int ranks, fewer_ranks;
        const char *settings;
    } cases[] = {
        {64, 64, TP(8) SP PP(4) VPP(3) DISTOPT},
        {36, 36, TP(12) CP(3)},
        {4096, 64, FSDP2 INSTANCES(512) OUTER_OPTIM},
        {3072, 60, TP(2) PP(3) FSDP2 INSTANCES(4)},
        {1536, 64, MANY_EXPERTS EP(96) PP(2) ETP(2) FSDP2 INSTANCES(2) "model.moe_layer_freq=1"},
        {1024, 128, MANY_EXPERTS TP(4) PP(16) EP(32)},
        {16384, 512, TP(8) SP CP(16) PP(16)},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        const pt_config *large =
            tiny_config(cases[i].ranks, text_of(LARGE "%s", cases[i].settings));
        pt_config small = miniature(large);
        cr_expect_eq(small.world_size, cases[i].fewer_ranks, "%d: %d", i, small.world_size);
        tiny_config(small.world_size, text_of("%s %s", cases[i].settings, overrides_of(&small)));

        pt_mesh was = pt_mesh_of(large), is = pt_mesh_of(&small);
        cr_expect_eq(is.busy, was.busy, "%s", cases[i].settings);
        const pt_axis kept[] = {PT_TP, PT_PP, PT_ETP, PT_KV};
        for (int k = 0; k < PT_LENGTH(kept); k++)
            cr_expect_eq(is.size[kept[k]], was.size[kept[k]], "%s", cases[i].settings);
        cr_expect_eq(small.model.vocab_size % is.size[PT_TP], 50257 % is.size[PT_TP]);
        cr_expect_gt(small.train.global_batch_size / is.size[PT_DP], is.size[PT_PP]);
        pt_model model = pt_model_build(test_arena(), &small);
        cr_expect_lt(pt_model_parameters(&model), 4000000);
    }
}

Test(miniature, keeps_documents_apart_and_layers_with_and_without_a_window_that_cuts)
{
    const char *settings = LARGE RESETS "dataset.eod_id=7 model.window_attn_skip_freq=6 ";
    pt_config small = miniature(tiny_config(1, text_of("%s model.window_size=[4095,0]", settings)));
    cr_expect(small.dataset.reset_attention_mask && small.dataset.reset_position_ids);
    cr_expect(small.model.window > 1 && small.model.window < small.dataset.seq_length);
    cr_expect_str_eq(pt_layers_to_text(test_arena(), &small.model).windowed, "10");
    small = miniature(tiny_config(1, text_of("%s model.window_size=[6143,0]", settings)));
    cr_expect_eq(small.model.window, 0);
}

Test(miniature, keeps_layers_with_and_without_rope)
{
    pt_config small = miniature(tiny_config(1, LARGE "model.no_rope_freq=12"));
    cr_expect_str_eq(pt_layers_to_text(test_arena(), &small.model).unrotated, "01");
}

Test(miniature, keeps_the_options_of_blocks_at_sizes_where_they_act)
{
    pt_config small =
        miniature(tiny_config(1, LARGE OLMO_LIKE SINKS
                              "model.attn_logit_softcapping=50 model.final_logit_softcapping=30 "
                              "model.embedding_multiplier=12 model.rotary_percent=0.0625 " LONGROPE
                              "model.window_size=[9999,0] model.window_rotary_base=7"));
    const pt_model_config *m = &small.model;
    cr_expect_eq(m->layers[0].sublayers[0].norms, PT_QK_NORMS | PT_OUTPUT_NORM);
    cr_expect(m->attn_logit_softcapping == 2 && m->final_logit_softcapping == 4);
    cr_expect(m->embedding_multiplier == 2 && m->softmax_type == PT_LEARNABLE_SINKS);
    cr_expect_geq(m->window, small.dataset.seq_length);
    cr_expect_lt(m->longrope_original_max_position_embeddings, small.dataset.seq_length);
    cr_expect_eq(2 * pt_longrope_read(m->longrope_long_factor, NULL, 0), pt_rope_width(m));
}

Test(miniature, drops_at_most_half_and_keeps_lower_rates)
{
    pt_config small = miniature(tiny_config(1, "model.hidden_dropout=0.99 "
                                               "model.attention_dropout=0.9"));
    cr_expect_eq(small.model.embedding_dropout, 0.5);
    cr_expect_eq(small.model.hidden_dropout, 0.5);
    cr_expect_eq(small.model.attention_dropout, 0.5);
    small = miniature(tiny_config(1, "model.hidden_dropout=0.25"));
    cr_expect(small.model.hidden_dropout == 0.25 && small.model.attention_dropout == 0);
}

Test(miniature, passes_over_no_update_and_names_none_of_the_users_files)
{
    pt_config small = miniature(
        tiny_config(1, "train.iterations_to_skip=2 logger.tensorboard_dir=a logger.metrics_path=b "
                       "dataset.data_path=null dataset.blend_per_split=[[[c],null],null,null]"));
    cr_expect_null(small.train.iterations_to_skip);
    cr_expect(!small.logger.tensorboard_dir && !small.logger.metrics_path);
    cr_expect(small.dataset.mock && !small.dataset.data_path && !small.dataset.blend_per_split);
}

Test(miniature, keeps_each_kind_of_layer_in_its_chunk_and_its_optimizer_group)
{
    const char *groups = write_text(
        "groups.yaml", "optimizer: {param_groups: [{match: decoder.layers.40.mlp.*, lr_mult: 0.5},"
                       " {match: decoder.layers.1.mlp.*, wd_mult: 0}]}");
    pt_config small = miniature(tiny_config(
        3, text_of(LARGE MANY_EXPERTS MXFP8 PP(3) "%s model.moe_layer_freq=[0]*5+[1]*43 "
                                                  "model.num_layers_in_first_pipeline_stage=0 "
                                                  "mixed_precision.first_last_layers_bf16=true "
                                                  "mixed_precision.num_layers_at_start_in_bf16=1 "
                                                  "mixed_precision.num_layers_at_end_in_bf16=3",
                   groups)));
    /* Those were layers 0, 1, 2 and 5; and 24, 40 and 45. */
    const int64_t *chunks = small.model.chunk_layers;
    cr_assert(chunks[0] == 0 && chunks[1] == 4 && chunks[2] == 3);
    for (int layer = 0; layer < 7; layer++)
        cr_expect(
            pt_layer_has(&small.model.layers[layer], layer < 3 ? PT_DENSE_MLP : PT_EXPERT_MLP));
    cr_expect(small.quantised.n_bf16_at_start == 1 && small.quantised.n_bf16_at_end == 1);
    pt_model model = pt_model_build(test_arena(), &small);
    for (const pt_tensor *t = model.tensors; t < model.tensors + model.n_tensors; t++) {
        cr_expect_eq(t->lr_mult, strstr(t->name, "layers.5.mlp.") ? 0.5 : 1, "%s", t->name);
        cr_expect_eq(t->decay_mult, t->rows > 1 && !strstr(t->name, "layers.1.mlp."), "%s",
                     t->name);
    }
    for (int i = 0; i < small.optimizer.n_param_groups; i++)
        cr_expect(pt_model_uses_group(&small, i));
}

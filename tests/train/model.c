/* What no imported model reaches: initial weights, dropout, and the rarer options. */
#include "base/count.h"
#include "model/rope.h"
#include "train/harness.h"

enum { MOST_TENSORS = 64 };

typedef struct {
    double slopes[MOST_TENSORS], lengths[MOST_TENSORS];
} slope_check;

/* Always the first update's samples and masks. */
static pt_status first_loss(pt_trainer *trainer, double *loss, pt_error *err)
{
    pt_update_result result;
    trainer->n_queued = trainer->n_collected = 0;
    PT_TRY(pt_trainer_queue(trainer, err));
    PT_TRY(pt_trainer_collect(trainer, &result, err));
    *loss = result.loss;
    return PT_OK;
}

/* Along its own gradient, the loss rises at the rate of that gradient's length. */
static pt_status measure_slope(pt_trainer *trainer, pt_arena *arena, int t, slope_check *check,
                               pt_error *err)
{
    const pt_plan *plan = trainer->inputs->plan;
    const pt_slot *slot = &plan->stages->slots[t];
    const pt_tensor *tensor = slot->tensor;
    const pt_unit_buffers *buffers = &plan->stages->unit_buffers[slot->unit];
    float *weights =
        (float *)pt_executor_buffer(&trainer->executor, buffers->weights) + slot->offset;
    float *gradient =
        (float *)pt_executor_buffer(&trainer->executor, buffers->gradients) + slot->offset;
    int64_t count = pt_tensor_count(tensor);
    double losses[2];

    PT_TRY(first_loss(trainer, losses, err));
    float *start = memcpy(PT_NEW(arena, float, count), weights, count * sizeof(float));
    float *along = memcpy(PT_NEW(arena, float, count), gradient, count * sizeof(float));
    check->lengths[t] = distance(along, PT_NEW(arena, float, count), count);
    double step = fmin(0.02, 0.01 / check->lengths[t]); /* A steep loss also curves sooner. */
    for (int side = 0; side < 2; side++) {
        for (int64_t i = 0; i < count; i++)
            weights[i] = start[i] + (float)((side ? step : -step) / check->lengths[t]) * along[i];
        PT_TRY(first_loss(trainer, &losses[side], err));
    }
    memcpy(weights, start, count * sizeof(float));
    check->slopes[t] = (losses[1] - losses[0]) / (2 * step);
    return PT_OK;
}

static pt_status measure_slopes(pt_trainer *trainer, void *context, pt_error *err)
{
    pt_arena arena = {0};
    pt_status status = PT_OK;
    for (int t = 0; status == PT_OK && t < trainer->inputs->plan->model.n_tensors; t++)
        status = measure_slope(trainer, &arena, t, context, err);
    pt_arena_free(&arena);
    return status;
}

#define FROZEN " optimizer.lr=1e-30 optimizer.min_lr=0 "

/* Every token takes every expert, so no step can change a choice. */
#define ALL_EXPERTS " model.num_moe_experts=3 model.moe_router_topk=3 "

static void expect_slopes(const char *model, double tolerance)
{
    const pt_plan *plan = pt_plan_build(
        test_arena(),
        tiny_config(
            1, text_of(FROZEN "train.global_batch_size=4 train.micro_batch_size=2 %s", model)));
    slope_check check;
    cr_assert_leq(plan->model.n_tensors, MOST_TENSORS);
    with_trainers(plan, measure_slopes, &check);
    for (int t = 0; t < plan->model.n_tensors; t++)
        cr_expect_leq(fabs(check.slopes[t] / check.lengths[t] - 1), tolerance,
                      "%s of %s: %g, not %g", plan->model.tensors[t].name, model, check.lengths[t],
                      check.slopes[t]);
}

Test(model, every_gradient_is_the_slope_of_the_loss)
{
    static const char *const models[] = {
        GPT2_LIKE DROPOUT,
        DROPOUT "model.qk_layernorm=true model.normalization=LayerNorm model.add_qkv_bias=true "
                "model.layernorm_zero_centered_gamma=true model.rotary_percent=0.5 "
                "model.rotary_interleaved=true model.activation_func=quick_gelu",
        "model.num_layers=3 model.hybrid_layer_pattern='**-' model.position_embedding_type=none "
        "model.activation_func=squared_relu model.softmax_scale=0.2",
        DROPOUT SANDWICH CAPS MULTIPLIERS TWO_BASES,
        OLMO_LIKE LONGROPE SINKS,
        GPT2_LIKE SANDWICH "model.softmax_type=off-by-one",
        LATENT SINKS CAPS "model.glu_linear_offset=1",
        SANDWICH ALL_EXPERTS
        "model.add_router_bias=true "
        "model.moe_shared_expert_intermediate_size=6 model.moe_shared_expert_gate=true "
        "model.glu_linear_offset=1",
        /* Logits in two chunks of unequal size. */
        "model.vocab_size=33000 model.seq_length=171 model.num_layers=1 model.hidden_size=8 "
        "model.hybrid_layer_pattern='-' train.global_batch_size=3 train.micro_batch_size=3",
    };
    for (int m = 0; m < PT_LENGTH(models); m++)
        expect_slopes(models[m], 5e-3);
}

/* Some values cross a clamp within the step, so the slope is less exact. These clamps hold about
 * half of the values, and a gradient that passed them would be wrong by far more. */
Test(model, no_gradient_passes_a_clamp)
{
    expect_slopes("model.clip_qkv=0.7 model.activation_func_clamp_value=0.7", 3e-2);
    expect_slopes(
        WHOLE_QK_NORM ALL_EXPERTS "model.clip_qkv=0.7 model.activation_func_clamp_value=0.7", 3e-2);
}

Test(model, chunks_of_logits_add_up_to_the_whole)
{
    const char *model = "model.vocab_size=33000 model.seq_length=171 train.global_batch_size=3 "
                        "train.train_iters=1";
    run want = train_tiny(1, model),
        got = train_tiny(1, text_of("%s train.micro_batch_size=3", model));
    cr_expect_leq(gradient_distance(&got, &want) + curve_distance(&got, &want), 1e-5);
}

static int count_distinct_losses(int ranks, const char *settings)
{
    /* One sample, over and over, and weights that stand still. */
    const char *text = write_text("one.txt", "to be or not");
    run got = train_tiny(ranks, text_of(FROZEN "dataset.data_path=%s train.train_iters=8 "
                                               "train.global_batch_size=4 %s",
                                        text, settings));
    int distinct = 0;
    for (int i = 0; i < 8; i++) {
        int j = 0;
        while (got.updates[j].loss != got.updates[i].loss)
            j++;
        distinct += j == i;
    }
    return distinct;
}

Test(model, no_two_updates_share_a_dropout_mask)
{
    cr_expect_eq(count_distinct_losses(1, ""), 1);
    cr_expect_eq(count_distinct_losses(1, "model.attention_dropout=0.2"), 8);
    cr_expect_eq(count_distinct_losses(1, "model.embedding_dropout=0.2"), 8);
    cr_expect_eq(
        count_distinct_losses(4, HSDP "model.hidden_dropout=0.2 model.embedding_dropout=0"), 8);
}

Test(model, no_two_places_share_a_dropout_mask)
{
    const pt_config *config = tiny_config(1, "");
    pt_model model = pt_model_build(test_arena(), config);
    pt_mesh mesh = pt_mesh_of(config);
    pt_groups alone = {.mesh = &mesh};
    pt_frame a = pt_frame_of(config, &alone, &model.blocks[1], 1, true);
    pt_frame b = pt_frame_of(config, &alone, &model.blocks[3], 1, true);
    cr_expect_neq(pt_frame_mask(&a, "x", 0.5).key, pt_frame_mask(&a, "y", 0.5).key);
    cr_expect_neq(pt_frame_mask(&a, "x", 0.5).key, pt_frame_mask(&b, "x", 0.5).key);
}

static const float *initial(const run *got, const char *name, int64_t *count)
{
    int t = 0;
    while (strcmp(got->plan->model.tensors[t].name, name) != 0)
        cr_assert_lt(++t, got->plan->model.n_tensors, "no %s", name);
    *count = pt_tensor_count(&got->plan->model.tensors[t]);
    return got->initial[t];
}

static void expect_root_mean_square(const run *got, const char *name, double want)
{
    int64_t count;
    const float *values = initial(got, name, &count);
    cr_expect_float_eq(length_of(values, count) / sqrt((double)count), want, 0.03 * want, "%s",
                       name);
}

Test(model, weights_start_as_megatrons_do)
{
    const char *model = GPT2_LIKE "model.hidden_size=256 model.embedding_init_method_std=0.5 "
                                  "train.train_iters=1 ";
    run got = train_tiny(1, model),
        hybrid = train_tiny(1, text_of("%s model.is_hybrid_model=true", model));
    expect_root_mean_square(&got, "embedding.word_embeddings.weight", 0.5);
    expect_root_mean_square(&got, "decoder.layers.0.self_attention.linear_qkv.weight", 0.2);
    expect_root_mean_square(&got, "decoder.layers.0.self_attention.linear_proj.weight", 0.1);
    expect_root_mean_square(&got, "decoder.layers.1.mlp.linear_fc2.weight", 0.1);
    expect_root_mean_square(&hybrid, "decoder.layers.1.mlp.linear_fc2.weight", 0.2 / sqrt(2));
    expect_root_mean_square(&got, "decoder.layers.1.mlp.linear_fc2.bias", 0);
    expect_root_mean_square(&got, "decoder.final_layernorm.weight", 1);

    int64_t count;
    const float *first = initial(&got, "decoder.layers.0.mlp.linear_fc1.weight", &count);
    const float *second = initial(&got, "decoder.layers.1.mlp.linear_fc1.weight", &count);
    cr_expect_gt(distance(first, second, count), length_of(first, count));
}

Test(model, a_zero_centred_gain_is_the_same_function)
{
    run want = train_tiny(1, ""), got = train_tiny(1, "model.layernorm_zero_centered_gamma=true");
    cr_expect_leq(gradient_distance(&got, &want) + curve_distance(&got, &want), 1e-5);
    expect_root_mean_square(&got, "decoder.final_layernorm.weight", 0);
}

Test(model, rotary_angles_follow_base_percent_and_interpolation)
{
    const pt_config *config = tiny_config(
        1, "model.rotary_base=100 model.rotary_percent=0.5 model.seq_len_interpolation_factor=4");
    float row[4];
    cr_assert_eq(pt_rope_width(&config->model), 4);
    pt_rope_fill(config, 6, 1, row);
    const float want[] = {cosf(1.5f), cosf(0.15f), sinf(1.5f), sinf(0.15f)};
    cr_expect_lt(distance(row, want, 4), 1e-6);
}

/* The angle of the second pair, which turns by 0.1 a position before any scaling. */
static void expect_wave(const pt_config *config, int64_t row, double amplitude, double angle)
{
    float got[4];
    pt_rope_fill(config, row, 1, got);
    cr_expect_float_eq(got[1], amplitude * cos(angle), 1e-6, "row %d", (int)row);
    cr_expect_float_eq(got[3], amplitude * sin(angle), 1e-6, "row %d", (int)row);
}

#define TWO_PAIRS " model.rotary_base=100 model.rotary_percent=0.5 "
#define FACTORS                                                                                    \
    TWO_PAIRS                                                                                      \
    "model.longrope_short_factor=[1,2] model.longrope_long_factor=[1,5] "                          \
    "model.longrope_original_max_position_embeddings=8 model.max_position_embeddings=64 "

Test(model, longrope_takes_its_long_factors_only_for_what_outgrows_the_original_context)
{
    const pt_config *longer = tiny_config(1, FACTORS);
    expect_wave(longer, pt_rope_row(longer, 7, 8), sqrt(2), 0.7 / 2);
    expect_wave(longer, pt_rope_row(longer, 7, 9), sqrt(2), 0.7 / 5);
    const pt_config *within = tiny_config(1, FACTORS "model.seq_length=8");
    expect_wave(within, pt_rope_row(within, 7, 8), sqrt(2), 0.7 / 2);
}

Test(model, bridges_spelling_of_gemma_3_scales_only_the_layers_without_the_window)
{
    const pt_config *config =
        tiny_config(1, TWO_PAIRS "model.rotary_base=[25,100] model.rope_scaling_factor=8 "
                                 "model.window_size=4 model.interleaved_attn_pattern=[1,1]");
    cr_expect_eq(config->model.window, 4);
    cr_expect(config->model.layers[0].sublayers->has_window);
    cr_expect_not(config->model.layers[1].sublayers->has_window);
    expect_wave(config, 7, 1, 0.7 / 8);
    expect_wave(config, pt_rope_n_rows(config) / 2 + 7, 1, 1.4);
}

Test(model, each_setting_moves_the_curve)
{
    static const char *const settings[] = {
        "model.rotary_interleaved=true",
        "model.layernorm_epsilon=0.01",
        "model.softmax_scale=1",
        "model.add_qkv_bias=true",
        "model.activation_func=relu",
        "model.rope_scaling=true model.rope_scaling_factor=8 model.old_context_len=16",
        "optimizer.apply_wd_to_qk_layernorm=true",
        "optimizer.decoupled_weight_decay=false",
        "optimizer.adam_beta1=0.5",
        "optimizer.adam_beta2=0.5",
        "optimizer.clip_grad=0",
        "dataset.shuffle=false",
        "dataset.random_seed=5",
        "rng.seed=5 dataset.random_seed=1234",
    };
    run usual = train_tiny(1, "model.qk_layernorm=true");
    for (int i = 0; i < PT_LENGTH(settings); i++) {
        run got = train_tiny(1, text_of("model.qk_layernorm=true %s", settings[i]));
        double moved = curve_distance(&got, &usual);
        cr_expect(moved > 1e-5 && isfinite(moved), "%s: %g", settings[i], moved);
    }
}

/* Multi-token prediction: against Megatron, on every split, and within documents and examples. */
#include <jansson.h>

#include "base/count.h"
#include "check/miniature.h"
#include "config/sublayers.h"
#include "report/auxiliary_losses.h"
#include "train/harness.h"

enum { N_UPDATES = 4, MOST_TENSORS = 64 };

/* What scripts/peer/megatron_mtp.py trains. */
#define AS_MEGATRON                                                                                \
    MTP(2)                                                                                         \
    "train.global_batch_size=4 train.train_iters=4 dataset.shuffle=false "                         \
    "model.calculate_per_token_loss=false optimizer.optimizer=sgd optimizer.sgd_momentum=0 "       \
    "optimizer.lr=0.1 optimizer.min_lr=0.1 optimizer.weight_decay=0 optimizer.clip_grad=0 "

typedef struct {
    pt_update_result updates[N_UPDATES];
    double first_norms[MOST_TENSORS];
} curve;

static float *values_of(pt_trainer *trainer, int row, bool of_gradient)
{
    const pt_stage *stage = trainer->inputs->plan->stages;
    const pt_unit_buffers *buffers = &stage->unit_buffers[stage->slots[row].unit];
    float *unit =
        pt_executor_buffer(&trainer->executor, of_gradient ? buffers->gradients : buffers->weights);
    return unit + stage->slots[row].offset;
}

/* The script computes the same weights from the same name. */
static void draw_weights(float *weights, const pt_tensor *tensor)
{
    uint32_t state = 0;
    for (const char *at = tensor->name; *at; at++)
        state = state * 31 + (uint32_t)*at;
    for (int64_t i = 0; i < pt_tensor_count(tensor); i++) {
        state = state * 1664525 + 1013904223;
        weights[i] = (float)((tensor->rows == 1) + 0.6 * (state * 0x1p-32 - 0.5));
    }
}

static pt_status train_from_drawn_weights(pt_trainer *trainer, void *context, pt_error *err)
{
    curve *got = context;
    const pt_model *model = &trainer->inputs->plan->model;
    for (int t = 0; t < model->n_tensors; t++)
        draw_weights(values_of(trainer, t, false), &model->tensors[t]);
    for (int update = 0; update < N_UPDATES; update++) {
        PT_TRY(pt_trainer_queue(trainer, err));
        PT_TRY(pt_trainer_collect(trainer, &got->updates[update], err));
        for (int t = 0; t < model->n_tensors && update == 0; t++)
            got->first_norms[t] =
                length_of(values_of(trainer, t, true), pt_tensor_count(&model->tensors[t]));
    }
    return PT_OK;
}

static void expect_near(double got, const json_t *want, const char *what)
{
    cr_expect_leq(fabs(got / json_number_value(want) - 1), 1e-5, "%s is %g, not %g", what, got,
                  json_number_value(want));
}

static void expect_as_megatron(const char *name, const char *settings)
{
    json_t *oracle = json_load_file(ORACLES "/mtp.json", 0, NULL);
    const json_t *want = json_object_get(oracle, name);
    const json_t *norms = json_object_get(want, "first_grad_norms");
    const pt_config *config = tiny_config(1, text_of(AS_MEGATRON "%s", settings));
    const pt_plan *plan = pt_plan_build(test_arena(), config);
    cr_assert_eq((size_t)plan->model.n_tensors, json_object_size(norms));
    curve got;
    with_trainers(plan, train_from_drawn_weights, &got);
    for (const pt_tensor *t = plan->model.tensors; t < plan->model.tensors + plan->model.n_tensors;
         t++)
        expect_near(got.first_norms[t - plan->model.tensors], json_object_get(norms, t->name),
                    t->name);
    for (int i = 0; i < N_UPDATES; i++) {
        const pt_step_state *state = &got.updates[i].state;
        expect_near(got.updates[i].loss, json_array_get(json_object_get(want, "loss"), i), "loss");
        expect_near(state->grad_norm, json_array_get(json_object_get(want, "grad_norm"), i),
                    "norm");
        /* Megatron logs a mean of the microbatches' means, which differs if targets are masked. */
        const json_t *depths = json_array_get(json_object_get(want, "mtp_loss"), i);
        pt_auxiliary_losses losses = pt_auxiliary_losses_of(&config->model, &state->totals);
        cr_assert_eq(losses.count, 2);
        for (int depth = 0; depth < losses.count && !config->dataset.eod_mask_loss; depth++)
            expect_near(losses.values[depth], json_array_get(depths, depth), losses.names[depth]);
    }
    json_decref(oracle);
}

Test(prediction, trains_as_megatron_does)
{
    expect_as_megatron("untied", "");
    expect_as_megatron("untied", "model.calculate_per_token_loss=true train.micro_batch_size=2");
    expect_as_megatron("tied_and_masked", "model.share_embeddings_and_output_weights=true "
                                          "dataset.eod_mask_loss=true dataset.eod_id=32");
}

static void expect_like_one_rank(const char *model, const layout *all, int count)
{
    run want = train_tiny(1, model);
    for (int i = 0; i < count; i++) {
        run got = train_tiny(all[i].ranks, text_of("%s %s", model, all[i].settings));
        expect_same_training(&got, &want, all[i].settings);
    }
}

#define SHORT SPLITTABLE "train.train_iters=2 "

Test(prediction, every_split_of_documents_matches_one_rank)
{
    expect_like_one_rank(SHORT MTP(2) DROPOUT RESETS "dataset.eod_id=32", splits, n_splits);
}

static run train_examples(int ranks, const char *settings)
{
    return train(load_config(TINY_FILE, ranks,
                             text_of(SHORT MTP(2) DROPOUT "dataset.mock_examples=13 "
                                                          "train.global_batch_size=6 %s",
                                     settings)));
}

/* On six ranks each example is alone, so a label or a token from another would show. */
Test(prediction, reads_nothing_of_the_next_example_however_they_are_packed_and_split)
{
    static const char *const models[] = {"", DEEPSEEK_LIKE ROUTER_LOSSES};
    static const layout packed[] = {{1, "train.micro_batch_size=6"},
                                    {4, CP(2) TP(2) SP},
                                    {4, PP(2) FSDP2 RECOMPUTE(uniform, 1)}};
    for (int m = 0; m < PT_LENGTH(models); m++) {
        run apart = train_examples(6, models[m]);
        for (int i = 0; i < PT_LENGTH(packed); i++) {
            run got =
                train_examples(packed[i].ranks, text_of("%s %s", models[m], packed[i].settings));
            expect_same_training(&got, &apart, packed[i].settings);
        }
    }
}

Test(prediction, has_no_target_beyond_a_document)
{
    const char *text = write_text("words.txt", "ab cdef g hi ");
    const char *settings =
        text_of(MTP(2) "dataset.data_path=%s dataset.eod_id=32 model.seq_length=12 "
                       "train.global_batch_size=1 train.train_iters=1",
                text);
    pt_totals whole = train_tiny(1, settings).updates->state.totals;
    cr_expect(whole.depths[0].n_targets == 11 && whole.depths[1].n_targets == 10);
    /* The documents have 3, 5, 2 and 2 positions. */
    pt_totals apart = train_tiny(1, text_of("%s " RESETS, settings)).updates->state.totals;
    cr_expect(apart.depths[0].n_targets == 8 && apart.depths[1].n_targets == 4);
}

Test(prediction, detached_trains_its_own_layers_and_leaves_the_models_gradient_alone)
{
    const char *once = "train.train_iters=1 train.global_batch_size=2";
    run plain = train_tiny(1, once), joined = train_tiny(1, text_of("%s" MTP(2), once));
    run detached = train_tiny(1, text_of("%s" MTP(2) "model.mtp_detach_heads=true", once));
    const pt_model *model = &detached.plan->model;
    for (int t = 0; t < model->n_tensors; t++) {
        const run *want = t < plain.plan->model.n_tensors ? &plain : &joined;
        int64_t count = pt_tensor_count(&model->tensors[t]);
        cr_expect_leq(distance(detached.gradients[t], want->gradients[t], count),
                      1e-6 * length_of(want->gradients[t], count), "%s", model->tensors[t].name);
    }
}

Test(prediction, a_repeated_layer_has_the_tensors_of_one_depth)
{
    pt_model one = pt_model_build(test_arena(), tiny_config(1, MTP(1)));
    pt_model three =
        pt_model_build(test_arena(), tiny_config(1, MTP(3) "model.mtp_use_repeated_layer=true"));
    cr_expect_eq(three.n_tensors, one.n_tensors);
    cr_expect_eq(three.n_blocks, one.n_blocks + 2 * 4);
}

Test(prediction, a_miniature_keeps_the_kind_of_the_last_layer)
{
    pt_config small = pt_miniature_of(
        test_arena(),
        tiny_config(1, MTP(1) EXPERTS "model.num_layers=5 model.moe_layer_freq=[1,0,0,0,1]"));
    cr_expect(pt_layer_has(&small.model.layers[small.model.num_layers - 1], PT_EXPERT_MLP));
}

Test(prediction, the_loss_scale_reaches_every_depth_of_every_microbatch)
{
    run want = train_tiny(1, MTP(2) "train.global_batch_size=3 train.train_iters=1");
    run got = train_tiny(1, MTP(2) FP16 "train.global_batch_size=3 train.train_iters=1");
    cr_expect_lt(gradient_distance(&got, &want), 0.02);
}

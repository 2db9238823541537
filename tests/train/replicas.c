/* The check of replicas passes after honest updates, and finds one flipped bit. */
#include "train/replicas.h"

#include "base/count.h"
#include "train/harness.h"

enum { MOST_RANKS = 8 };

typedef struct {
    int ranks;
    const char *settings, *tensor;
    int victim;
    const char *pair;
} flip;

typedef struct {
    int row, victim;
    pt_error found[MOST_RANKS];
} trial;

/* A communicator that flips a bit after each collective, as a bad link would. */
typedef struct {
    pt_comm comm;
    pt_comm *sound;
    char *byte;
} bad_link;

static void post_badly(pt_group *group, pt_stream *stream, const pt_collective *collective)
{
    bad_link *link = (bad_link *)group->comm;
    link->sound->api->post(group, stream, collective);
    char *first = collective->receive;
    int64_t bytes = collective->count * group->size * pt_dtype_bytes(collective->dtype);
    if (link->byte >= first && link->byte < first + bytes)
        *link->byte ^= 1;
}

/* Returns the last byte of the rank's part of a tensor, or NULL if it holds none. */
static char *last_byte(const pt_executor *executor, int row, bool *is_gathered)
{
    const pt_slot *slot = &executor->stage->slots[row];
    const pt_unit *unit = &executor->stage->units[slot->unit];
    const pt_mesh *mesh = &executor->plan->mesh;
    int weights = executor->stage->unit_buffers[slot->unit].weights;
    pt_range shard = pt_executor_shard(executor, slot->unit, unit->placement.weights);
    pt_range held = pt_shard_overlap(mesh, executor->rank, shard, slot);
    int64_t last = held.first + held.count - 1 - shard.first;
    *is_gathered = unit->placement.optimizer != unit->placement.weights;
    return held.count ? pt_offset(pt_executor_buffer(executor, weights),
                                  pt_buffer_bytes(&executor->stage->buffers[weights], last))
                      : NULL;
}

static pt_status train_and_check(pt_trainer *trainer, const pt_replicas *replicas, pt_error *err)
{
    for (int i = 0; i < 2; i++) {
        PT_TRY(pt_trainer_queue(trainer, err));
        PT_TRY(pt_trainer_collect(trainer, &(pt_update_result){0}, err));
        PT_TRY(pt_replicas_check(replicas, err));
    }
    return PT_OK;
}

/* A rank that finds the flip leaves, so the rest must be told. The job is not to fail for that. */
static void check_flipped(pt_executor *executor, const pt_replicas *replicas, trial *t)
{
    static const pt_comm_api bad_api = {.post = post_badly};
    pt_comm *comm = executor->groups.world->comm;
    bad_link link = {.comm.api = &bad_api, .sound = comm};
    bool is_gathered = false;
    if (executor->rank == t->victim)
        link.byte = last_byte(executor, t->row, &is_gathered);
    if (link.byte && !is_gathered)
        *link.byte ^= 1;
    pt_group *gathering = is_gathered ? executor->groups.along[PT_OUTER] : NULL;
    if (is_gathered && !gathering)
        gathering = executor->groups.along[PT_INNER];
    if (gathering)
        gathering->comm = &link.comm;
    if (pt_replicas_check(replicas, &t->found[executor->rank]) != PT_OK)
        comm->api->abort(comm);
    if (gathering)
        gathering->comm = comm;
}

static pt_status try_rank(pt_trainer *trainer, void *context, pt_error *err)
{
    pt_arena arena = {0};
    pt_replicas replicas = pt_replicas_of(&arena, &trainer->executor);
    pt_status status = train_and_check(trainer, &replicas, err);
    if (status == PT_OK && context) {
        /* Nobody flips before all are through the honest checks. */
        pt_groups_sum_over_world(&trainer->executor.groups, trainer->executor.device->main,
                                 pt_matrix_of(&(double){0}, PT_F64, 1, 1), "nothing");
        check_flipped(&trainer->executor, &replicas, context);
    }
    pt_arena_free(&arena);
    return status;
}

static void expect_found(flip f)
{
    const pt_plan *plan = pt_plan_build(test_arena(), tiny_config(f.ranks, f.settings));
    trial t = {.victim = f.victim};
    while (strcmp(plan->model.tensors[t.row].name, f.tensor) != 0)
        cr_assert_lt(++t.row, plan->model.n_tensors, "no %s", f.tensor);
    with_trainers(plan, try_rank, &t);
    const char *all = "";
    for (int rank = 0; rank < f.ranks; rank++)
        all = text_of("%s%s\n", all, t.found[rank].message);
    cr_expect(strstr(all, text_of("ranks %s should hold the same %s,", f.pair, f.tensor)), "%s: %s",
              f.settings, all);
}

#define LAYER "decoder.layers.1."
#define FC2 LAYER "mlp.linear_fc2.weight"
#define QKV LAYER "self_attention.linear_qkv.weight"
#define EMBEDDING "embedding.word_embeddings.weight"
#define PACKED " mixed_precision.fp8_param_gather=true "

Test(replicas, a_flipped_bit_is_found_on_every_kind_of_replica)
{
    const flip flips[] = {
        {3, "", FC2, 2, "0 and 2"},
        {2, BF16 DISTOPT BUCKETS, FC2, 1, "0 and 1"},
        {2, FSDP1(optim_grads), EMBEDDING, 0, "0 and 1"},
        {4, HSDP, FC2, 3, "1 and 3"},
        {4, HFSDP, FC2, 3, "1 and 3"},
        {4, EXPERTS EP(2), LAYER "mlp.experts.linear_fc2.weight", 3, "1 and 3"},
        {2, MXFP8 PACKED DISTOPT, FC2, 1, "0 and 1"},
    };
    for (int i = 0; i < PT_LENGTH(flips); i++)
        expect_found(flips[i]);
}

Test(replicas, a_flipped_bit_is_found_in_a_copy_on_a_tensor_rank_or_a_tied_stage)
{
    const flip flips[] = {
        {2, SPLITTABLE TP(2), LAYER "input_layernorm.weight", 1, "0 and 1"},
        {2, SPLITTABLE TP(2) "model.num_query_groups=1", QKV, 1, "0 and 1"},
        {3, GPT2_LIKE PP(3) "model.num_layers=3", EMBEDDING, 2, "0 and 2"},
    };
    for (int i = 0; i < PT_LENGTH(flips); i++)
        expect_found(flips[i]);
}

static void expect_honest(int ranks, const char *settings)
{
    with_trainers(pt_plan_build(test_arena(), tiny_config(ranks, settings)), try_rank, NULL);
}

Test(replicas, honest_training_passes_on_every_layout)
{
    for (int i = 0; i < n_layouts; i++)
        expect_honest(layouts[i].ranks, layouts[i].settings);
    for (int i = 0; i < n_splits; i++)
        expect_honest(splits[i].ranks, text_of(SPLITTABLE "%s", splits[i].settings));
    for (int i = 0; i < n_expert_splits; i++)
        expect_honest(expert_splits[i].ranks,
                      text_of(SPLITTABLE EXPERTS "%s", expert_splits[i].settings));
    expect_honest(4, SPLITTABLE TP(2) TENSORWISE PACKED DISTOPT "model.num_query_groups=1");
}

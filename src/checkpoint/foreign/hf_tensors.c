#include "checkpoint/foreign/hf_tensors.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>

#include "base/count.h"
#include "config/sublayers.h"
#include "model/rope.h"

typedef struct {
    pt_arena *arena;
    const pt_hf_form *form;
    pt_dtype dtype;
    bool wants_fp32; /* The tensors are walked twice, and each walk keeps those of one width. */
    pt_hf_tensors list;
} listing;

static void add(listing *l, pt_hf_source source, pt_dtype dtype)
{
    if ((dtype == PT_F32) != l->wants_fp32)
        return;
    const pt_hf_part *part = &source.part;
    const pt_family *family = l->form->family;
    const char *name =
        pt_hf_names_after_decoder(l->arena, family, l->form->config->model.num_layers, part->name);
    int64_t *shape =
        memcpy(PT_NEW(l->arena, int64_t, PT_LENGTH(part->shape)), part->shape, sizeof part->shape);
    int64_t n_sources = l->list.count;
    *PT_PUSH(l->arena, l->list.sources, n_sources) = source;
    *PT_PUSH(l->arena, l->list.stored, l->list.count) =
        (pt_stored_tensor){.name = pt_hf_names_stored(l->arena, family, name),
                           .dtype = dtype,
                           .n_dims = part->n_dims,
                           .shape = shape,
                           .bytes = part->count * pt_dtype_bytes(dtype)};
}

/* Returns how many of the part's leading rows belong to queries or keys. */
static int64_t count_rotated_rows(const pt_hf_source *source, const pt_tensor *tensor)
{
    if (strstr(tensor->name, ".q_layernorm.") || strstr(tensor->name, ".k_layernorm."))
        return source->part.rows;
    if (!strstr(tensor->name, ".linear_qkv."))
        return 0;
    int64_t left = tensor->segments[0] + tensor->segments[1] - source->first;
    return pt_max(pt_min(left / source->part.cols, source->part.rows), 0);
}

void pt_hf_tensors_fold(const pt_hf_form *form, pt_hf_source *source, const pt_tensor *tensor)
{
    const pt_model_config *run = &form->run->model, *exported = &form->config->model;
    const char *name = tensor->name;
    /* The gain of a recurrent layer's own norm is never zero-centred. */
    if (strstr(name, "norm.weight") && !strstr(name, ".out_norm.") && !strstr(name, ".mixer.norm."))
        source->addend =
            (float)(run->layernorm_zero_centered_gamma - exported->layernorm_zero_centered_gamma);

    if (run->rotary_interleaved && !exported->rotary_interleaved &&
        exported->position_embedding_type == PT_ROPE) {
        source->n_paired_rows = count_rotated_rows(source, tensor);
        source->head_rows = run->kv_channels;
        source->rotated_rows = pt_rope_width(run);
    }

    /* The norm of c·x with c²·ε is that of x with ε. */
    if (strstr(name, "_down_proj.") && run->latent.norm_epsilon != exported->latent.norm_epsilon) {
        source->n_scaled_rows = strstr(name, "_kv_") ? run->latent.kv_lora_rank : source->part.rows;
        source->factor = sqrt(exported->latent.norm_epsilon / run->latent.norm_epsilon);
    }

    /* Scores are linear in the queries, which latent attention does not normalise. */
    bool makes_queries = strstr(name, ".linear_q_proj.") || strstr(name, ".linear_q_up_proj.");
    double ratio = run->softmax_scale / exported->softmax_scale;
    if (makes_queries && fabs(ratio - 1) > 1e-6) {
        source->n_scaled_rows = source->part.rows;
        source->factor = ratio;
    }
}

/* Unless `name` is NULL, it replaces that of the tensor's one part. */
static void add_tensor(listing *l, const pt_tensor *tensor, int trained_row, const char *name)
{
    const pt_family *family = l->form->family;
    pt_hf_source whole = {
        .tensor = trained_row == PT_NO_TENSOR ? NULL : &l->form->trained.tensors[trained_row]};
    for (int64_t run = 0; run < pt_hf_names_runs(family, tensor); run++) {
        pt_hf_part parts[PT_MAX_SEGMENTS];
        int n_parts = pt_hf_names_parts(parts, l->arena, family, tensor, run);
        for (int i = 0; i < n_parts; whole.first += parts[i++].count) {
            pt_hf_source source = whole;
            source.part = parts[i];
            source.part.name = name ? name : parts[i].name;
            pt_hf_tensors_fold(l->form, &source, tensor);
            add(l, source, tensor->role == PT_BALANCING ? PT_F32 : l->dtype);
        }
    }
    assert(whole.first == pt_tensor_count(tensor));
}

/* Returns, for each exported tensor, the trained one in the same place of the same block. */
static const int *trained_rows(pt_arena *arena, const pt_hf_form *form)
{
    int *rows = PT_NEW(arena, int, form->exported.n_tensors);
    for (int block = 0; block < form->exported.n_blocks; block++) {
        for (int i = 0; i < PT_BLOCK_MAX_PARAMS; i++) {
            pt_param_rows exported = form->exported.blocks[block].params[i];
            pt_param_rows trained = form->trained.blocks[block].params[i];
            assert(exported.weight != PT_NO_TENSOR || trained.weight == PT_NO_TENSOR);
            assert(exported.bias != PT_NO_TENSOR || trained.bias == PT_NO_TENSOR);
            if (exported.weight != PT_NO_TENSOR)
                rows[exported.weight] = trained.weight;
            if (exported.bias != PT_NO_TENSOR)
                rows[exported.bias] = trained.bias;
        }
    }
    return rows;
}

/* Without shared experts, some classes still ask for their matrices, of no width. */
static void add_empty_shared_experts(listing *l)
{
    static const char *const names[] = {"gate_proj", "up_proj", "down_proj"};
    const pt_model_config *model = &l->form->config->model;
    if (!l->form->family->stores_empty_shared_experts || model->moe.shared_hidden_size)
        return;
    for (int layer = 0; layer < model->num_layers + model->mtp_num_layers; layer++) {
        const pt_layer *like = &model->layers[pt_min(layer, model->num_layers - 1)];
        for (int i = 0; i < PT_LENGTH(names) && pt_layer_has(like, PT_EXPERT_MLP); i++) {
            pt_hf_part part = {.name = pt_arena_printf(l->arena,
                                                       "layers.%d.mlp.shared_experts.%s.weight",
                                                       layer, names[i]),
                               .n_dims = 2};
            part.shape[i < 2] = model->hidden_size;
            add(l, (pt_hf_source){.part = part}, l->dtype);
        }
    }
}

static int find_tensor(const pt_model *model, const char *name)
{
    int row = 0;
    while (strcmp(model->tensors[row].name, name) != 0)
        row++;
    return row;
}

/* A class that never ties its head would draw a random one if the file had no copy. */
static void add_tied_head(listing *l, const int *trained_rows)
{
    const pt_hf_form *form = l->form;
    if (!form->family->stores_tied_head || !form->config->model.share_embeddings_and_output_weights)
        return;
    int embedding = find_tensor(&form->exported, "embedding.word_embeddings.weight");
    add_tensor(l, &form->exported.tensors[embedding], trained_rows[embedding], PT_HF_HEAD);
}

/* Runtimes read the embedding and head of a layer after the decoder's from copies within it. */
static void add_predictors(listing *l, const int *trained_rows)
{
    const pt_hf_form *form = l->form;
    const pt_hf_predictors *predictors = &form->predictors;
    int embedding = find_tensor(&form->exported, "embedding.word_embeddings.weight");
    int head = form->config->model.share_embeddings_and_output_weights
                   ? embedding
                   : find_tensor(&form->exported, "output_layer.weight");
    bool has_copies = form->family->names->predictors == PT_AFTER_DECODER;
    for (int64_t depth = 0; has_copies && depth < predictors->n_trained; depth++) {
        const char *layer = pt_arena_printf(l->arena, "%s.%" PRId64, form->family->names->layers,
                                            form->config->model.num_layers + depth);
        add_tensor(l, &form->exported.tensors[embedding], trained_rows[embedding],
                   pt_arena_printf(l->arena, "%s." PT_HF_PREDICTOR_EMBEDDING, layer));
        add_tensor(l, &form->exported.tensors[head], trained_rows[head],
                   pt_arena_printf(l->arena, "%s." PT_HF_PREDICTOR_HEAD, layer));
    }
    for (int64_t i = 0; i < predictors->n_passed; i++) {
        const pt_hf_passed *passed = &predictors->passed[i];
        add(l, (pt_hf_source){.passed = passed->stored, .part = passed->part},
            passed->stored.scales ? l->dtype : passed->stored.values->dtype);
    }
}

pt_hf_tensors pt_hf_tensors_list(pt_arena *arena, const pt_hf_form *form, pt_dtype dtype)
{
    listing l = {.arena = arena, .form = form, .dtype = dtype};
    const int *rows = trained_rows(arena, form);
    for (int walk = 0; walk < 2; walk++) {
        l.wants_fp32 = walk == 0;
        for (int i = 0; i < form->exported.n_tensors; i++)
            add_tensor(&l, &form->exported.tensors[i], rows[i], NULL);
        add_empty_shared_experts(&l);
        add_tied_head(&l, rows);
        add_predictors(&l, rows);
    }
    return l.list;
}

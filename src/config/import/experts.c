/* Imports experts and their router. */
#include <math.h>
#include <string.h>

#include "base/count.h"
#include "config/import/importer.h"
#include "config/layers.h"

#define WIDTH_KEY "model.moe_ffn_hidden_size"
#define SHARED_KEY "model.moe_shared_expert_intermediate_size"
#define GROUPS_KEY "model.moe_router_num_groups"
#define TOP_GROUPS_KEY "model.moe_router_group_topk"
#define SCALE_KEY "model.moe_router_topk_scaling_factor"

/* The defaults hold the usual name, so a file that has the alias chose it. */
static const char *either(const pt_importer *im, const char *usual, const char *alias)
{
    return pt_import_member(im->root, alias) ? alias : usual;
}

/* Refuses the field, and gives `least`, unless it is a whole number from that on. */
static double whole(pt_importer *im, const char *name, const json_t *field, double least)
{
    double number = json_number_value(field);
    if (json_is_number(field) && number >= least && number == floor(number))
        return number;
    pt_import_refuse_field(im, name, field);
    return least;
}

static double whole_field(pt_importer *im, const char *name, double least)
{
    return whole(im, name, pt_import_member(im->root, name), least);
}

/* Experts in every layer from `first` on whose number, counted from 1, `period` divides. */
static char *list_layers(pt_importer *im, double first, double period)
{
    pt_settings *s = im->settings;
    int n_layers = (int)fmin(GET("model.num_layers"), PT_MAX_LAYERS);
    char *list = PT_NEW(s->arena, char, n_layers + 1);
    for (int i = 0; i < n_layers; i++)
        list[i] = i >= first && fmod(i + 1, period) == 0 ? '1' : '0';
    s->imported_experts = list;
    return list;
}

/* For a model whose tokens choose from all experts, as they do from all of any number of groups. */
static void excuse_open_groups(pt_importer *im)
{
    const pt_value *all = pt_settings_at(im->settings, GROUPS_KEY);
    const pt_value *top = pt_settings_at(im->settings, TOP_GROUPS_KEY);
    if (top->number == 0 || top->number == all->number)
        pt_import_excuse(im, GROUPS_KEY " " TOP_GROUPS_KEY);
}

static void import_softmax_router(pt_importer *im, const char *name, bool normalised)
{
    excuse_open_groups(im);
    pt_import_fix(im, "model.moe_router_score_function", "model_type", "softmax");
    pt_import_flag(im, "model.moe_router_pre_softmax", name, !normalised);
    pt_import_flag(im, "model.moe_router_enable_expert_bias", "model_type", false);
    pt_import_fix(im, SCALE_KEY, "model_type", "1");
    pt_import_fix(im, TOP_GROUPS_KEY, "model_type", "0");
    pt_import_fix(im, SHARED_KEY, "model_type", "0");
    pt_import_suggest_field(im, "model.moe_aux_loss_coeff", "router_aux_loss_coef");
}

static void import_mixtral(pt_importer *im)
{
    pt_import_field(im, EXPERTS_KEY, im->root, either(im, "num_local_experts", "num_experts"));
    pt_import_field(im, WIDTH_KEY, im->root, "intermediate_size");
    import_softmax_router(im, "model_type", true);
    if (pt_import_says(im, "router_jitter_noise"))
        pt_import_refuse_field(im, "router_jitter_noise",
                               pt_import_member(im->root, "router_jitter_noise"));
    list_layers(im, 0, 1);
}

static void import_qwen3(pt_importer *im)
{
    pt_import_field(im, EXPERTS_KEY, im->root, either(im, "num_experts", "num_local_experts"));
    pt_import_field(im, WIDTH_KEY, im->root, "moe_intermediate_size");
    import_softmax_router(im, "norm_topk_prob", pt_import_says(im, "norm_topk_prob"));

    char *list = list_layers(im, 0, whole_field(im, "decoder_sparse_step", 1));
    double n_layers = (double)strlen(list);
    const json_t *dense = pt_import_member(im->root, "mlp_only_layers");
    if (dense && !json_is_array(dense))
        pt_import_refuse_field(im, "mlp_only_layers", dense);
    for (size_t i = 0; i < json_array_size(dense); i++) {
        double layer = whole(im, "one of mlp_only_layers", json_array_get(dense, i), 0);
        if (layer < n_layers)
            list[(int)layer] = '0';
    }
}

static void import_groups(pt_importer *im)
{
    pt_settings *s = im->settings;
    const json_t *top = pt_import_member(im->root, "topk_group");
    if (!top || json_equal(top, pt_import_member(im->root, "n_group")))
        excuse_open_groups(im);
    s->read_doubt = false;
    pt_import_field_or(im, GROUPS_KEY, "n_group", 0);
    pt_import_field_or(im, TOP_GROUPS_KEY, "topk_group", 0);
    double top_k = GET("model.moe_router_topk"), top_groups = GET(TOP_GROUPS_KEY);
    bool limits = top_groups > 0 && top_groups < GET(GROUPS_KEY);
    if (limits && floor(top_k / top_groups) != 2 && !s->read_doubt)
        pt_import_refuse(
            im,
            FORMAT("transformers scores a group by its best 2 experts, and Megatron by its best "
                   "num_experts_per_tok / topk_group = %.0f / %.0f, so they would route "
                   "differently",
                   top_k, top_groups),
            "Start from a model where that quotient rounds down to 2, or where topk_group equals "
            "n_group.");
}

/* DeepSeek's own code reads these fields, and transformers assumes them. */
static void refuse_variants(pt_importer *im)
{
    static const char *const assumed[][2] = {
        {"scoring_func", "sigmoid"}, {"topk_method", "noaux_tc"}, {"moe_layer_freq", "1"}};
    for (int i = 0; i < PT_LENGTH(assumed); i++) {
        const json_t *field = pt_import_member(im->root, assumed[i][0]);
        if (field && strcmp(pt_import_text(im->settings, field), assumed[i][1]) != 0)
            pt_import_refuse_field(im, assumed[i][0], field);
    }
}

static void import_deepseek(pt_importer *im)
{
    pt_settings *s = im->settings;
    refuse_variants(im);
    pt_import_field(im, EXPERTS_KEY, im->root, either(im, "n_routed_experts", "num_local_experts"));
    pt_import_field(im, WIDTH_KEY, im->root, "moe_intermediate_size");
    pt_import_number(im, SHARED_KEY, "n_shared_experts × moe_intermediate_size",
                     whole_field(im, "n_shared_experts", 0) * GET(WIDTH_KEY));
    pt_import_fix(im, "model.moe_router_score_function", "model_type", "sigmoid");
    pt_import_flag(im, "imported.normalised", "norm_topk_prob",
                   pt_import_says(im, "norm_topk_prob"));
    pt_import_flag(im, "model.moe_router_enable_expert_bias", "model_type", true);
    pt_import_field(im, SCALE_KEY, im->root, "routed_scaling_factor");
    import_groups(im);
    pt_import_suggest_field(im, "model.moe_aux_loss_coeff", "aux_loss_alpha");
    json_t *loss = json_string("seq_aux_loss");
    pt_import_suggest(im, "model.moe_router_load_balancing_type", "model_type", loss);
    json_decref(loss);
    pt_import_suggest_field(im, "model.n_unused_layers",
                            either(im, "num_mtp_layers", "num_nextn_predict_layers"));
    list_layers(im, whole_field(im, "first_k_dense_replace", 0), 1);
}

void pt_import_experts(pt_importer *im)
{
    if (im->family < PT_MIXTRAL) {
        pt_import_fix(im, EXPERTS_KEY, "model_type", "0");
        return;
    }
    pt_import_field(im, "model.moe_router_topk", im->root, "num_experts_per_tok");
    if (im->family == PT_MIXTRAL)
        import_mixtral(im);
    else if (im->family == PT_QWEN3_MOE)
        import_qwen3(im);
    else
        import_deepseek(im);
}

#include "checkpoint/foreign/hf_predictors.h"

#include <stdio.h>

#include "base/count.h"
#include "base/file.h"
#include "base/text.h"
#include "checkpoint/foreign/hf_match.h"
#include "families/registry.h"

/* Describes a tensor by its stored shape alone. One of too many dimensions then fails to match. */
static pt_hf_part part_of(const pt_hf_entry *entry)
{
    pt_hf_part part = {.name = entry->bare_name, .n_groups = 1};
    part.n_dims = (int)pt_min(entry->stored->n_dims, PT_LENGTH(part.shape));
    memcpy(part.shape, entry->stored->shape, (size_t)part.n_dims * sizeof *part.shape);
    part.n_matrices = part.n_dims == 3 ? part.shape[0] : 1;
    part.rows = part.n_dims ? part.shape[part.n_dims == 3] : 1;
    part.cols = part.n_dims >= 2 ? part.shape[part.n_dims - 1] : 1;
    part.count = part.n_matrices * part.rows * part.cols;
    return part;
}

static pt_status add_untrained(pt_hf_predictors *out, pt_arena *arena, const pt_model_config *model,
                               const char *base, pt_error *err)
{
    const pt_family *family = pt_family_find(model->family);
    pt_hf_match m;
    PT_TRY(pt_hf_match_open(&m, arena, family, base, err));
    for (const pt_hf_entry *entry = m.entries; entry < m.entries + m.n_entries; entry++) {
        int64_t depth = pt_hf_names_layer(family, entry->bare_name) - model->num_layers;
        if (depth < out->n_trained || depth >= model->n_unused_layers ||
            pt_file_has_suffix(entry->bare_name, PT_HF_FP8_SCALES))
            continue;
        pt_hf_part part = part_of(entry);
        *PT_PUSH(arena, out->passed, out->n_passed) =
            (pt_hf_passed){.part = part, .stored = pt_hf_match_take(&m, &part)};
        out->n_layers = pt_max(out->n_layers, depth + 1);
    }
    return pt_hf_match_report(&m, err);
}

pt_hf_predictors pt_hf_predictors_find(pt_arena *arena, const pt_model_config *model,
                                       const char *base)
{
    int64_t n_trained =
        model->mtp_use_repeated_layer ? pt_min(model->mtp_num_layers, 1) : model->mtp_num_layers;
    pt_hf_predictors trained = {.n_trained = n_trained, .n_layers = n_trained}, all = trained;
    pt_error err;
    if (!base || !model->family || model->n_unused_layers <= n_trained ||
        add_untrained(&all, arena, model, base, &err) == PT_OK)
        return all;
    fprintf(stderr,
            "ptrain: warning: the export lacks the imported model's untrained layers of "
            "multi-token prediction. To include them, name the model's folder with --base. Reading "
            "them failed: %s\n",
            pt_text_visible(arena, err.message));
    return trained;
}

/* Rules on the pipeline that no other sizes of the mesh would satisfy. */
#include "config/rules/terms.h"

#define DTYPE_KEY "model.pipeline_dtype"
#define BACKEND_KEY "model.pipeline_model_parallel_comm_backend"

/* clang-format off */
WHEN(two_splits, pt_pipeline_count_ways(s) > 1)
WHEN(layout_miscounts, IS_SET(LAYOUT_KEY) && GET("written_layers") != GET("model.num_layers"))
WHEN(dtype_differs, PP > 1 && IS_SET(DTYPE_KEY) && GET(DTYPE_KEY) != GET("precision.weights"))
WHEN(backend_ucc, GET(BACKEND_KEY) == PT_UCC_BACKEND)

const pt_rule pt_pipeline_rules[] = {
    {.id = "layers-split", .kind = PT_REFUSE, .broken = two_splits,
     .keys = LAYOUT_KEY " " FIRST_KEY " " LAST_KEY " " EMBEDDING_KEY " " LOSS_KEY " " PATTERN_KEY,
     .message = "the layers are split in more than one way: {*}",
     .fix = "Keep only one of the layout, the end stages' layers, the account_for keys, and | in "
            "the pattern."},
    {.id = "layout", .kind = PT_REFUSE, .broken = layout_miscounts,
     .keys = LAYOUT_KEY " model.num_layers",
     .message = "the layout {" LAYOUT_KEY "} has {written_layers} layers, but the model has "
                "{model.num_layers}",
     .fix = "Give it a t, or a decoder, for each of the {model.num_layers} layers."},
    {.id = "pipeline-dtype", .kind = PT_REFUSE, .broken = dtype_differs,
     .keys = DTYPE_KEY " mixed_precision.pipeline_dtype",
     .message = "stages exchange activations in the weights' type, {precision.weights}, not in "
                "{" DTYPE_KEY "}",
     .fix = "Remove pipeline_dtype, or set it to {precision.weights}."},
    {.id = "pipeline-backend", .kind = PT_WARN, .broken = backend_ucc,
     .keys = BACKEND_KEY,
     .message = "ptrain has no UCC, so NCCL is used between stages on GPUs",
     .fix = "Set " BACKEND_KEY "=nccl, or remove it."},
    {0},
};
/* clang-format on */

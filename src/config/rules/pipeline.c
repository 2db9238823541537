/* Rules on the pipeline that no other sizes of the mesh would satisfy. */
#include "config/rules/terms.h"

#define DTYPE_KEY "model.pipeline_dtype"
#define BACKEND_KEY "model.pipeline_model_parallel_comm_backend"
#define INTERLEAVED (WRITTEN(VPP_KEY) || VPP > 1)

/* clang-format off */
WHEN(two_splits, pt_pipeline_count_ways(s) > 1)
WHEN(layout_miscounts, IS_SET(LAYOUT_KEY) && GET("written_layers") != GET("model.num_layers"))
WHEN(dtype_differs, PP > 1 && IS_SET(DTYPE_KEY) && GET(DTYPE_KEY) != GET("precision.weights"))
WHEN(backend_ucc, GET(BACKEND_KEY) == PT_UCC_BACKEND)
WHEN(interleaved_alone, INTERLEAVED && PP == 1)
WHEN(interleaved_hybrid, INTERLEAVED && PP > 1 && IS_SET(PATTERN_KEY))

const pt_rule pt_pipeline_rules[] = {
    {"layers-split", PT_REFUSE, two_splits,
     LAYOUT_KEY " " FIRST_KEY " " LAST_KEY " " EMBEDDING_KEY " " LOSS_KEY " " PATTERN_KEY,
     "the layers are split in more than one way: {*}",
     "Keep only one of the layout, the end stages' layers, the account_for keys, and | in the "
     "pattern."},
    {"layout", PT_REFUSE, layout_miscounts, LAYOUT_KEY " model.num_layers",
     "the layout {" LAYOUT_KEY "} has {written_layers} layers, but the model has {model.num_layers}",
     "Give it a t, or a decoder, for each of the {model.num_layers} layers."},
    {"pipeline-dtype", PT_REFUSE, dtype_differs, DTYPE_KEY " mixed_precision.pipeline_dtype",
     "stages exchange activations in the weights' type, {precision.weights}, not in {" DTYPE_KEY "}",
     "Remove pipeline_dtype, or set it to {precision.weights}."},
    {"pipeline-backend", PT_WARN, backend_ucc, BACKEND_KEY,
     "ptrain has no UCC, so NCCL is used between stages on GPUs",
     "Set " BACKEND_KEY "=nccl, or remove it."},
    {"vpp", PT_UPSTREAM_LIMIT, interleaved_alone, VPP_KEY " " PP_KEY " " LAYOUT_KEY " " PATTERN_KEY,
     "Megatron refuses a virtual pipeline of {" VPP_KEY "} on a single stage",
     "Raise " PP_KEY ", or remove the chunks."},
    {"vpp", PT_UPSTREAM_LIMIT, interleaved_hybrid, VPP_KEY " " PATTERN_KEY,
     "Megatron refuses a virtual pipeline of {" VPP_KEY "} for a hybrid model",
     "For Megatron, give each stage one chunk."},
    {0},
};
/* clang-format on */

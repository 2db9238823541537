/* Limits that only Megatron has, on the sizes of the mesh and on the pipeline. */
#include "config/rules/mesh_conditions.h"

#define INTERLEAVED (WRITTEN(VPP_KEY) || VPP > 1)

/* A vocabulary from the tokenizer is one that Megatron pads. */
static bool vocab_as_given(pt_settings *s)
{
    return IS_SET("model.family") ||
           (WRITTEN("model.vocab_size") && !ON("model.should_pad_vocab") &&
            !ON("tokenizer.use_tokenizer_vocab_size"));
}

/* clang-format off */
WHEN(vocab_uneven, !pt_divides(TP, GET("model.vocab_size")) && vocab_as_given(s) &&
     !layers_resist(s) && !vocab_small(s) && !world_uneven(s))
WHEN(orders_differ, ON("dist.use_tp_pp_dp_mapping") && PP > 1 && GET("edp") != GET("dp"))
WHEN(dense_edp_uneven, edp_uneven(s) && EP == 1 && !MOE)
WHEN(sp_implied, TP > 1 && MOE && !SAYS("model.sequence_parallel") && !axis_refused(s) &&
     !sequence_uneven(s))
WHEN(expert_biases_split, ETP > 1 && MOE && ON("model.mlp_bias") && !axis_refused(s))
WHEN(layers_uneven, !SPELT_OUT && !ON("end_stages") && !chunks_empty(s) && !world_uneven(s) &&
     !pt_divides(GET("chunks"), GET("counted_layers")))
WHEN(ends_uneven, !SPELT_OUT && ON("end_stages") && !ends_miscount(s) && !world_uneven(s) &&
     (GET_OR(FIRST_KEY, 1) == 0 || GET_OR(LAST_KEY, 1) == 0 ||
      !pt_divides(VPP, GET(FIRST_KEY)) || !pt_divides(VPP, GET(LAST_KEY)) ||
      (PP > GET("end_stages") &&
       !pt_divides((PP - GET("end_stages")) * VPP, LAYERS - GET("end_layers")))))
WHEN(group_uneven, VPP > 1 && !group_small(s) && !batch_uneven(s) && !split_refused(s) &&
     ON("ungrouped_microbatches"))
WHEN(interleaved_alone, INTERLEAVED && PP == 1)
WHEN(interleaved_hybrid, INTERLEAVED && PP > 1 && IS_SET(PATTERN_KEY))

const pt_rule pt_mesh_limits[] = {
    {.id = "moe-tp", .kind = PT_UPSTREAM_LIMIT, .broken = sp_implied,
     .keys = "model.sequence_parallel " TP_KEY,
     .message = "Megatron refuses experts on {" TP_KEY "} tensor ranks without sequence "
                "parallelism, which ptrain turns on by itself",
     .fix = "For Megatron, set model.sequence_parallel=true."},
    {.id = "moe-tp", .kind = PT_UPSTREAM_LIMIT, .broken = expert_biases_split,
     .keys = ETP_KEY " " TP_KEY " model.add_bias_linear",
     .message = "Megatron refuses experts with biases on etp = {" ETP_KEY "} ranks",
     .fix = "For Megatron, set model.add_bias_linear=false or " ETP_KEY "=1."},
    {.id = "vocab-split", .kind = PT_UPSTREAM_LIMIT, .broken = vocab_uneven,
     .keys = "model.vocab_size " TP_KEY,
     .message = "Megatron refuses a vocabulary of {model.vocab_size} on {" TP_KEY "} tensor ranks",
     .fix = "For Megatron, pad the vocabulary to a multiple of {" TP_KEY "}."},
    {.id = "dp-last-expert-match", .kind = PT_UPSTREAM_LIMIT, .broken = orders_differ,
     .keys = "dist.use_tp_pp_dp_mapping " CP_KEY " " EP_KEY " " ETP_KEY " " PP_KEY,
     .message = "Megatron needs dp = {dp} to equal the experts' {edp} when the data axis is "
                "last, even in a dense model",
     .fix = "For Megatron, set dist.use_tp_pp_dp_mapping=false."},
    {.id = "instances-divide-edp", .kind = PT_UPSTREAM_LIMIT, .broken = dense_edp_uneven,
     .keys = INSTANCES_KEY " " ETP_KEY,
     .message = "Megatron splits the experts' data axis of {edp} into the {" INSTANCES_KEY "} "
                "instances, even in a dense model",
     .fix = "For Megatron, remove " ETP_KEY "."},
    {.id = "layers", .kind = PT_UPSTREAM_LIMIT, .broken = layers_uneven,
     .keys = "model.num_layers " PP_KEY " " VPP_KEY,
     .message = "Megatron refuses to divide {counted_layers} layers unevenly over " CHUNKS,
     .fix = "For Megatron, spell the chunks out in " LAYOUT_KEY "."},
    {.id = "layers", .kind = PT_UPSTREAM_LIMIT, .broken = ends_uneven,
     .keys = FIRST_KEY " " LAST_KEY " " PP_KEY " " VPP_KEY,
     .message = "Megatron needs " ENDS " to be above 0, and those and the rest of "
                "{model.num_layers} to split evenly over " CHUNKS,
     .fix = "For Megatron, spell the chunks out in " LAYOUT_KEY " instead."},
    {.id = "vpp-group", .kind = PT_UPSTREAM_LIMIT, .broken = group_uneven,
     .keys = GROUP_KEY " " VPP_KEY " " PP_KEY " train.global_batch_size train.micro_batch_size",
     .message = "Megatron refuses to interleave {ungrouped_microbatches} microbatches in groups of "
                "{" GROUP_KEY "}: the first must be whole, and the last must fill {" PP_KEY "} "
                "stages",
     .fix = "For Megatron, make the number of microbatches a multiple of {" GROUP_KEY "}."},

    {.id = "vpp", .kind = PT_UPSTREAM_LIMIT, .broken = interleaved_alone,
     .keys = VPP_KEY " " PP_KEY " " LAYOUT_KEY " " PATTERN_KEY,
     .message = "Megatron refuses a virtual pipeline of {" VPP_KEY "} on a single stage",
     .fix = "For Megatron, raise " PP_KEY ", or remove the chunks."},
    {.id = "vpp", .kind = PT_UPSTREAM_LIMIT, .broken = interleaved_hybrid,
     .keys = VPP_KEY " " PATTERN_KEY,
     .message = "Megatron refuses a virtual pipeline of {" VPP_KEY "} for a hybrid model",
     .fix = "For Megatron, give each stage one chunk."},
    {0},
};
/* clang-format on */

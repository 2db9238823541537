/* Rules on how the sizes of the mesh fit the world, the model and the batch. The refusals among
 * them also judge the sizes that {nearest} offers. */
#include <string.h>

#include "config/rules/terms.h"

#define WORLD GET("world_size")
#define HEADS GET("model.num_attention_heads")
#define GROUPS GET("model.num_query_groups")
#define LAYERS GET("model.num_layers")
#define SPELT_OUT ON("written_chunks")
#define EVAL_BATCH_KEYS "validation.eval_global_batch_size validation.eval_micro_batch_size"
#define UNEVEN(key) size_uneven(s, key)

/* Whether some layer has this size, and the ranks that the table of kinds names cannot split it. */
static bool size_uneven(pt_settings *s, const char *key)
{
    static const char *const ranks[PT_SPLITTER_COUNT] = {
        [PT_BY_TP] = TP_KEY, [PT_BY_ETP] = ETP_KEY, [PT_BY_EP] = EP_KEY};
    for (pt_sublayer_kind kind = 0; kind < PT_SUBLAYER_KINDS; kind++)
        PT_FOR_SIZES (size, kind)
            if (strcmp(size->key, key) == 0 && ON(pt_sublayer_kinds[kind].present))
                return !pt_size_splits(size, GET(key), GET(ranks[size->split]));
    return false;
}

/* A stage that no key sizes takes what is left. */
static bool ends_miscount(pt_settings *s)
{
    if (SPELT_OUT || !ON("end_stages"))
        return false;
    if (PP == 1)
        return GET_OR(FIRST_KEY, LAYERS) != LAYERS || GET_OR(LAST_KEY, LAYERS) != LAYERS;
    return GET("end_stages") == PP ? GET("end_layers") != LAYERS : GET("end_layers") > LAYERS;
}

static bool eval_batch_uneven(pt_settings *s)
{
    return (WRITTEN("validation.eval_micro_batch_size") ||
            WRITTEN("validation.eval_global_batch_size")) &&
           !pt_divides(GET("validation.eval_micro_batch_size") * GET("dp"),
                       GET("validation.eval_global_batch_size"));
}

/* Counts of a microbatch's tokens travel as fp32, and the rows that they fill are numbered in
 * int32. */
static bool dispatch_too_large(pt_settings *s)
{
    double tokens =
        fmax(GET("train.micro_batch_size"), GET("validation.eval_micro_batch_size")) * SEQUENCE;
    double rows = tokens * GET("model.moe.routing.top_k"), experts = GET("model.moe.n_experts");
    if (ON("model.moe.pads_to_capacity"))
        rows = fmax(rows, experts * ceil(GET("model.moe.capacity_factor") * rows / experts));
    return tokens >= 0x1p24 || rows * ETP * EP > INT32_MAX;
}

/* A vocabulary from the tokenizer is one that Megatron pads. */
static bool vocab_as_given(pt_settings *s)
{
    return IS_SET("model.family") ||
           (WRITTEN("model.vocab_size") && !ON("model.should_pad_vocab") &&
            !ON("tokenizer.use_tokenizer_vocab_size"));
}

/* clang-format off */
WHEN(world_uneven, s->request->world_size && !pt_divides(GET("model_ranks"), WORLD))
WHEN(world_uneven_for_experts, s->request->world_size && !world_uneven(s) && (EP == 1 || s->model_unseen || MOE) &&
     !pt_divides(GET("expert_ranks"), WORLD))
WHEN(instances_uneven, !pt_divides(INSTANCES, GET("dp_cp")))

WHEN(heads_uneven, UNEVEN("model.num_attention_heads"))
WHEN(groups_uneven, ON("has_attention") && !heads_uneven(s) && pt_divides(GROUPS, HEADS) &&
     UNEVEN("model.num_query_groups"))
/* The default width follows the heads. */
WHEN(mlp_uneven, UNEVEN("model.ffn_hidden_size") &&
     (WRITTEN("model.ffn_hidden_size") || !heads_uneven(s)))
WHEN(shared_uneven, UNEVEN("model.moe.shared_hidden_size"))
WHEN(layers_resist, heads_uneven(s) || groups_uneven(s) || mlp_uneven(s) || shared_uneven(s))
WHEN(experts_absent, EP > 1 && !MOE)
WHEN(experts_uneven, UNEVEN("model.moe.n_experts"))
WHEN(expert_width_uneven, UNEVEN("model.moe.ffn_hidden_size") &&
     (WRITTEN(ETP_KEY) || !layers_resist(s)))
WHEN(experts_resist, experts_absent(s) || experts_uneven(s) || expert_width_uneven(s))
WHEN(edp_uneven, !instances_uneven(s) && !pt_divides(INSTANCES, GET("edp")))
WHEN(expert_instances_uneven, edp_uneven(s) && (EP > 1 || MOE) && !experts_resist(s))
WHEN(vocab_small, GET("model.vocab_size") < TP && !layers_resist(s))
WHEN(context_uneven, !pt_divides(GET("context_pieces"), SEQUENCE))
WHEN(sequence_uneven, !pt_divides(GET("sequence_pieces"), SEQUENCE) && !context_uneven(s) &&
     !layers_resist(s))
WHEN(dense_sequence_uneven, sequence_uneven(s) && !MOE)
WHEN(routed_sequence_uneven, sequence_uneven(s) && MOE)

WHEN(chunks_uneven, SPELT_OUT && !pt_divides(PP, GET("written_chunks")))
WHEN(chunks_contradict, SPELT_OUT && !chunks_uneven(s) && GET("chunks") != GET("written_chunks"))
WHEN(chunks_empty, !SPELT_OUT && !ON("end_stages") && GET("chunks") > GET("counted_layers"))
WHEN(split_refused, chunks_uneven(s) || chunks_contradict(s) || chunks_empty(s) || ends_miscount(s))
WHEN(group_small, GET(GROUP_KEY) < PP)

WHEN(axis_refused, layers_resist(s) || vocab_small(s) || context_uneven(s) || split_refused(s) ||
     experts_resist(s))
WHEN(too_many_rows, MOE && dispatch_too_large(s) && !axis_refused(s) && WORLD <= PT_MAX_WORLD &&
     !world_uneven_for_experts(s))
WHEN(world_too_large, WORLD > PT_MAX_WORLD && !axis_refused(s))
WHEN(batch_uneven, !pt_divides(GET("samples_at_once"), GET("train.global_batch_size")))
WHEN(too_many_actions, GET("microbatches") * (GET("sublayers") + 2 * GET("chunks")) > 0x1p21 &&
     !split_refused(s))

WHEN(sp_alone, !ON("model.sequence_parallel") && SAYS("model.sequence_parallel") && TP == 1)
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
     (GET(GROUP_KEY) > GET("train_microbatches") ||
      (!pt_divides(GET(GROUP_KEY), GET("train_microbatches")) &&
       fmod(GET("train_microbatches"), GET(GROUP_KEY)) < PP)))

#define AXES "tp × cp × pp = {" TP_KEY "} × {" CP_KEY "} × {" PP_KEY "} = {model_ranks}"
#define EXPERT_AXES "etp × ep × pp = {" ETP_KEY "} × {" EP_KEY "} × {" PP_KEY "} = {expert_ranks}"
#define SP_PIECES "{dataset.seq_length} tokens do not split into the tp × cp = {" TP_KEY "} × {" CP_KEY "} = " \
    "{sequence_pieces} equal pieces of sequence parallelism"
#define DATA_AXIS "a data axis of {dp} (a world of {world_size} over " AXES ")"
#define CHUNKS "pp × vpp = {" PP_KEY "} × {" VPP_KEY "} = {chunks} chunks"
#define ENDS "the first stage's layers ({" FIRST_KEY "}) and the last's ({" LAST_KEY "})"

const pt_rule pt_mesh_rules[] = {
    {"world-divisible", PT_REFUSE, world_uneven, MESH_KEYS,
     AXES " does not divide a world of {world_size}",
     "{nearest}"},
    {"world-divisible-expert", PT_REFUSE, world_uneven_for_experts, ETP_KEY " " EP_KEY " " PP_KEY,
     EXPERT_AXES " does not divide a world of {world_size}",
     "{nearest}"},
    {"instances-divide-dp", PT_REFUSE, instances_uneven, INSTANCES_KEY " " MESH_KEYS,
     "dp × cp = {dp} × {" CP_KEY "} = {dp_cp} ranks do not split into {" INSTANCES_KEY "} instances",
     "Set " INSTANCES_KEY " to a divisor of {dp_cp}. {nearest}"},
    {"instances-divide-edp", PT_REFUSE, expert_instances_uneven,
     INSTANCES_KEY " " EP_KEY " " ETP_KEY " " PP_KEY,
     "the experts' data axis of {edp} (a world of {world_size} over " EXPERT_AXES ") does not split "
     "into {" INSTANCES_KEY "} instances",
     "{nearest}"},
    {"sizes", PT_REFUSE, world_too_large, MESH_KEYS " " EP_KEY " " ETP_KEY " " INSTANCES_KEY,
     AXES ", with etp × ep = {" ETP_KEY "} × {" EP_KEY "} and {" INSTANCES_KEY "} instances, needs "
     "{world_size} ranks, which is over 2^24",
     "{nearest}"},

    {"heads", PT_REFUSE, heads_uneven, TP_KEY " model.num_attention_heads",
     "{model.num_attention_heads} attention heads do not split over {" TP_KEY "} tensor ranks",
     "{nearest}"},
    {"groups", PT_REFUSE, groups_uneven, TP_KEY " model.num_query_groups",
     "neither of {model.num_query_groups} key and value heads and {" TP_KEY "} tensor ranks "
     "divides the other",
     "{nearest}"},
    {"widths", PT_REFUSE, mlp_uneven, TP_KEY " model.ffn_hidden_size",
     "an MLP of width {model.ffn_hidden_size} does not split over {" TP_KEY "} tensor ranks",
     "{nearest}"},
    {"widths", PT_REFUSE, shared_uneven, TP_KEY " model.moe_shared_expert_intermediate_size",
     "shared experts of width {model.moe.shared_hidden_size} do not split over {" TP_KEY "} tensor "
     "ranks",
     "{nearest}"},
    {"widths", PT_REFUSE, expert_width_uneven, ETP_KEY " " TP_KEY " model.moe_ffn_hidden_size",
     "an expert of width {model.moe.ffn_hidden_size} does not split over etp = {" ETP_KEY "} ranks",
     "{nearest}"},
    {"experts", PT_REFUSE, experts_absent, EP_KEY " " EXPERTS_KEY,
     "ep = {" EP_KEY "} ranks are to share out the experts, but no layer has any",
     "Set " EXPERTS_KEY ", or change the sizes. {nearest}"},
    {"experts", PT_REFUSE, experts_uneven, EP_KEY " " EXPERTS_KEY,
     "{" EXPERTS_KEY "} experts do not split over ep = {" EP_KEY "} ranks",
     "{nearest}"},
    {"widths", PT_REFUSE, vocab_small, TP_KEY " model.vocab_size",
     "a vocabulary of {model.vocab_size} leaves some of {" TP_KEY "} tensor ranks without a token",
     "{nearest}"},
    {"cp-seq", PT_REFUSE, context_uneven, CP_KEY " dataset.seq_length model.seq_length",
     "{dataset.seq_length} tokens do not split into 2 × cp = 2 × {" CP_KEY "} = {context_pieces} "
     "equal pieces",
     "{nearest}"},
    {"sp-seq", PT_REFUSE, dense_sequence_uneven,
     "model.sequence_parallel " TP_KEY " " CP_KEY " dataset.seq_length model.seq_length",
     SP_PIECES,
     "Set model.sequence_parallel=false, or change the sizes. {nearest}"},
    {"sp-seq", PT_REFUSE, routed_sequence_uneven,
     TP_KEY " " CP_KEY " dataset.seq_length model.seq_length model.sequence_parallel",
     SP_PIECES ", which experts need",
     "{nearest}"},

    {"layout", PT_REFUSE, chunks_uneven, LAYOUT_KEY " " PATTERN_KEY " " PP_KEY,
     "the {written_chunks} chunks that are spelt out do not split over {" PP_KEY "} stages",
     "Spell out a multiple of {" PP_KEY "} chunks, or change the sizes. {nearest}"},
    {"layout", PT_REFUSE, chunks_contradict, VPP_KEY " " LAYOUT_KEY " " PATTERN_KEY " " PP_KEY,
     CHUNKS " are not the {written_chunks} that are spelt out",
     "{nearest}"},
    {"empty-chunks", PT_REFUSE, chunks_empty, PP_KEY " " VPP_KEY " model.num_layers",
     CHUNKS " are more than the {counted_layers} layers to spread over them",
     "{nearest}"},
    {"end-stages", PT_REFUSE, ends_miscount, FIRST_KEY " " LAST_KEY " " PP_KEY " model.num_layers",
     ENDS " do not make a model of {model.num_layers} layers on {" PP_KEY "} stages",
     "Make them add up to {model.num_layers}, or to less if another stage takes the rest. {nearest}"},
    {"vpp-group-small", PT_REFUSE, group_small, GROUP_KEY " " PP_KEY " " VPP_KEY,
     "groups of {" GROUP_KEY "} microbatches cannot fill {" PP_KEY "} interleaved stages",
     "{nearest}"},

    {"batch", PT_REFUSE, batch_uneven, "train.global_batch_size train.micro_batch_size " MESH_KEYS,
     "a global batch of {train.global_batch_size} does not split into microbatches of "
     "{train.micro_batch_size} on " DATA_AXIS,
     "Set train.global_batch_size to a multiple of {samples_at_once}. {nearest}"},
    {"batch", PT_REFUSE, eval_batch_uneven, EVAL_BATCH_KEYS " " MESH_KEYS,
     "an evaluation batch of {validation.eval_global_batch_size} does not split into microbatches "
     "of {validation.eval_micro_batch_size} on " DATA_AXIS,
     "Set validation.eval_global_batch_size to a multiple of {validation.eval_micro_batch_size} "
     "times {dp}. {nearest}"},
    {"actions", PT_REFUSE, too_many_actions,
     "train.global_batch_size train.micro_batch_size validation.eval_global_batch_size "
     "model.num_layers " VPP_KEY,
     "{microbatches} microbatches a rank, each through {sublayers} sublayers and both ends of "
     "{chunks} chunks, are over 2^21 steps in one batch",
     "Raise the microbatch size or the data axis, or lower the global batch size or the number of "
     "chunks."},
    {"sizes", PT_REFUSE, too_many_rows,
     "train.micro_batch_size validation.eval_micro_batch_size dataset.seq_length model.seq_length "
     "model.moe_router_topk model.moe_expert_capacity_factor " EP_KEY " " ETP_KEY,
     "a microbatch of {train.micro_batch_size} ({validation.eval_micro_batch_size} to evaluate) × "
     "{dataset.seq_length} tokens reaches 2^24, or its {model.moe_router_topk} choices a token, with "
     "any padding, reach 2^31 rows on etp × ep = {" ETP_KEY "} × {" EP_KEY "} ranks",
     "Make the microbatch smaller, or lower the capacity factor."},

    {"moe-tp", PT_UPSTREAM_LIMIT, sp_implied, "model.sequence_parallel " TP_KEY,
     "experts on {" TP_KEY "} tensor ranks need sequence parallelism, so ptrain turns it on",
     "Set model.sequence_parallel=true."},
    {"moe-tp", PT_UPSTREAM_LIMIT, expert_biases_split, ETP_KEY " " TP_KEY " model.add_bias_linear",
     "Megatron refuses experts with biases on etp = {" ETP_KEY "} ranks",
     "For Megatron, set model.add_bias_linear=false or " ETP_KEY "=1."},
    {"sp-alone", PT_WARN, sp_alone, "model.sequence_parallel " TP_KEY,
     "model.sequence_parallel has no effect on one tensor rank",
     "Remove it, or raise " TP_KEY "."},
    {"vocab-split", PT_UPSTREAM_LIMIT, vocab_uneven, "model.vocab_size " TP_KEY,
     "Megatron refuses a vocabulary of {model.vocab_size} on {" TP_KEY "} tensor ranks",
     "For Megatron, pad the vocabulary to a multiple of {" TP_KEY "}."},
    {"dp-last-expert-match", PT_UPSTREAM_LIMIT, orders_differ,
     "dist.use_tp_pp_dp_mapping " CP_KEY " " EP_KEY " " ETP_KEY " " PP_KEY,
     "with the data axis last, Megatron needs dp = {dp} to equal the experts' {edp}, even in a "
     "dense model",
     "For Megatron, set dist.use_tp_pp_dp_mapping=false."},
    {"instances-divide-edp", PT_UPSTREAM_LIMIT, dense_edp_uneven,
     INSTANCES_KEY " " ETP_KEY,
     "Megatron splits the experts' data axis of {edp} into the {" INSTANCES_KEY "} instances, even "
     "in a dense model",
     "Remove " ETP_KEY "."},
    {"layers", PT_UPSTREAM_LIMIT, layers_uneven, "model.num_layers " PP_KEY " " VPP_KEY,
     "Megatron refuses to spread {counted_layers} layers unevenly over " CHUNKS,
     "For Megatron, spell the chunks out in " LAYOUT_KEY "."},
    {"layers", PT_UPSTREAM_LIMIT, ends_uneven, FIRST_KEY " " LAST_KEY " " PP_KEY " " VPP_KEY,
     "Megatron needs " ENDS " to be above 0, and those and the rest of {model.num_layers} to split "
     "evenly over " CHUNKS,
     "For Megatron, spell the chunks out in " LAYOUT_KEY " instead."},
    {"vpp-group", PT_UPSTREAM_LIMIT, group_uneven,
     GROUP_KEY " " VPP_KEY " " PP_KEY " train.global_batch_size train.micro_batch_size",
     "Megatron refuses to interleave {train_microbatches} microbatches in groups of {" GROUP_KEY "}: "
     "the first must be whole, and the last must fill {" PP_KEY "} stages",
     "For Megatron, make the number of microbatches a multiple of {" GROUP_KEY "}."},
    {0},
};
/* clang-format on */

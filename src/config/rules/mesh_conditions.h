/* The ways in which the mesh may not fit the model. The rules refuse them, and Megatron's limits
 * stay silent while one holds, so that one fault gives one finding. */
#pragma once

#include <string.h>

#include "config/rules/terms.h"

#define WORLD GET("world_size")
#define HEADS GET("model.num_attention_heads")
#define GROUPS GET("model.num_query_groups")
#define LAYERS GET("model.num_layers")
#define SPELT_OUT ON("written_chunks")
#define UNEVEN(key) size_uneven(s, key)
#define CHUNKS "pp × vpp = {" PP_KEY "} × {" VPP_KEY "} = {chunks} chunks"
#define ENDS "the first stage's layers ({" FIRST_KEY "}) and the last's ({" LAST_KEY "})"

/* Whether some layer has this size, and the ranks that the table of kinds names cannot split it. */
static inline bool size_uneven(pt_settings *s, const char *key)
{
    static const char *const ranks[PT_SPLITTER_COUNT] = {
        [PT_BY_TP] = TP_KEY, [PT_BY_ETP] = ETP_KEY, [PT_BY_EP] = EP_KEY};
    for (pt_sublayer_kind kind = 0; kind < PT_SUBLAYER_KINDS; kind++)
        PT_FOR_SIZES (size, kind)
            if (strcmp(size->key, key) == 0 && ON(pt_sublayer_kinds[kind].present))
                return !pt_size_splits(size, GET(key), GET(ranks[size->split]),
                                       size->by_cp ? CP : 1);
    return false;
}

/* A stage that no key sizes takes what is left. */
static inline bool ends_miscount(pt_settings *s)
{
    if (SPELT_OUT || !ON("end_stages"))
        return false;
    if (PP == 1)
        return GET_OR(FIRST_KEY, LAYERS) != LAYERS || GET_OR(LAST_KEY, LAYERS) != LAYERS;
    return GET("end_stages") == PP ? GET("end_layers") != LAYERS : GET("end_layers") > LAYERS;
}

static inline bool world_uneven(pt_settings *s)
{
    return s->request->world_size && !pt_divides(GET("model_ranks"), WORLD);
}

static inline bool instances_uneven(pt_settings *s)
{
    return !pt_divides(INSTANCES, GET("dp_cp"));
}

static inline bool heads_uneven(pt_settings *s)
{
    return UNEVEN("model.num_attention_heads");
}

static inline bool groups_uneven(pt_settings *s)
{
    return ON("has_attention") && !heads_uneven(s) && pt_divides(GROUPS, HEADS) &&
           UNEVEN("model.num_query_groups");
}

/* The default width follows the heads. */
static inline bool mlp_uneven(pt_settings *s)
{
    return UNEVEN("model.ffn_hidden_size") &&
           (WRITTEN("model.ffn_hidden_size") || !heads_uneven(s));
}

static inline bool shared_uneven(pt_settings *s)
{
    return UNEVEN("model.moe.shared_hidden_size");
}

/* Heads that do not even fill their groups have a rule of their own. */
static inline bool mamba_uneven(pt_settings *s)
{
    return ON("has_mamba") &&
           pt_divides(GET("model.mamba_num_groups"), GET("model.mamba_num_heads")) &&
           (UNEVEN("model.mamba_num_heads") || UNEVEN("model.mamba_num_groups"));
}

static inline bool delta_net_uneven(pt_settings *s)
{
    return UNEVEN("model.linear_num_key_heads");
}

static inline bool layers_resist(pt_settings *s)
{
    return heads_uneven(s) || groups_uneven(s) || mlp_uneven(s) || shared_uneven(s) ||
           mamba_uneven(s) || delta_net_uneven(s);
}

static inline bool experts_absent(pt_settings *s)
{
    return EP > 1 && !MOE;
}

static inline bool experts_uneven(pt_settings *s)
{
    return UNEVEN("model.moe.n_experts");
}

static inline bool expert_width_uneven(pt_settings *s)
{
    return UNEVEN("model.moe.ffn_hidden_size") && (WRITTEN(ETP_KEY) || !layers_resist(s));
}

static inline bool experts_resist(pt_settings *s)
{
    return experts_absent(s) || experts_uneven(s) || expert_width_uneven(s);
}

static inline bool edp_uneven(pt_settings *s)
{
    return !instances_uneven(s) && !pt_divides(INSTANCES, GET("edp"));
}

static inline bool vocab_small(pt_settings *s)
{
    return GET("model.vocab_size") < TP && !layers_resist(s);
}

static inline bool context_uneven(pt_settings *s)
{
    return !pt_divides(GET("context_pieces"), SEQUENCE);
}

static inline bool sequence_uneven(pt_settings *s)
{
    return !pt_divides(GET("sequence_pieces"), SEQUENCE) && !context_uneven(s) && !layers_resist(s);
}

static inline bool chunks_uneven(pt_settings *s)
{
    return SPELT_OUT && !pt_divides(PP, GET("written_chunks"));
}

static inline bool chunks_contradict(pt_settings *s)
{
    return SPELT_OUT && !chunks_uneven(s) && GET("chunks") != GET("written_chunks");
}

static inline bool chunks_empty(pt_settings *s)
{
    return !SPELT_OUT && !ON("end_stages") && GET("chunks") > GET("counted_layers");
}

static inline bool split_refused(pt_settings *s)
{
    return chunks_uneven(s) || chunks_contradict(s) || chunks_empty(s) || ends_miscount(s);
}

static inline bool group_small(pt_settings *s)
{
    return GET(GROUP_KEY) < PP;
}

static inline bool axis_refused(pt_settings *s)
{
    return layers_resist(s) || vocab_small(s) || context_uneven(s) || split_refused(s) ||
           experts_resist(s);
}

static inline bool batch_uneven(pt_settings *s)
{
    return !ON("dataset.has_examples") && ON("uneven_batch");
}

/* Rules on multi-token prediction. */
#include <string.h>

#include "config/rules/terms.h"

#define DEPTHS_KEY "model.mtp_num_layers"
#define OTHER_KEYS                                                                                 \
    "model.mtp_loss_scaling_factor model.mtp_use_repeated_layer "                                  \
    "model.mtp_detach_heads " PREDICTION_PATTERN_KEY
#define DEPTHS GET(DEPTHS_KEY)

/* A depth is one layer, whose kinds of sublayer take their settings from the decoder's. */
static bool depth_misshapen(pt_settings *s)
{
    const char *symbols = pt_settings_read(s, PREDICTION_PATTERN_KEY)->text;
    if (DEPTHS == 0 || !symbols)
        return false;
    size_t count = strlen(symbols);
    if (!PATTERN || !pt_layers_know_pattern(symbols) || count > PT_MAX_SUBLAYERS ||
        strspn(symbols, PATTERN) != count)
        return true;
    return count == 0 ||
           (count == 2 && (!pt_sublayer_kinds[pt_sublayer_kind_of(symbols[0])].is_mixer ||
                           pt_sublayer_kinds[pt_sublayer_kind_of(symbols[1])].is_mixer));
}

/* clang-format off */
WHEN(positions_learned, DEPTHS > 0 && GET("model.position_embedding_type") == PT_LEARNED_POSITIONS)
WHEN(has_pattern, DEPTHS > 0 && PATTERN && !IS_SET(PREDICTION_PATTERN_KEY))
WHEN(has_preferences, DEPTHS > 0 && ON("dpo.beta"))
WHEN(nothing_ahead, DEPTHS > 0 && DEPTHS >= SEQUENCE)
WHEN(layout_miscounts, ON("written_depths") && GET("written_depths") != DEPTHS)
WHEN(keys_unused, DEPTHS == 0 && CHANGED(OTHER_KEYS))

const pt_rule pt_prediction_rules[] = {
    {.id = "mtp", .kind = PT_REFUSE, .broken = positions_learned, .checks_records = true,
     .keys = DEPTHS_KEY " model.position_embedding_type",
     .message = "multi-token prediction does not work with a learned table of positions",
     .fix = "Set model.position_embedding_type to rope or none, or remove " DEPTHS_KEY "."},
    {.id = "mtp", .kind = PT_REFUSE, .broken = has_pattern,
     .keys = DEPTHS_KEY " " PATTERN_KEY,
     .message = "multi-token prediction in a model with a pattern needs a pattern of its own",
     .fix = "Set " PREDICTION_PATTERN_KEY ", as to *E, or remove " DEPTHS_KEY "."},
    {.id = "mtp", .kind = PT_REFUSE, .broken = depth_misshapen,
     .keys = PREDICTION_PATTERN_KEY " " PATTERN_KEY " " DEPTHS_KEY,
     .message = "a depth of multi-token prediction cannot be {" PREDICTION_PATTERN_KEY "}",
     .fix = "Write one symbol of " PATTERN_KEY ", or two of which only the second is - or E."},
    {.id = "mtp", .kind = PT_REFUSE, .broken = has_preferences,
     .keys = DEPTHS_KEY " dpo.beta",
     .message = "multi-token prediction would teach the rejected replies of preference pairs",
     .fix = "Remove " DEPTHS_KEY ". An imported model's prediction layers still reach the export."},
    {.id = "mtp", .kind = PT_REFUSE, .broken = nothing_ahead,
     .keys = DEPTHS_KEY " dataset.seq_length model.seq_length",
     .message = "a sequence of {dataset.seq_length} tokens has no target for the last of "
                "{" DEPTHS_KEY "} depths",
     .fix = "Set " DEPTHS_KEY " below {dataset.seq_length}."},
    {.id = "layout", .kind = PT_REFUSE, .broken = layout_miscounts,
     .keys = LAYOUT_KEY " " DEPTHS_KEY,
     .message = "the layout {" LAYOUT_KEY "} has {written_depths} layers of multi-token "
                "prediction, but the model has {" DEPTHS_KEY "}",
     .fix = "Give it an m, or an mtp, for each, or none at all."},
    {.id = "mtp-unused", .kind = PT_WARN, .broken = keys_unused,
     .keys = OTHER_KEYS " " DEPTHS_KEY,
     .message = "these keys have no effect without multi-token prediction: {*}",
     .fix = "Set " DEPTHS_KEY ", or remove them."},
    {0},
};
/* clang-format on */

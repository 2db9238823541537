/* Resolves the keys of recurrent layers. Without Mamba layers there are no Mamba heads. */
#include "config/resolve/formulas.h"

#define HEADS_KEY "model.mamba_num_heads"

void pt_settings_resolve_recurrent(pt_settings *s)
{
    DEFAULT(HEADS_KEY,
            ON("has_mamba") ? 2 * GET("model.hidden_size") / GET("model.mamba_head_dim") : 0);
}

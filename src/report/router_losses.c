#include "report/router_losses.h"

#include "config/sublayers.h"

pt_router_losses pt_router_losses_of(const pt_model_config *config, pt_router_sums sums)
{
    const struct {
        const char *name;
        double coefficient, sum;
    } all[PT_N_ROUTER_LOSSES] = {
        {"load_balancing_loss", config->moe.aux_coeff, sums.aux},
        {"seq_load_balancing_loss", config->moe.seq_aux_coeff, sums.seq_aux},
        {"z_loss", config->moe.z_coeff, sums.z},
    };
    double n_layers = 0;
    for (int64_t layer = 0; layer < config->num_layers; layer++)
        n_layers += pt_layer_has(&config->layers[layer], PT_EXPERT_MLP);

    pt_router_losses losses = {0};
    for (int i = 0; i < PT_N_ROUTER_LOSSES && n_layers > 0; i++) {
        if (all[i].coefficient != 0) {
            losses.names[losses.count] = all[i].name;
            losses.values[losses.count++] = all[i].sum / n_layers;
        }
    }
    return losses;
}

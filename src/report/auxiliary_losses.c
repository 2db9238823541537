#include "report/auxiliary_losses.h"

#include "config/sublayers.h"

static void add(pt_auxiliary_losses *losses, const char *name, double value)
{
    losses->names[losses->count] = name;
    losses->values[losses->count++] = value;
}

static void add_routers(pt_auxiliary_losses *losses, const pt_model_config *config,
                        pt_router_sums sums)
{
    const struct {
        const char *name;
        double coefficient, sum;
    } all[PT_N_ROUTER_LOSSES] = {
        {"load_balancing_loss", config->moe.aux_coeff, sums.aux},
        {"seq_load_balancing_loss", config->moe.seq_aux_coeff, sums.seq_aux},
        {"z_loss", config->moe.z_coeff, sums.z},
    };
    int64_t n_layers = 0, last = config->num_layers - 1;
    for (int64_t layer = 0; layer <= last + config->mtp_num_layers; layer++)
        n_layers += pt_layer_has(&config->layers[layer < last ? layer : last], PT_EXPERT_MLP);
    for (int i = 0; i < PT_N_ROUTER_LOSSES && n_layers > 0; i++)
        if (all[i].coefficient != 0)
            add(losses, all[i].name, all[i].sum / (double)n_layers);
}

pt_auxiliary_losses pt_auxiliary_losses_of(const pt_model_config *config, const pt_totals *totals)
{
    static const char *const depths[PT_MOST_DEPTHS] = {"mtp_1_loss", "mtp_2_loss", "mtp_3_loss",
                                                       "mtp_4_loss", "mtp_5_loss", "mtp_6_loss",
                                                       "mtp_7_loss", "mtp_8_loss"};
    pt_auxiliary_losses losses = {0};
    add_routers(&losses, config, totals->router);
    for (int i = 0; i < config->mtp_num_layers; i++)
        add(&losses, depths[i], totals->depths[i].sum / fmax(totals->depths[i].n_targets, 1));
    return losses;
}

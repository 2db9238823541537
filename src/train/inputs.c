#include "train/inputs.h"

pt_status pt_inputs_open(pt_inputs *inputs, const pt_plan *plan, pt_error *err)
{
    *inputs = (pt_inputs){.plan = plan};
    PT_TRY(pt_dataset_open(&inputs->dataset, plan->config, err));
    if (!plan->config->checkpoint.pretrained_checkpoint)
        return PT_OK;
    return pt_hf_weights_open(&inputs->imported, plan->config, plan->model.tensors,
                              plan->model.n_tensors, err);
}

void pt_inputs_close(pt_inputs *inputs)
{
    if (inputs->imported)
        pt_hf_weights_close(inputs->imported);
    if (inputs->dataset)
        pt_dataset_close(inputs->dataset);
}

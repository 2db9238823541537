#include "cli/summary.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"

const char *const pt_pool_names[PT_POOL_COUNT] = {
    [PT_WEIGHTS] = "weights",
    [PT_GRADIENTS] = "gradients",
    [PT_OPTIMIZER] = "optimizer",
    [PT_ACTIVATIONS] = "activations",
};

void pt_summary_line(const char *label, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    printf("%-10s ", label);
    vprintf(format, args);
    putchar('\n');
    va_end(args);
}

static const char *scheme_of(const pt_ddp_config *ddp)
{
    if (ddp->use_megatron_fsdp)
        return ddp->megatron_fsdp_version == 2 ? "FSDP v2" : "FSDP v1";
    return ddp->inner == PT_OPTIM ? "distributed optimizer" : "DDP";
}

static void print_mesh(const pt_plan *plan)
{
    static const char *const strategies[] = {[PT_NO_SHARD] = "no_shard",
                                             [PT_OPTIM] = "optim",
                                             [PT_OPTIM_GRADS] = "optim_grads",
                                             [PT_OPTIM_GRADS_PARAMS] = "optim_grads_params"};
    const pt_ddp_config *ddp = &plan->config->ddp;
    const int *size = plan->mesh.size;
    if (size[PT_OUTER] == 1)
        pt_summary_line("mesh", "dp %d (%s), %s", size[PT_INNER], strategies[ddp->inner],
                        scheme_of(ddp));
    else
        pt_summary_line("mesh", "dp %d = %d instances (%s) x %d (%s), %s",
                        pt_mesh_size(&plan->mesh, PT_DATA_AXES), size[PT_OUTER],
                        strategies[ddp->outer], size[PT_INNER], strategies[ddp->inner],
                        scheme_of(ddp));
}

static void print_memory(const pt_plan *plan)
{
    char pools[256];
    for (int pool = 0, at = 0; pool < PT_POOL_COUNT; pool++)
        at += snprintf(pools + at, sizeof pools - at, "%s%s %s", pool ? ", " : "",
                       pt_pool_names[pool], pt_text_bytes((double)plan->pool_bytes[pool]).text);
    pt_summary_line("memory", "%s a rank: %s", pt_text_bytes((double)pt_plan_bytes(plan)).text,
                    pools);
}

void pt_summary_print(const pt_plan *plan)
{
    const pt_config *config = plan->config;
    print_mesh(plan);
    pt_summary_line("model", "%s parameters in %" PRId64 " layers",
                    pt_text_count(pt_model_parameters(&plan->model)).text,
                    config->model.num_layers);
    pt_summary_line("precision", "%s weights, %s gradients, reduced in %s",
                    pt_dtype_name(config->precision.weights),
                    pt_dtype_name(config->precision.gradients),
                    pt_dtype_name(config->precision.wire));
    if (!config->validation.skip_train)
        pt_summary_line("batch", "%" PRId64 " x %" PRId64 " tokens, as %d x %" PRId64 " a rank",
                        config->train.global_batch_size, config->dataset.seq_length,
                        plan->update.n_microbatches, plan->update.micro_batch_size);
    print_memory(plan);
}

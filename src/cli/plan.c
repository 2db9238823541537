/* ptrain plan: prints what `run` would take, without taking it. */
#include <jansson.h>
#include <stdlib.h>

#include "base/count.h"
#include "cli/commands.h"
#include "cli/summary.h"

static json_t *ranks_by_group(const pt_plan *plan, pt_axes axes)
{
    json_t *groups = json_array();
    for (int rank = 0; rank < plan->config->world_size; rank++) {
        size_t group = (size_t)pt_mesh_group(&plan->mesh, rank, axes);
        if (group == json_array_size(groups))
            json_array_append_new(groups, json_array());
        json_array_append_new(json_array_get(groups, group), json_integer(rank));
    }
    return groups;
}

static json_t *groups_of(const pt_plan *plan)
{
    /* Megatron's axes besides those that the mesh names. The model is not split. */
    static const struct {
        const char *name;
        pt_axes axes;
    } others[] = {{"tp", 0}, {"cp", 0}, {"pp", 0}, {"dp", PT_DATA_AXES}};

    json_t *groups = json_object();
    for (int i = 0; i < PT_LENGTH(others); i++)
        json_object_set_new(groups, others[i].name, ranks_by_group(plan, others[i].axes));
    for (pt_axes axes = 1; axes < PT_AXIS_SETS; axes++)
        json_object_set_new(groups, pt_mesh_group_name(axes), ranks_by_group(plan, axes));
    return groups;
}

static void print_json(const pt_plan *plan, json_t *groups)
{
    json_t *bytes = json_object();
    for (pt_pool pool = 0; pool < PT_POOL_COUNT; pool++)
        json_object_set_new(bytes, pt_pool_names[pool], json_integer(plan->pool_bytes[pool]));
    json_object_set_new(bytes, "total", json_integer(pt_plan_bytes(plan)));

    json_t *root =
        json_pack("{s:i, s:I, s:i, s:o, s:O*}", "world_size", plan->config->world_size,
                  "parameters", (json_int_t)pt_model_parameters(&plan->model), "microbatches",
                  plan->update.n_microbatches, "bytes_per_rank", bytes, "groups", groups);
    json_dumpf(root, stdout, 0);
    putchar('\n');
    json_decref(root);
}

static void print_text(const pt_plan *plan, json_t *groups)
{
    pt_summary_print(plan);
    const char *name;
    json_t *ranks;
    json_object_foreach (groups, name, ranks) {
        char *text = json_dumps(ranks, 0);
        pt_summary_line("groups", "%s: %s", name, text);
        free(text);
    }
}

pt_status pt_command_plan(pt_arena *arena, const pt_args *args)
{
    pt_findings findings = {0};
    const pt_config *config = pt_config_load(arena, &args->request, &findings);
    pt_findings_print(&findings, stderr);
    if (!config && !pt_findings_count(&findings, PT_ERROR))
        fputs("ptrain: there is no plan without the model's config.json\n", stderr);
    if (!config)
        return PT_ERR_INPUT;

    const pt_plan *plan = pt_plan_build(arena, config);
    json_t *groups = args->groups ? groups_of(plan) : NULL;
    (args->json ? print_json : print_text)(plan, groups);
    json_decref(groups);
    return PT_OK;
}

/* ptrain plan --search: prints the best layouts, each as overrides to paste. */
#include <string.h>

#include "cli/plan.h"
#include "cli/summary.h"
#include "forecast/search.h"

static json_t *strings_of(const char *const *texts, int count)
{
    json_t *array = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(array, json_string(texts[i]));
    return array;
}

static json_t *layout_json(const pt_layout *layout)
{
    if (!layout->overrides)
        return json_null();
    return json_pack("{s:o, s:f, s:I}", "overrides",
                     strings_of(layout->overrides, layout->n_overrides), "seconds", layout->seconds,
                     "device_bytes", (json_int_t)layout->device_bytes);
}

static json_t *search_json(const pt_search *search, const pt_args *args)
{
    json_t *layouts = json_array();
    for (int i = 0; i < search->n_layouts; i++)
        json_array_append_new(layouts, layout_json(&search->layouts[i]));
    return json_pack("{s:i, s:I, s:o, s:o, s:i, s:b, s:o, s:o}", "world_size",
                     args->request.world_size, "memory_bytes", (json_int_t)args->memory_bytes,
                     "cost_model", strings_of(pt_cost_model, PT_COST_MODEL_LINES), "kept",
                     strings_of(search->kept, search->n_kept), "meshes", search->n_meshes,
                     "stopped_early", search->stopped_early, "layouts", layouts, "nearest_miss",
                     search->n_layouts ? json_null() : layout_json(&search->nearest));
}

/* Prints a layout's overrides on one line, quoted for a shell. No value holds a quote. */
static void print_overrides(const pt_layout *layout)
{
    fputs("   ", stdout);
    for (int i = 0; i < layout->n_overrides; i++)
        printf(strpbrk(layout->overrides[i], "*|()[]") ? " '%s'" : " %s", layout->overrides[i]);
    putchar('\n');
}

static void print_search(const pt_search *search, const pt_args *args)
{
    pt_summary_line("search", "%d meshes of %d ranks, for devices of %s", search->n_meshes,
                    args->request.world_size, pt_text_bytes((double)args->memory_bytes).text);
    for (int i = 0; i < PT_COST_MODEL_LINES; i++)
        pt_summary_line(i ? "" : "cost model", "%s", pt_cost_model[i]);
    for (int i = 0; i < search->n_kept; i++)
        pt_summary_line("kept", "%s", search->kept[i]);
    if (search->stopped_early)
        pt_summary_line("stopped", "at the limit of its work, so it may have missed better ones");
    for (int i = 0; i < search->n_layouts; i++) {
        const pt_layout *layout = &search->layouts[i];
        printf("\n%d.  %.3g s an update, %s a rank with the estimates\n", i + 1, layout->seconds,
               pt_text_bytes((double)layout->device_bytes).text);
        print_overrides(layout);
    }
    if (!search->n_layouts && search->nearest.overrides) {
        printf("\nNothing fits. The nearest miss takes %s a rank with the estimates:\n",
               pt_text_bytes((double)search->nearest.device_bytes).text);
        print_overrides(&search->nearest);
    }
}

pt_status pt_plan_search_command(pt_arena *arena, const pt_args *args)
{
    pt_search search;
    pt_error err;
    if (pt_search_layouts(&search, arena, &args->request, args->memory_bytes, &err) != PT_OK)
        return *err.message ? pt_plan_refuse(arena, args, (pt_findings){0}, err.message)
                            : pt_plan_refuse(arena, args, search.findings, NULL);
    if (args->form == PT_AS_JSON)
        pt_plan_print_json(search_json(&search, args));
    else
        print_search(&search, args);
    if (search.n_layouts)
        return PT_OK;

    fflush(stdout);
    if (search.nearest.overrides) {
        fputs("ptrain: no layout fits. Add ranks, offload the optimizer's state, or lower its "
              "precision.\n",
              stderr);
        return PT_ERR_INPUT;
    }
    pt_findings_print(&search.findings, stderr);
    fprintf(stderr, "ptrain: no legal layout of %d ranks keeps this model and global batch\n",
            args->request.world_size);
    return PT_ERR_INPUT;
}

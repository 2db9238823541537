#include "cli/outset.h"

#include <inttypes.h>

#include "base/text.h"
#include "checkpoint/state/resume.h"
#include "cli/rates.h"
#include "config/load.h"
#include "data/examples/cache.h"

static bool can_judge(const pt_config *config)
{
    const pt_checkpoint_config *c = &config->checkpoint;
    const char *source = c->load ? c->load : c->pretrained_run;
    return pt_config_sees_data(config) &&
           ((c->save && pt_file_exists(c->save)) || (source && pt_file_exists(source)));
}

pt_status pt_outset_count(pt_counted_examples *out, pt_arena *arena, const pt_config *config,
                          pt_error *err)
{
    out->is_unknown = !can_judge(config);
    if (out->is_unknown)
        return PT_OK;
    return config->dataset.has_examples ? pt_cache_find_examples(out, arena, config, err)
                                        : pt_dataset_count(out, arena, config, err);
}

static pt_finding finding_of(const char *rule, const char *message, const char *fix)
{
    static const char *keys[] = {"checkpoint.save"};
    return (pt_finding){.rule = rule, .keys = keys, .n_keys = 1, .message = message, .fix = fix};
}

static const char *describe_progress(pt_arena *arena, const pt_origin *origin)
{
    const char *folder = pt_text_visible(arena, origin->folder ? origin->folder : "");
    if (!origin->continues)
        return origin->folder
                   ? pt_arena_printf(arena, "a run would start from the weights in %s\n", folder)
                   : "a run would start from seeded weights\n";
    pt_progress at = origin->progress;
    if (origin->inputs->plan->config->validation.skip_train)
        return pt_arena_printf(arena, "a run would evaluate update %" PRId64 ", from %s\n",
                               at.iteration, folder);
    int64_t n_left = pt_origin_updates_left(origin);
    if (!n_left)
        return pt_arena_printf(arena,
                               "the run has finished at update %" PRId64
                               ", in %s, and would train no further\n",
                               at.iteration, folder);
    return pt_arena_printf(arena,
                           "a run would resume after update %" PRId64 " of %" PRId64 ", from %s\n",
                           at.iteration, at.iteration + n_left, folder);
}

static const char *describe(pt_arena *arena, const pt_preview *preview)
{
    const pt_origin *origin = &preview->origin;
    const char *text = describe_progress(arena, origin);
    for (const pt_change *c = origin->changes; c != origin->changes + origin->n_changes; c++)
        text = pt_arena_printf(arena, "%s  changed %s: %s -> %s\n", text, c->key,
                               pt_text_visible(arena, c->before), pt_text_visible(arena, c->now));
    pt_rate_forecast rates = pt_rates_forecast(arena, origin);
    if (rates.course)
        text = pt_arena_printf(arena, "%s  rate %s\n", text, rates.course);
    if (rates.jump)
        text = pt_arena_printf(arena, "%s  %s\n", text, rates.jump);
    return pt_arena_printf(arena, "%s%s%s", text,
                           origin->schedule_record ? "  the schedule is the checkpoint's\n" : "",
                           preview->has_read_all ? "" : "  only the run will verify every byte\n");
}

const char *pt_outset_judge(pt_findings *findings, pt_arena *arena, const pt_config *config,
                            const pt_config_request *request)
{
    const pt_dataset_config *dataset = &config->dataset;
    if (!can_judge(config))
        return "";
    if (dataset->has_examples && !dataset->mock_examples && !dataset->prepared)
        return "the checkpoints were not checked, since the cache lacks these rows; `ptrain "
               "samples` prepares them\n";
    pt_inputs inputs;
    pt_preview preview = {0};
    pt_error err = {{0}};
    pt_status status = pt_inputs_open(&inputs, pt_plan_abridged(arena, config, 2), &err);
    if (status == PT_OK)
        status = pt_resume_preview(&preview, arena, &inputs, &err);
    for (int i = 0; i < preview.n_damaged; i++)
        pt_config_report(arena, request, findings,
                         finding_of("start-damaged", preview.damage[i],
                                    "Restore its files, or its updates are lost."));
    const char *text = "";
    if (status == PT_OK) {
        pt_inputs_warn(arena, preview.origin.inputs);
        text = describe(arena, &preview);
    } else {
        pt_config_report(arena, request, findings,
                         finding_of("start", pt_arena_printf(arena, "%s", err.message),
                                    "`ptrain run` would refuse to start with these words. "
                                    "docs/checkpoints.md says what may change."));
    }
    pt_inputs_close(&inputs);
    return text;
}

#include "fuzz/loading.h"

#include <stdlib.h>

#include "config/record/record.h"

static void require_json(const pt_findings *findings)
{
    char *text;
    size_t bytes;
    FILE *out = open_memstream(&text, &bytes);
    pt_findings_print_json(findings, 1, NULL, out);
    fflush(out);
    json_t *report = json_loadb(text, bytes, 0, NULL);
    fuzz_require(json_array_size(json_object_get(report, "findings")) == (size_t)findings->count,
                 "the JSON report lacks a finding");
    json_decref(report);
    pt_findings_print(findings, out);
    fclose(out);
    free(text);
}

/* The record must read back, or a run would save checkpoints that it cannot load. */
static void require_restorable(pt_arena *arena, const pt_config *config)
{
    json_t *record = pt_record_of(config);
    const pt_config *restored;
    pt_error err = {{0}};
    fuzz_require(pt_record_restore(&restored, arena, record, &err) == PT_OK, err.message);
    json_decref(record);
    int n_changes;
    const pt_change *changes = pt_record_changes(arena, restored, config, &n_changes);
    if (n_changes)
        fuzz_require(false, pt_arena_printf(arena, "the record changes %s", changes->key));
}

const pt_config *fuzz_load(pt_arena *arena, const pt_config_request *request)
{
    pt_findings findings = {0};
    const pt_config *config = pt_config_load(arena, request, &findings);
    fuzz_require(config || findings.count, "refused without a finding");
    require_json(&findings);
    if (config)
        require_restorable(arena, config);
    return config;
}

/* Prints findings for people and for programs. */
#include "config/findings.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

static const char *severity_name(pt_severity severity)
{
    return severity == PT_ERROR ? "error" : "warning";
}

int pt_findings_count(const pt_findings *findings, pt_severity severity)
{
    int count = 0;
    for (int i = 0; i < findings->count; i++)
        count += findings->items[i].severity == severity;
    return count;
}

void pt_findings_print(const pt_findings *findings, FILE *out)
{
    for (int i = 0; i < findings->count; i++) {
        const pt_finding *f = &findings->items[i];
        if (f->file && f->line)
            fprintf(out, "%s:%d: ", f->file, f->line);
        else if (f->file)
            fprintf(out, "%s: ", f->file);
        fprintf(out, "%s: %s [%s]\n    fix: %s\n", severity_name(f->severity), f->message, f->rule,
                f->fix);
    }
}

/* Paths and arguments need not be UTF-8, but JSON must be. */
static json_t *json_text(const char *text)
{
    if (!text)
        return json_null();
    json_t *value = json_string(text);
    char *ascii = value ? NULL : strdup(text);
    if (!ascii)
        return value;
    for (char *at = ascii; *at; at++)
        if (*at & 0x80)
            *at = '?';
    value = json_string(ascii);
    free(ascii);
    return value;
}

void pt_findings_print_json(const pt_findings *findings, int world_size, FILE *out)
{
    json_t *items = json_array();
    for (int i = 0; i < findings->count; i++) {
        const pt_finding *f = &findings->items[i];
        json_t *keys = json_array();
        for (int k = 0; k < f->n_keys; k++)
            json_array_append_new(keys, json_text(f->keys[k]));
        json_array_append_new(
            items, json_pack("{ss ss so so so so so}", "rule", f->rule, "severity",
                             severity_name(f->severity), "keys", keys, "file", json_text(f->file),
                             "line", f->line ? json_integer(f->line) : json_null(), "message",
                             json_text(f->message), "fix", json_text(f->fix)));
    }
    json_t *report =
        json_pack("{sb so so}", "ok", !pt_findings_count(findings, PT_ERROR), "world_size",
                  world_size ? json_integer(world_size) : json_null(), "findings", items);
    json_dumpf(report, out, JSON_INDENT(2));
    fputc('\n', out);
    json_decref(report);
}

/* Not every resolved value can be written back, and some rules mind whether a key was written at
 * all. A list of such keys would go stale, so printing starts from what was written, and takes each
 * resolved value that a trial load shows to change nothing. */
#include "config/print.h"

#include <math.h>
#include <string.h>

#include "base/count.h"
#include "base/text.h"
#include "config/settings.h"
#include "config/yaml/emit.h"

typedef struct {
    pt_node resolved;
    bool is_taken;  /* The resolved value replaces what was written. */
    bool is_blamed; /* A new finding of the last trial load names this row. */
} row_state;

/* One pass over a loaded text. */
typedef struct {
    pt_settings settings;
    const pt_config *config;
    pt_findings findings;
    row_state *rows; /* One for each row of the schema, and one for all other keys. */
    int *owners;     /* For each leaf, the row that it lies within. */
    const char *unwritable;
} pass;

static int owner_of(const pt_node *leaf)
{
    int row = 0;
    while (row < pt_schema_count &&
           !(pt_schema[row].help && pt_key_within(leaf->key, pt_schema[row].name)))
        row++;
    return row;
}

static void open_pass(pass *p, pt_arena *arena, const pt_config_request *request)
{
    *p = (pass){.settings = {.arena = arena, .request = request, .findings = &p->findings}};
    p->config = pt_settings_load(&p->settings);
    p->rows = PT_NEW(arena, row_state, pt_schema_count + 1);
    p->owners = PT_NEW(arena, int, p->settings.n_leaves);
    for (int i = 0; i < p->settings.n_leaves; i++)
        p->owners[i] = owner_of(&p->settings.leaves[i]);
}

/* To YAML 1.1, which Python reads, 1e-05 and inf are words. */
static const char *number_text(pt_settings *s, double number)
{
    if (isinf(number))
        return number > 0 ? ".inf" : "-.inf";
    if (number == floor(number) && fabs(number) <= 0x1p53)
        return FORMAT("%.0f", number);
    const char *text = FORMAT("%s", pt_text_exact(number).text), *power = strchr(text, 'e');
    return power && !strchr(text, '.') ? FORMAT("%.*s.0%s", (int)(power - text), text, power)
                                       : text;
}

/* An alias is printed only if it was written, and so are two sections whose mere presence changes
 * the run. */
static bool is_wanted(const pt_settings *s, const pt_key *row)
{
    static const char *const optional[] = {"mixed_precision", "comm_overlap"};
    for (int i = 0; i < PT_LENGTH(optional); i++)
        if (pt_key_within(row->name, optional[i]))
            return pt_settings_has_section(s, optional[i]);
    if (row->alias_of)
        return pt_settings_leaf(s, row->name);
    return row->help;
}

/* Resolving leaves two values in other rows. */
static pt_value value_of(pt_settings *s, const char *key)
{
    if (strcmp(key, "ddp.data_parallel_sharding_strategy") == 0 && ON("ddp.use_megatron_fsdp"))
        return *pt_settings_at(s, "ddp.inner");
    if (strcmp(key, "model.position_embedding_type") == 0 && ON("model.yarn.factor") &&
        !ON("has_latents"))
        return (pt_value){.set = true, .number = PT_YARN_POSITIONS};
    return *pt_settings_at(s, key);
}

/* Returns false unless the row has a value that its key takes, and is not written so. */
static bool find_resolved(pt_settings *s, const pt_key *row, pt_node *node)
{
    pt_value value = value_of(s, row->name);
    if (!value.set || !is_wanted(s, row) || (value.written && value.written->kind == PT_NULL))
        return false;
    *node = (pt_node){.kind = PT_SCALAR, .text = value.text};
    if (row->type == PT_WHOLE || row->type == PT_REAL)
        node->text = number_text(s, value.number);
    else if (row->type == PT_FLAG || row->type == PT_CHOICE)
        node->text = pt_settings_show(s, row->name, &value);
    else if (value.written && row->type != PT_TEXT)
        *node = *value.written;
    node->key = row->name;
    if ((node->kind == PT_SCALAR && !node->text) ||
        pt_settings_parse(s->arena, row, node, &(pt_value){0}))
        return false;
    const pt_node *leaf = pt_settings_leaf(s, row->name);
    return !leaf || leaf->kind != node->kind ||
           (node->kind == PT_SCALAR && strcmp(leaf->text, node->text) != 0);
}

/* Most nulls only unset their key, and are left out. That of checkpoint.save says that the run is
 * meant to save nothing. */
static bool null_has_meaning(const pt_settings *s, int row)
{
    return row < pt_schema_count &&
           (s->values[row].written || strcmp(pt_schema[row].name, "checkpoint.save") == 0);
}

/* The order of the leaves stays, as the later of two names may win. */
static const char *write_yaml(pass *p, pt_arena *arena)
{
    const pt_settings *s = &p->settings;
    pt_node *leaves = NULL;
    int count = 0;
    for (int i = 0; i < s->n_leaves; i++) {
        int row = p->owners[i];
        if (!p->rows[row].is_taken && (s->leaves[i].kind != PT_NULL || null_has_meaning(s, row)))
            *PT_PUSH(arena, leaves, count) = s->leaves[i];
    }
    for (int row = 0; row < pt_schema_count; row++)
        if (p->rows[row].is_taken)
            *PT_PUSH(arena, leaves, count) = p->rows[row].resolved;
    return pt_emit_leaves(arena, leaves, count, &p->unwritable);
}

/* Order no longer matters once the names of each setting agree, so this uses the schema's. */
static const char *write_in_schema_order(pass *p, pt_arena *arena)
{
    pt_node *leaves = NULL;
    int count = 0;
    for (int row = 0; row <= pt_schema_count; row++)
        for (int i = 0; i < p->settings.n_leaves; i++)
            if (p->owners[i] == row)
                *PT_PUSH(arena, leaves, count) = p->settings.leaves[i];
    return pt_emit_leaves(arena, leaves, count, &p->unwritable);
}

/* The printed YAML is reloaded with fixed options, so that its findings are always the same. */
static pt_config_request request_for(const pass *p, const char *yaml)
{
    return (pt_config_request){.yaml = yaml,
                               .world_size = p->settings.request->world_size,
                               .config_json = p->settings.request->config_json,
                               .all_warnings = true};
}

static bool is_like(const pt_config *config, const pt_findings *findings, const pt_config *wanted)
{
    return !pt_findings_count(findings, PT_ERROR) && !config == !wanted &&
           (!config || pt_config_fingerprint(config) == pt_config_fingerprint(wanted));
}

static bool is_among(const pt_finding *finding, const pt_findings *findings)
{
    for (const pt_finding *f = findings->items; f != findings->items + findings->count; f++) {
        bool same = strcmp(f->rule, finding->rule) == 0 && f->n_keys == finding->n_keys;
        for (int k = 0; same && k < f->n_keys; k++)
            same = strcmp(f->keys[k], finding->keys[k]) == 0;
        if (same)
            return true;
    }
    return false;
}

static bool reads_back(pass *p)
{
    pt_arena trial = {0};
    pt_config_request request = request_for(p, write_yaml(p, &trial));
    pt_findings findings = {0};
    bool same = is_like(pt_config_load(&trial, &request, &findings), &findings, p->config);
    for (int row = 0; row < pt_schema_count; row++)
        p->rows[row].is_blamed = false;
    for (const pt_finding *f = findings.items; f != findings.items + findings.count; f++) {
        if (is_among(f, &p->findings))
            continue;
        same = false;
        for (int k = 0; k < f->n_keys; k++)
            p->rows[owner_of(&(pt_node){.key = f->keys[k]})].is_blamed = true;
    }
    pt_arena_free(&trial);
    return same;
}

/* Takes all of `rows`, or else what it can of two parts: those that were blamed and the rest, or
 * two halves. Returns whether it took any. */
static bool take(pass *p, int *rows, int count)
{
    for (int i = 0; i < count; i++)
        p->rows[rows[i]].is_taken = true;
    if (reads_back(p))
        return true;
    int cut = 0;
    for (int i = 0; i < count; i++) {
        int row = rows[i];
        p->rows[row].is_taken = false;
        if (!p->rows[row].is_blamed) {
            rows[i] = rows[cut];
            rows[cut++] = row;
        }
    }
    if (count == 1)
        return false;
    cut = cut == 0 || cut == count ? count / 2 : cut;
    bool took = take(p, rows, cut);
    return take(p, rows + cut, count - cut) || took;
}

static bool take_resolved(pass *p)
{
    int *rows = PT_NEW(p->settings.arena, int, pt_schema_count), count = 0;
    for (int row = 0; p->config && row < pt_schema_count; row++)
        if (find_resolved(&p->settings, &pt_schema[row], &p->rows[row].resolved))
            rows[count++] = row;
    return count > 0 && take(p, rows, count);
}

pt_status pt_config_print(pt_printed_config *out, pt_arena *arena, const pt_config_request *request,
                          pt_findings *findings, pt_error *err)
{
    pass p;
    open_pass(&p, arena, request);
    *findings = p.findings;
    *out = (pt_printed_config){.config = p.config};
    if (pt_findings_count(findings, PT_ERROR))
        return PT_OK;
    /* The last pass takes nothing, and is all that printing its text again would do. */
    pt_config_request again;
    do {
        again = request_for(&p, write_yaml(&p, arena));
        if (!again.yaml)
            return pt_fail(err, PT_ERR_INPUT, "%s is not UTF-8 text, so YAML cannot hold it",
                           p.unwritable);
        open_pass(&p, arena, &again);
        if (!is_like(p.config, &p.findings, out->config))
            return pt_fail(err, PT_ERR_INPUT, "no single file reads back to these settings");
    } while (take_resolved(&p));
    out->yaml = p.config ? write_in_schema_order(&p, arena) : again.yaml;
    return PT_OK;
}

/* Merges files and overrides into one list of dotted keys. */
#include <errno.h>
#include <string.h>

#include "base/count.h"
#include "base/file.h"
#include "base/text.h"
#include "config/bridge/foreign_files.h"
#include "config/bridge/keys.h"
#include "config/bridge/python.h"
#include "config/bridge/saved_run.h"
#include "config/schema/copies.h"
#include "config/schema/fields.h"
#include "config/words.h"
#include "config/yaml/scalar.h"

#define BF16 "{bf16: true, grad_reduce_in_fp32: true"
#define FP16 "{fp16: true, grad_reduce_in_fp32: false"
#define DELAYED                                                                                    \
    ", fp8: hybrid, fp8_recipe: delayed, fp8_amax_history_len: 1024, "                             \
    "fp8_amax_compute_algo: max, fp8_param_gather: true}"
#define CURRENT(n_bf16)                                                                            \
    ", fp8: hybrid, fp8_recipe: tensorwise, fp8_param_gather: true, "                              \
    "first_last_layers_bf16: true, num_layers_at_start_in_bf16: " #n_bf16                          \
    ", num_layers_at_end_in_bf16: " #n_bf16 "}"
#define MXFP8                                                                                      \
    ", fp8: e4m3, fp8_recipe: mxfp8, fp8_param_gather: true, "                                     \
    "reuse_grad_buf_for_mxfp8_param_ag: true}"
/* The blockwise recipe expands like the others, so that a rule can refuse it by name. */
#define BLOCKWISE ", fp8: hybrid, fp8_recipe: blockwise}"

static const struct {
    const char *name, *mapping;
} recipes[] = {
    {"bf16_mixed", BF16 "}"},
    {"bf16_with_fp8_delayed_scaling_mixed", BF16 DELAYED},
    {"bf16_with_fp8_current_scaling_mixed", BF16 CURRENT(1)},
    {"bf16_with_fp8_subchannel_scaling_mixed", BF16 BLOCKWISE},
    {"bf16_with_mxfp8_mixed", BF16 MXFP8},
    {"bf16_with_nvfp4_mixed", BF16 ", fp4: e2m1, fp4_param_gather: true}"},
    {"nemotron_h_bf16_with_fp8_current_scaling_mixed", BF16 CURRENT(2)},
    {"fp16_mixed", FP16 "}"},
    {"fp16_with_fp8_delayed_scaling_mixed", FP16 DELAYED},
    {"fp16_with_fp8_current_scaling_mixed", FP16 CURRENT(1)},
    {"fp16_with_fp8_subchannel_scaling_mixed", FP16 BLOCKWISE},
    {"fp16_with_mxfp8_mixed", FP16 MXFP8},
};

const char *pt_recipe_name(int index)
{
    return index < PT_LENGTH(recipes) ? recipes[index].name : NULL;
}

static bool put(pt_settings *s, const char *written_key, const pt_node *written);

/* As in Megatron, a file's nested model wins over its flat copy of the same key. */
static bool put_items(pt_settings *s, const char *key, const pt_node *mapping)
{
    const pt_node *nested = NULL;
    for (const pt_node *item = mapping->items; item != mapping->items + mapping->count; item++) {
        const char *inner = FORMAT("%s.%s", key, item->key);
        if (strcmp(inner, NESTED_MODEL_KEY) == 0)
            nested = item;
        else if (!pt_python_is_saved_handler(mapping, item) && !put(s, inner, item))
            return false;
    }
    return !nested || put(s, NESTED_MODEL_KEY, nested);
}

static void warn_of_flat_copy(pt_settings *s, const char *key, const pt_node *nested)
{
    const pt_node *flat = pt_settings_leaf(s, key);
    if (!flat || flat->file != nested->file || !flat->line || flat->kind == PT_NULL)
        return;
    const char *before = pt_tree_text(s->arena, flat), *after = pt_tree_text(s->arena, nested);
    if (!pt_scalar_same(before, after))
        pt_settings_report(
            s, "overwritten", key, flat,
            FORMAT("%s is written as %s, but " NESTED_MODEL_KEY " makes it %s", key, before, after),
            "Write it once, or make the two agree.");
}

/* Mappings merge. Anything else replaces what stood at, above or below its key. So do an object
 * within a section other than dataset, and the value of an inert key, whose parts are no settings.
 */
static bool put(pt_settings *s, const char *written_key, const pt_node *written)
{
    const char *key = pt_python_flat_key(s, written_key);
    /* Any key turns these sections on, so {} may mean either. It stays, and binding refuses it. */
    bool is_unclear =
        !written->count && pt_words_have("peft dpo", key) && !pt_settings_has_section(s, key);
    bool is_section = (!strchr(key, '.') && !is_unclear) || strcmp(key, NESTED_MODEL_KEY) == 0;
    bool is_whole = pt_python_is_object(written) && !pt_key_within(key, "dataset");
    if (written->kind == PT_MAPPING &&
        (is_section || (written->count && !is_whole && !pt_schema_is_inert(key))))
        return put_items(s, key, written);
    pt_node value = pt_python_value(s->arena, key, written);
    const pt_node *node = &value;
    if (key != written_key)
        warn_of_flat_copy(s, key, node);
    value.source = s->n_sources;
    value.replaces = pt_settings_leaf(s, key) != NULL;
    int kept = 0;
    for (int i = 0; i < s->n_leaves; i++)
        if (!pt_key_within(s->leaves[i].key, key) && !pt_key_within(key, s->leaves[i].key))
            s->leaves[kept++] = s->leaves[i];
    if (kept == PT_MAX_KEYS) {
        pt_settings_report(s, "yaml", "", node, FORMAT("there are over %d keys", PT_MAX_KEYS),
                           "Leave only settings in the files.");
        return false;
    }
    s->leaves[kept] = *node;
    s->leaves[kept].key = key;
    s->n_leaves = kept + 1;
    return true;
}

/* Turns a recipe's name into its keys, so that what comes later can change one of them. */
static bool expand_recipe(pt_settings *s)
{
    pt_node *leaf = pt_settings_leaf(s, "mixed_precision");
    if (leaf)
        pt_settings_interpolate(s, leaf);
    if (!leaf || leaf->kind != PT_SCALAR)
        return true;
    for (int i = 0; i < PT_LENGTH(recipes); i++) {
        if (!pt_scalar_same_name(leaf->text, recipes[i].name))
            continue;
        const char *text = recipes[i].mapping;
        pt_node mapping = pt_tree_parse(s->arena, leaf->file, text, strlen(text)).root;
        for (int k = 0; k < mapping.count; k++) {
            mapping.items[k].line = leaf->line;
            mapping.items[k].is_of_recipe = true;
        }
        return put(s, "mixed_precision", &mapping);
    }
    const char *offer = "";
    for (int i = 0; i < PT_LENGTH(recipes); i++)
        if (!strstr(recipes[i].mapping, BLOCKWISE))
            offer = FORMAT("%s%s, ", offer, recipes[i].name);
    pt_settings_report(
        s, "bad-value", leaf->key, leaf,
        FORMAT("mixed_precision is %s, which is no recipe", pt_tree_text(s->arena, leaf)),
        FORMAT("Write %sa mapping, or null for fp32.", offer));
    leaf->kind = PT_BROKEN;
    return true;
}

static void warn_of_dropped_format(pt_settings *s, const pt_node *leaf, const pt_node *name)
{
    bool was_on = leaf->kind == PT_SCALAR && !pt_scalar_same(leaf->text, "false");
    if (was_on && pt_words_have("mixed_precision.fp8 mixed_precision.fp4", leaf->key) &&
        !pt_settings_turned_on(s, leaf->key))
        pt_settings_report(s, "overwritten", leaf->key, leaf,
                           FORMAT("%s is written as %s, but the later name %s turns it off",
                                  leaf->key, pt_tree_text(s->arena, leaf), name->text),
                           "To keep it, write it beside that name or after it.");
}

/* A precision's name replaces the section as earlier files and names left it. Keys that are written
 * beside it, in its own file or on the command line, hold wherever they stand. */
static bool put_source(pt_settings *s, const char *key, const pt_node *node)
{
    pt_node *earlier = NULL;
    int n_earlier = 0;
    bool is_name = strcmp(key, "mixed_precision") == 0 && node->kind == PT_SCALAR;
    for (const pt_node *leaf = s->leaves; is_name && leaf < s->leaves + s->n_leaves; leaf++)
        if (pt_key_within(leaf->key, key) && strchr(leaf->key, '.') && !leaf->is_of_recipe)
            *PT_PUSH(s->arena, earlier, n_earlier) = *leaf;
    if (!put(s, key, node) || !expand_recipe(s))
        return false;
    bool is_refused = pt_settings_leaf(s, key) != NULL;
    for (int i = 0; i < n_earlier && !is_refused; i++) {
        if (earlier[i].file != node->file)
            warn_of_dropped_format(s, &earlier[i], node);
        else if (!put(s, earlier[i].key, &earlier[i]))
            return false;
    }
    return true;
}

static bool refuse_source(pt_settings *s, const char *file, const char *message, const char *fix)
{
    pt_settings_report(s, "yaml", "", &(pt_node){.file = file}, message, fix);
    return false;
}

static bool merge_text(pt_settings *s, const char *path, const char *text, size_t bytes)
{
    s->n_sources++;
    pt_tree tree = pt_tree_parse(s->arena, path, text, bytes);
    for (int i = 0; i < tree.n_faults; i++) {
        const pt_tree_fault *fault = &tree.faults[i];
        pt_settings_report(s, "yaml", fault->key ? fault->key : "",
                           &(pt_node){.key = fault->key, .file = path, .line = fault->line},
                           fault->message, fault->fix);
    }
    pt_node root = tree.root;
    if (root.kind == PT_SCALAR || root.kind == PT_LIST)
        return refuse_source(s, path, "the file is not a mapping of sections",
                             "Start with a section such as model:, and indent its keys.");
    if (root.kind != PT_MAPPING)
        return root.kind == PT_NULL;
    pt_foreign_file foreign = pt_foreign_file_of(&root);
    if (foreign.what)
        return refuse_source(s, path, FORMAT("this is %s", foreign.what), foreign.fix);
    for (int i = 0; i < root.count; i++) {
        const pt_node *section = &root.items[i];
        /* A heading with nothing under it says nothing; only a written null unsets. */
        if (section->kind == PT_NULL && !*section->text && !strchr(section->key, '.'))
            continue;
        if (strncmp(section->key, PT_ANCHORS_PREFIX, strlen(PT_ANCHORS_PREFIX)) == 0)
            continue;
        if (!put_source(s, section->key, section))
            return false;
    }
    return true;
}

static bool merge_file(pt_settings *s, const char *path)
{
    pt_foreign_file foreign = pt_foreign_file_at(s, path);
    if (foreign.what)
        return refuse_source(s, path, FORMAT("this is %s", foreign.what), foreign.fix);
    size_t bytes;
    const char *text = pt_tree_read_file(s->arena, path, &bytes);
    if (!text)
        return refuse_source(s, path,
                             errno == EFBIG ? "the file is too large: the limit is 1 MiB"
                                            : FORMAT("cannot be read: %s", strerror(errno)),
                             "Name a YAML file that holds only settings.");
    return merge_text(s, path, text, bytes);
}

static void forget_lines(pt_node *node)
{
    node->line = 0;
    for (int i = 0; i < node->count; i++)
        forget_lines(&node->items[i]);
}

/* YAML would take the layer pattern *-*- for an alias, - for a list, | for a block of text,
 * [0]+[1]*2 for a list that goes on after its end, and a chat template for a mapping. */
static bool is_verbatim(const char *text)
{
    bool is_expression = strpbrk(text, "*+") && !text[strspn(text, "0123456789[](),*+ ")];
    bool is_jinja = strstr(text, "{%") && !strchr("'\"", *text);
    return is_jinja || *text == '*' || (*text && !text[strspn(text, "-*|+E")]) || is_expression;
}

/* YAML would cut the path "run #2" short, and refuse one whose accents are not UTF-8. */
static bool is_odd_path(const char *key, const char *text)
{
    const pt_key *row = pt_schema_find(key);
    if (!row || !pt_key_is_text(row) || strchr("'\"[{", *text))
        return false;
    const char *rest = text;
    for (int bytes; *rest && (bytes = pt_text_character(rest, &(uint32_t){0}));)
        rest += bytes;
    return *rest || strstr(text, " #");
}

static bool merge_override(pt_settings *s, const char *override)
{
    const char *start = override + pt_min((int64_t)strspn(override, "+"), 2);
    const char *equals = strchr(start, '=');
    if (!equals || equals == start)
        return refuse_source(s, PT_COMMAND_LINE, FORMAT("%s sets no key", override),
                             "Write it as section.key=value.");
    const char *key = FORMAT("%.*s", (int)(equals - start), start);
    /* A script with CRLF leaves a carriage return on its last word. */
    const char *text =
        FORMAT("%.*s", (int)strlen(equals + 1) - pt_file_has_suffix(equals, "\r"), equals + 1);
    pt_tree tree = {.root = {.kind = PT_SCALAR, .text = text, .file = PT_COMMAND_LINE}};
    if (!is_verbatim(text) && !is_odd_path(key, text))
        tree = pt_tree_parse(s->arena, PT_COMMAND_LINE, text, strlen(text));
    forget_lines(&tree.root);
    for (int i = 0; i < tree.n_faults; i++)
        pt_settings_report(s, "yaml", key, &tree.root,
                           FORMAT("in %s, %s", override, tree.faults[i].message),
                           tree.faults[i].fix);
    /* Most often a shell variable was not set, and the run would save nothing or load nothing. */
    if (!*text && (pt_schema_find(key) || !strchr(key, '.'))) {
        pt_settings_report(s, "empty-override", key, &tree.root, FORMAT("%s= has no value", key),
                           "Give it a value, or write null to unset it.");
        tree.root.kind = PT_BROKEN;
    }
    s->n_sources++;
    return put_source(s, key, &tree.root);
}

/* Only the merged settings name the checkpoint, so its own are read last, and go beneath them. */
static bool merge_saved_run(pt_settings *s)
{
    bool continues;
    const char *path = pt_saved_run_settings(s, &continues);
    if (!path)
        return true;
    pt_settings saved = {.arena = s->arena,
                         .request = s->request,
                         .findings = s->findings,
                         .leaves = PT_NEW(s->arena, pt_node, PT_MAX_KEYS)};
    bool whole = merge_file(&saved, path);
    pt_saved_run_underlay(s, &saved, continues);
    return whole;
}

bool pt_settings_merge(pt_settings *s)
{
    bool whole = true;
    s->leaves = PT_NEW(s->arena, pt_node, PT_MAX_KEYS);
    if (s->request->yaml)
        whole = merge_text(s, "text", s->request->yaml, strlen(s->request->yaml));
    for (int i = 0; i < s->request->n_files; i++)
        whole &= merge_file(s, s->request->files[i]);
    for (int i = 0; i < s->request->n_overrides; i++)
        whole &= merge_override(s, s->request->overrides[i]);
    whole = whole && merge_saved_run(s);
    for (int i = 0; i < s->n_leaves; i++) {
        pt_node *leaf = &s->leaves[i];
        /* The key that a reference names may have stood in the file that was lost. */
        if (!whole && strstr(pt_tree_text(s->arena, leaf), "${"))
            leaf->kind = PT_BROKEN;
        else
            pt_settings_interpolate(s, leaf);
    }
    pt_copies_merge(s);
    return whole;
}

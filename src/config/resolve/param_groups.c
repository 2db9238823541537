/* Reads optimizer.param_groups, and refuses a group that no tensor falls into. */
#include <string.h>

#include "config/settings.h"

#define KEY "optimizer.param_groups"

enum { MATCH, LR_MULT, WD_MULT, N_MEMBERS };
static const pt_key members[N_MEMBERS] = {
    [MATCH] = {.name = "match", .type = PT_TEXT},
    [LR_MULT] = {.name = "lr_mult", .type = PT_REAL, .range = "[0, 1e9]"},
    [WD_MULT] = {.name = "wd_mult", .type = PT_REAL, .range = "[0, 1e9]"},
};

static void refuse(pt_settings *s, const pt_node *at, const char *message)
{
    pt_settings_report(s, "param-groups", KEY, at, message,
                       "Write the whole list, each group with a quoted glob and any of its two "
                       "multipliers, as in [{match: \"*.bias\", lr_mult: 2, wd_mult: 0}].");
}

static void read_member(pt_settings *s, int group, const pt_node *node, pt_value *values)
{
    int member = 0;
    while (member < N_MEMBERS && strcmp(node->key, members[member].name) != 0)
        member++;
    if (member == N_MEMBERS) {
        refuse(
            s, node,
            FORMAT(KEY "[%d] has %s, but takes only match, lr_mult and wd_mult", group, node->key));
        return;
    }
    /* A written null unsets, but a line with nothing after its colon is half written. */
    if (node->kind == PT_NULL && *node->text)
        return;
    const char *wanted = pt_settings_parse(s->arena, &members[member], node, &values[member]);
    if (wanted)
        refuse(s, node,
               FORMAT(KEY "[%d].%s is %s, but takes %s", group, node->key,
                      node->kind == PT_NULL ? "empty" : pt_tree_text(s->arena, node), wanted));
}

static void read_group(pt_settings *s, int index, const pt_node *node)
{
    if (node->kind != PT_MAPPING) {
        refuse(s, node,
               FORMAT(KEY "[%d] is %s, but takes a mapping", index, pt_tree_text(s->arena, node)));
        return;
    }
    pt_value values[N_MEMBERS] = {[LR_MULT] = {.number = 1}, [WD_MULT] = {.number = 1}};
    int n_findings = s->findings->count;
    for (int i = 0; i < node->count; i++)
        read_member(s, index, &node->items[i], values);
    if (!values[MATCH].set && s->findings->count == n_findings)
        refuse(s, node, FORMAT(KEY "[%d] has no match", index));
    *PT_PUSH(s->arena, s->param_groups, s->n_param_groups) =
        (pt_param_group){.match = values[MATCH].text,
                         .lr_mult = values[LR_MULT].number,
                         .wd_mult = values[WD_MULT].number};
}

void pt_settings_read_param_groups(pt_settings *s)
{
    const pt_node *leaf = s->leaves, *end = s->leaves + s->n_leaves;
    while (leaf < end && !pt_key_within(leaf->key, KEY))
        leaf++;
    if (leaf == end || leaf->kind == PT_BROKEN)
        return;
    if (strcmp(leaf->key, KEY) != 0)
        refuse(s, leaf, FORMAT("%s is written as a key, but " KEY " is a list", leaf->key));
    else if (leaf->kind != PT_LIST && leaf->kind != PT_NULL)
        refuse(s, leaf, FORMAT(KEY " is %s, but takes a list", pt_tree_text(s->arena, leaf)));
    else if (leaf->count > PT_MAX_PARAM_GROUPS)
        pt_settings_report(
            s, "param-groups", KEY, leaf,
            FORMAT(KEY " has %d groups, and the most is %d", leaf->count, PT_MAX_PARAM_GROUPS),
            "Join the groups that have the same multipliers, with wider globs.");
    else
        for (int i = 0; i < leaf->count; i++)
            read_group(s, i, &leaf->items[i]);
}

void pt_settings_check_param_groups(pt_settings *s, const pt_config *config)
{
    for (int i = 0; s->request->group_is_used && i < s->n_param_groups; i++)
        if (!s->request->group_is_used(config, i))
            pt_settings_report(
                s, "param-groups", KEY, &pt_settings_leaf(s, KEY)->items[i],
                FORMAT("the pattern \"%s\" of " KEY "[%d] matches no tensor%s",
                       s->param_groups[i].match, i, i ? " that earlier groups leave" : ""),
                "Correct or remove it. A glob must cover a tensor's whole name, and the first "
                "group that matches wins.");
}

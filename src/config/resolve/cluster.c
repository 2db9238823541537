/* Reads the keys whose parts the user names: env_vars, and NCCL's options for each group. */
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <string.h>

#include "config/settings.h"
#include "config/words.h"
#include "config/yaml/scalar.h"

#define FILE_KEY "dist.nccl_communicator_config_path"
#define PRIORITY_KEY "dist.high_priority_stream_groups"

static const char megatron_groups[] =
    "dp dp_cp intra_dp_cp cp hcp mp tp pp embd pos_embd tp_dp tp_dp_cp tp_cp ep ep_tp tp_ep_mp "
    "tp_ep_pp ep_dp intra_ep_dp inter_ep_dp intra_dist_opt_instance";

static void read_variables(pt_settings *s)
{
    for (const pt_node *leaf = s->leaves; leaf < s->leaves + s->n_leaves; leaf++) {
        if (!pt_key_within(leaf->key, "env_vars") || leaf->kind == PT_NULL ||
            leaf->kind == PT_BROKEN)
            continue;
        const char *name = strchr(leaf->key, '.');
        if (leaf->kind == PT_SCALAR && name && name[1] && !strpbrk(name + 1, ".="))
            *PT_PUSH(s->arena, s->cluster.env_vars, s->cluster.n_env_vars) =
                (pt_variable){.name = name + 1, .value = leaf->text};
        else
            pt_settings_report(s, "bad-value", leaf->key, leaf,
                               FORMAT("%s is %s, but env_vars takes a plain value for each name",
                                      leaf->key, pt_tree_text(s->arena, leaf)),
                               "Write each variable under env_vars as NAME: value.");
    }
}

static pt_group_options *find_group(pt_settings *s, const char *key, const pt_node *at,
                                    const char *name)
{
    pt_cluster_config *cluster = &s->cluster;
    for (int i = 0; i < cluster->n_groups; i++)
        if (strcmp(cluster->groups[i].name, name) == 0)
            return &cluster->groups[i];
    if (!pt_words_have(megatron_groups, name))
        pt_settings_report(
            s, "nccl-group", key, at,
            FORMAT("%s names \"%s\", which is no group, so it has no effect", key, name),
            FORMAT("Use one of %s.", megatron_groups));
    pt_group_options *group = PT_PUSH(s->arena, cluster->groups, cluster->n_groups);
    *group =
        (pt_group_options){.name = name, .min_ctas = -1, .max_ctas = -1, .cga_cluster_size = -1};
    return group;
}

static bool read_whole(const char *text, int low, int high, int *out)
{
    double number;
    if (!pt_scalar_number(text, &number) || number != floor(number) || number < low ||
        number > high)
        return false;
    *out = (int)number;
    return true;
}

/* Returns what is wrong with the option, or NULL. */
static const char *read_option(pt_group_options *group, const pt_node *option)
{
    const char *name = option->key, *text = option->kind == PT_SCALAR ? option->text : "";
    if (strcmp(name, "min_ctas") == 0 || strcmp(name, "max_ctas") == 0)
        return read_whole(text, 1, INT_MAX, name[1] == 'i' ? &group->min_ctas : &group->max_ctas)
                   ? NULL
                   : "takes a whole number from 1";
    if (strcmp(name, "cga_cluster_size") == 0)
        return read_whole(text, 0, 8, &group->cga_cluster_size) ? NULL
                                                                : "takes a whole number up to 8";
    if (strcmp(name, "is_high_priority_stream") == 0)
        return pt_scalar_flag(text, &group->is_high_priority_stream) ? NULL : "takes true or false";
    if (strcmp(name, "net_name") != 0)
        return "is not an option";
    group->net_name = pt_scalar_same_name(text, "IB")       ? "IB"
                      : pt_scalar_same_name(text, "Socket") ? "Socket"
                                                            : NULL;
    return group->net_name ? NULL : "takes IB or socket";
}

static void refuse(pt_settings *s, const pt_node *at, const char *message)
{
    pt_settings_report(s, "nccl-options", FILE_KEY, at, message,
                       "Give each group's name a mapping of min_ctas, max_ctas, cga_cluster_size, "
                       "net_name or is_high_priority_stream, as in dp_cp: {max_ctas: 16}.");
}

static void read_group(pt_settings *s, const pt_node *entry)
{
    if (entry->kind != PT_MAPPING && entry->kind != PT_NULL) {
        refuse(s, entry,
               FORMAT("%s is %s, but takes options", entry->key, pt_tree_text(s->arena, entry)));
        return;
    }
    pt_group_options *group = find_group(s, FILE_KEY, entry, entry->key);
    for (int i = 0; i < entry->count; i++) {
        const pt_node *option = &entry->items[i];
        const char *fault = option->kind == PT_NULL ? NULL : read_option(group, option);
        if (fault)
            refuse(s, option,
                   FORMAT("%s.%s is %s, but %s", entry->key, option->key,
                          pt_tree_text(s->arena, option), fault));
    }
    if (group->max_ctas > 0 && group->min_ctas > group->max_ctas)
        refuse(s, entry,
               FORMAT("%s has a min_ctas of %d, above its max_ctas of %d", entry->key,
                      group->min_ctas, group->max_ctas));
}

static void read_file(pt_settings *s, const char *path)
{
    size_t bytes;
    const char *text = pt_tree_read_file(s->arena, path, &bytes);
    if (!text) {
        pt_settings_report(
            s, "nccl-file", FILE_KEY, NULL,
            FORMAT("%s cannot be read (%s), so nccl-options was skipped", path, strerror(errno)),
            "Check that the file exists where the job runs.");
        return;
    }
    pt_tree tree = pt_tree_parse(s->arena, path, text, bytes);
    for (int i = 0; i < tree.n_faults; i++)
        pt_settings_report(s, "yaml", FILE_KEY,
                           &(pt_node){.file = path, .line = tree.faults[i].line},
                           tree.faults[i].message, tree.faults[i].fix);
    if (tree.root.kind == PT_SCALAR || tree.root.kind == PT_LIST)
        refuse(s, &tree.root, FORMAT("%s is not a mapping of groups", path));
    for (int i = 0; tree.root.kind == PT_MAPPING && i < tree.root.count; i++)
        read_group(s, &tree.root.items[i]);
}

void pt_settings_read_cluster(pt_settings *s)
{
    read_variables(s);
    const char *path = pt_settings_at(s, FILE_KEY)->text;
    if (path)
        read_file(s, path);
    const char *urgent = pt_settings_at(s, PRIORITY_KEY)->text;
    for (char *rest = FORMAT("%s", urgent ? urgent : ""); rest;) {
        const char *name = strsep(&rest, " ");
        if (*name)
            find_group(s, PRIORITY_KEY, NULL, name)->is_high_priority_stream = true;
    }
}

/* Resolves ${...} and ~/ in values. */
#include <stdlib.h>
#include <string.h>

#include "config/bridge/python.h"

enum { MAX_REFERENCE_DEPTH = 16, MAX_REFERENCES = 4096, MAX_TEXT_BYTES = 8192 };

static void interpolate(pt_settings *s, const pt_node *leaf, pt_node *node, int depth);

/* The value that ${name} stands for within `leaf`; PT_BROKEN if there is none. */
static pt_node look_up(pt_settings *s, const pt_node *leaf, const char *name, int depth)
{
    static const char env[] = "oc.env:";
    const pt_key *row = pt_schema_find(pt_python_flat_key(s, name));
    pt_node *target = pt_settings_leaf(s, pt_python_flat_key(s, name));
    const char *text = row ? row->fallback : NULL;
    const char *why = "names no key that has a value";
    if (strncmp(name, env, strlen(env)) == 0 && !strpbrk(name, ",$")) {
        text = getenv(name + strlen(env));
        why = "names an environment variable that is not set";
    } else if (strpbrk(name, ":$")) {
        why = "is not supported";
    } else if (target && depth == MAX_REFERENCE_DEPTH) {
        text = NULL;
        why = "leads back to itself, or through too many other keys";
    } else if (target) {
        interpolate(s, target, target, depth + 1);
        return *target;
    }
    if (text)
        return (pt_node){.kind = PT_SCALAR, .text = text};
    pt_settings_report(s, "interpolation", leaf->key, leaf,
                       FORMAT("${%s} in %s %s", name, leaf->key, why),
                       "Write the value, ${section.key} for a key that has one, or ${oc.env:NAME} "
                       "for a variable that is set.");
    return (pt_node){.kind = PT_BROKEN};
}

static pt_node refuse_text(pt_settings *s, const pt_node *leaf, const char *why)
{
    pt_settings_report(s, "interpolation", leaf->key, leaf, FORMAT("%s %s", leaf->key, why),
                       "Write the value itself.");
    return (pt_node){.kind = PT_BROKEN};
}

/* A lone reference takes its target's form; one within a text must give text. As in OmegaConf,
 * \${ is no reference, and two backslashes before a ${ stand for one. */
static pt_node expand_text(pt_settings *s, const pt_node *leaf, const char *text, int depth)
{
    /* Shells leave the ~ of section.key=~/runs as it is. */
    if (strncmp(text, "~/", 2) == 0)
        text = FORMAT("${oc.env:HOME}%s", text + 1);
    char done[MAX_TEXT_BYTES] = "";
    const char *rest = text;
    for (const char *open; (open = strstr(rest, "${"));) {
        if (s->n_references > MAX_REFERENCES)
            return (pt_node){.kind = PT_BROKEN};
        if (s->n_references++ == MAX_REFERENCES)
            return refuse_text(s, leaf, FORMAT("brings the references to over %d", MAX_REFERENCES));
        int n_escapes = 0;
        while (open - n_escapes > rest && open[-1 - n_escapes] == '\\')
            n_escapes++;
        const char *close = n_escapes % 2 ? open + 1 : strchr(open, '}');
        if (!close)
            return refuse_text(s, leaf, "has a ${ with no }");
        pt_node part = {.kind = PT_SCALAR, .text = "${"};
        if (n_escapes % 2 == 0)
            part = look_up(s, leaf, FORMAT("%.*s", (int)(close - open - 2), open + 2), depth);
        if (part.kind == PT_BROKEN || (open == text && !close[1] && leaf->kind == PT_SCALAR))
            return part;
        if (part.kind != PT_SCALAR)
            return refuse_text(s, leaf, "puts a list or a null inside another value");
        size_t used = strlen(done), room = sizeof done - used;
        int before = (int)(open - rest) - (n_escapes + 1) / 2;
        if ((size_t)snprintf(done + used, room, "%.*s%s", before, rest, part.text) >= room)
            return refuse_text(s, leaf, FORMAT("grows beyond %d bytes", MAX_TEXT_BYTES));
        rest = close + 1;
    }
    return (pt_node){.kind = PT_SCALAR, .text = rest == text ? text : FORMAT("%s%s", done, rest)};
}

/* Resolves `node`, which is `leaf` or lies within it, in place. */
static void interpolate(pt_settings *s, const pt_node *leaf, pt_node *node, int depth)
{
    if (node->interpolated)
        return;
    if (node->kind == PT_SCALAR) {
        pt_node value = expand_text(s, leaf, node->text, depth);
        node->kind = value.kind;
        node->text = value.text;
        node->items = value.items;
        node->count = value.count;
    } else {
        for (int i = 0; i < node->count; i++) {
            interpolate(s, leaf, &node->items[i], depth);
            if (node->items[i].kind == PT_BROKEN)
                node->kind = PT_BROKEN;
        }
    }
    node->interpolated = true;
}

void pt_settings_interpolate(pt_settings *s, pt_node *leaf)
{
    interpolate(s, leaf, leaf, 0);
}

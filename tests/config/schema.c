/* The schema's rows are whole, and every key that the code names by a string exists. A misspelt key
 * would otherwise fail only on the branch that reads it, or send a user to a key that is refused.
 */
#include <glob.h>
#include <regex.h>

#include "base/count.h"
#include "config/bridge/keys.h"
#include "config/rules/rules.h"
#include "support/files.h"

/* The rows of the schema, and Bridge's keys that ptrain does not honour. */
static bool any_key(bool holds(const char *key, const char *name), const char *name)
{
    static const pt_known_key *keys;
    static int count;
    if (!keys)
        keys = pt_schema_known_keys(test_arena(), &count);
    for (int i = 0; i < count + pt_schema_count; i++)
        if (holds(i < count ? keys[i].name : pt_schema[i - count].name, name))
            return true;
    return false;
}

static bool is_nested(const char *key, const char *name)
{
    return pt_key_within(key, name) || pt_key_within(name, key);
}

static bool is_known(const char *name)
{
    return any_key(is_nested, name);
}

static bool is_row(const char *name)
{
    return pt_schema_find(name) != NULL;
}

/* The text of `group` in each match of `pattern`, and then NULL. */
static const char **matches(const char *text, const char *pattern, int group)
{
    regex_t regex;
    regmatch_t groups[4];
    cr_assert_eq(regcomp(&regex, pattern, REG_EXTENDED), 0);
    const char **found = NULL;
    int count = 0;
    for (; text && regexec(&regex, text, PT_LENGTH(groups), groups, 0) == 0;
         text += groups[0].rm_eo)
        *PT_PUSH(test_arena(), found, count) = text_of(
            "%.*s", (int)(groups[group].rm_eo - groups[group].rm_so), text + groups[group].rm_so);
    *PT_PUSH(test_arena(), found, count) = NULL;
    regfree(&regex);
    return found;
}

static void expect_each(const char **names, bool holds(const char *), const char *where)
{
    for (; *names; names++)
        cr_expect(holds(*names), "%s names \"%s\", which is no key", where, *names);
}

Test(schema, every_row_has_a_role_and_a_name_of_its_own)
{
    for (const pt_key *row = pt_schema; row < pt_schema + pt_schema_count; row++) {
        cr_expect(row->role != 0, "%s has no role", row->name);
        cr_expect_eq(pt_schema_find(row->name), row, "%s has two rows", row->name);
        bool is_kept = row->help || row->offset != PT_NO_FIELD;
        cr_expect(!is_kept || row->role != PT_ROLE_INTERMEDIATE, "%s must be recorded", row->name);
    }
}

Test(schema, sources_and_aliases_are_rows)
{
    for (const pt_key *row = pt_schema; row < pt_schema + pt_schema_count; row++) {
        expect_each(matches(row->source, "[^ ]+", 0), is_row, row->name);
        cr_expect(!row->alias_of || pt_schema_find(row->alias_of)->role == row->role, "%s",
                  row->name);
        /* A message about a changed model must be able to name a key that users can write. */
        bool is_derived = !row->help && row->offset != PT_NO_FIELD;
        cr_expect(!is_derived || !pt_key_defines_model(row) || row->source, "%s has no source",
                  row->name);
    }
}

static bool can_be_filled_in(const char *name)
{
    if (strncmp(name, "divisors ", strlen("divisors ")) == 0)
        return is_row(name + strlen("divisors "));
    return strcmp(name, "*") == 0 || strcmp(name, "nearest") == 0 || is_row(name);
}

Test(schema, has_every_key_that_a_rule_names)
{
    for (const pt_rule *rule = pt_rule_after(NULL); rule; rule = pt_rule_after(rule)) {
        expect_each(matches(rule->keys, "[^ ]+", 0), is_known, rule->id);
        if (rule->broken)
            expect_each(matches(text_of("%s %s", rule->message, rule->fix), "\\{([^}]*)\\}", 1),
                        can_be_filled_in, rule->id);
    }
}

static bool starts_with(const char *key, const char *name)
{
    return strncmp(key, name, strlen(name)) == 0;
}

/* Macros join a name that ends in a dot or an underscore to the rest of a key. */
static bool begins_a_key(const char *name)
{
    return strchr("._", name[strlen(name) - 1]) && any_key(starts_with, name);
}

static bool is_row_or_begins_one(const char *name)
{
    return is_row(name) || begins_a_key(name);
}

static bool is_key_in_prose(const char *name)
{
    /* These are files, and the members of a checkpoint's record that are no rows. */
    static const char *const others[] = {"model.safetensors", "imported.config.json",
                                         "tokenizer.json", "model.layers", "model.chunk_layers"};
    for (int i = 0; i < PT_LENGTH(others); i++)
        if (pt_key_within(name, others[i]))
            return true;
    bool ends_sentence = name[strlen(name) - 1] == '.';
    return begins_a_key(name) || is_row(text_of("%s_iters", name)) ||
           is_known(text_of("%.*s", (int)strlen(name) - ends_sentence, name));
}

Test(schema, has_every_key_that_the_sources_name_in_a_string)
{
    static const char lookups[] =
        "\\b(GET|GET_OR|ON|IS_SET|WRITTEN|DERIVE|DEFAULT|OVERWRITE|pt_settings_at|pt_settings_read|"
        "pt_require|pt_schema_find)\\((s, )?\"([^\"]+)\"";
    static const char dotted[] =
        "[\" {(]((model|mixed_precision|optimizer|scheduler|ddp|comm_overlap|dist|train|validation|"
        "dataset|tokenizer|checkpoint|logger|rng|rerun_state_machine|imported|precision|narrow)"
        "\\.[a-z][a-z0-9_.]*)";
    glob_t files;
    cr_assert_eq(glob(SOURCE_ROOT "/src/config/{,*/}*.[ch]", GLOB_BRACE, NULL, &files), 0);
    for (char **path = files.gl_pathv; *path; path++) {
        const char *text = read_file(*path, NULL), *strings = "";
        expect_each(matches(text, lookups, 3), is_row_or_begins_one, *path);
        for (const char **literal = matches(text, "'.'|\"([^\"\\\n]|\\\\.)*\"", 0); *literal;
             literal++)
            strings = text_of("%s%s", strings, *literal);
        expect_each(matches(strings, dotted, 1), is_key_in_prose, *path);
    }
    globfree(&files);
}

/* `keys`, `rules` and the pages that are made from them; and `validate --print`. */
#include "base/count.h"
#include "cli/ptrain.h"
#include "config/bridge/keys.h"
#include "config/rules/rules.h"

static json_t *json_from(const char *words)
{
    json_t *value = json_loads(expect_exit(0, text_of(PTRAIN " %s", words)).out, 0, NULL);
    cr_assert_not_null(value, "%s", words);
    return value;
}

Test(tables, the_reference_pages_are_what_the_commands_print)
{
    static const char *const tables[] = {"keys", "rules", "families"};
    for (int i = 0; i < PT_LENGTH(tables); i++) {
        const char *page = read_file(text_of(SOURCE_ROOT "/docs/%s.md", tables[i]), NULL);
        outcome got = expect_exit(0, text_of(PTRAIN " %s --format markdown", tables[i]));
        cr_expect(strcmp(got.out, page) == 0, "docs/%s.md is stale: run scripts/reference",
                  tables[i]);
    }
}

Test(tables, every_form_has_every_key)
{
    const char *text = expect_exit(0, PTRAIN " keys").out;
    const char *page = expect_exit(0, PTRAIN " keys --format markdown").out;
    json_t *list = json_from("keys --json"), *schema = json_from("keys --json-schema");
    int count;
    const pt_known_key *keys = pt_schema_known_keys(test_arena(), &count);
    for (int i = 0; i < count; i++) {
        json_t *item = json_array_get(json_object_get(list, "keys"), i), *part = schema;
        cr_expect_str_eq(json_string_value(json_object_get(item, "key")), keys[i].name);
        expect_contains(text, text_of("%s ", keys[i].name));
        const char *dot = strchr(keys[i].name, '.');
        cr_expect(strstr(page, text_of("`%s", dot ? dot + 1 : keys[i].name)), "%s", keys[i].name);
        for (char *rest = text_of("%s", keys[i].name); rest;) {
            if (json_object_get(part, "anyOf"))
                part = json_array_get(json_object_get(part, "anyOf"), 0);
            cr_expect(json_is_false(json_object_get(part, "additionalProperties")));
            part = json_object_get(json_object_get(part, "properties"), strsep(&rest, "."));
        }
        cr_expect_not_null(part, "%s", keys[i].name);
    }
    json_decref(list);
    json_decref(schema);
}

Test(tables, every_form_has_every_rule_with_its_words)
{
    const char *text = expect_exit(0, PTRAIN " rules").out;
    json_t *list = json_from("rules --json");
    size_t index = 0;
    for (const pt_rule *rule = pt_rule_after(NULL); rule; rule = pt_rule_after(rule)) {
        json_t *item = json_array_get(json_object_get(list, "rules"), index++);
        cr_expect_str_eq(json_string_value(json_object_get(item, "rule")), rule->id);
        cr_assert_not_null(rule->message, "%s does not say when it is broken", rule->id);
        cr_expect(strstr(text, rule->message), "%s", rule->id);
    }
    json_decref(list);
}

Test(tables, print_keeps_standard_output_for_a_file_that_trains_the_same)
{
    outcome got = expect_exit(0, VALIDATE HSDP BF16 "--world-size 4 --print");
    expect_contains(got.err, "world of 4");
    write_text("printed.yaml", got.out);
    expect_exit(0, RUN HSDP BF16 "--ranks 4");
    column want = metric("loss");
    expect_exit(0, PTRAIN " run printed.yaml logger.metrics_path=metrics.jsonl --device cpu "
                          "--ranks 4");
    cr_expect(want.count == 3 && metric("loss").values[2] == want.values[2]);

    cr_expect_str_empty(expect_exit(1, VALIDATE TP(5) "--print").out);
    got =
        expect_exit(1, "DIR=$(printf '\\377') " VALIDATE "'checkpoint.save=${oc.env:DIR}' --print");
    cr_expect_str_empty(got.out);
    expect_contains(got.err, "checkpoint.save is not UTF-8");
}

#include "cli/ptrain.h"

#include <math.h>

outcome expect_exit(int status, const char *line)
{
    outcome got = shell("%s", line);
    cr_assert_eq(got.status, status, "exit %d from %s\n%s", got.status, line, got.err);
    return got;
}

static double number_of(const json_t *value)
{
    return json_is_null(value) ? NAN : json_is_true(value) ? 1 : json_number_value(value);
}

column metric(const char *field)
{
    column found = {0};
    char *rest = read_file(scratch_path("metrics.jsonl"), NULL);
    for (char *line; *(line = strsep(&rest, "\n"));) {
        json_t *row = json_loads(line, 0, NULL);
        cr_assert(row && rest, "not a whole line of JSON: %s", line);
        if (json_object_get(row, field))
            *PT_PUSH(test_arena(), found.values, found.count) =
                number_of(json_object_get(row, field));
        json_decref(row);
    }
    return found;
}

double json_field(const char *text, const char *path)
{
    json_t *root = json_loads(text, 0, NULL), *value = root;
    for (char *rest = text_of("%s", path), *key; (key = strsep(&rest, "."));)
        value = json_is_array(value) ? json_array_get(value, key[0] - '0')
                                     : json_object_get(value, key);
    cr_assert_not_null(value, "no %s in %s", path, text);
    double number = number_of(value);
    json_decref(root);
    return number;
}

#include "cli/saving.h"

#include <dirent.h>

void expect_refusal(const char *line, const char *cause)
{
    expect_contains(expect_exit(1, line).err, cause);
}

static int is_shown(const struct dirent *entry)
{
    const char *name = entry->d_name;
    return strcmp(name, ".") != 0 && strcmp(name, "..") != 0 && strcmp(name, ".lock") != 0;
}

const char *names_in(const char *folder)
{
    struct dirent **entries;
    int count = scandir(scratch_path(folder), &entries, is_shown, alphasort);
    cr_assert_geq(count, 0, "no folder %s", folder);
    const char *names = "";
    for (int i = 0; i < count; i++) {
        names = text_of("%s%s%s", names, i ? " " : "", entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    return names;
}

int resumed_after(outcome run)
{
    static const char words[] = "resumed    after update ";
    const char *at = strstr(run.out, words);
    return at ? (int)strtol(at + strlen(words), NULL, 10) : 0;
}

const char *curve(void)
{
    char *text = read_file(scratch_path("metrics.jsonl"), NULL);
    for (char *at = text; (at = strstr(at, ", \"step_ms\""));) {
        const char *end = at + strcspn(at, "}\n");
        memmove(at, end, strlen(end) + 1);
    }
    return text;
}

void expect_same_shards(const char *got, const char *want)
{
    cr_assert_str_eq(names_in(got), names_in(want));
    for (char *rest = text_of("%s", names_in(want)), *name; (name = strsep(&rest, " "));) {
        size_t got_bytes, want_bytes;
        const char *a = read_file(scratch_path(text_of("%s/%s", got, name)), &got_bytes);
        const char *b = read_file(scratch_path(text_of("%s/%s", want, name)), &want_bytes);
        cr_expect(strcmp(name, "manifest.json") == 0 ||
                      (got_bytes == want_bytes && memcmp(a, b, want_bytes) == 0),
                  "%s/%s differs", got, name);
    }
}

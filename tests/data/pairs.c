#include "data/pairs.h"

#include <jansson.h>
#include <stdlib.h>

#include "base/random.h"

static char *put(char *at, int64_t value, size_t width)
{
    return mempcpy(at, &value, width);
}

const char *write_documents(const char *prefix, const char *documents)
{
    enum { UINT8_CODE = 1 };
    char *tokens = text_of("%s", documents), *end = tokens;
    int64_t *starts = PT_NEW(test_arena(), int64_t, strlen(documents) + 2), n = 0;
    for (char *rest = text_of("%s", documents); rest;) {
        end = stpcpy(end, strsep(&rest, "|"));
        starts[++n] = end - tokens;
    }
    char *index = PT_NEW(test_arena(), char, (size_t)(42 + 20 * n));
    char *at = put(put(mempcpy(index, "MMIDIDX\0", 9), 1, 8), UINT8_CODE, 1);
    at = put(put(at, n, 8), n + 1, 8);
    for (int64_t i = 0; i < n; i++)
        at = put(at, starts[i + 1] - starts[i], 4);
    for (int64_t i = 0; i < n; i++)
        at = put(at, starts[i], 8);
    for (int64_t i = 0; i <= n; i++)
        at = put(at, i, 8);
    write_bytes(text_of("%s.idx", prefix), index, (size_t)(at - index));
    write_text(text_of("%s.bin", prefix), tokens);
    return scratch_path(prefix);
}

const char *tokenizer_json(const char *vocab, const char *merges, const char *added)
{
    return text_of("{\"added_tokens\": [%s],\n \"model\": {\"vocab\": {%s}, \"merges\": [%s]}}",
                   added, vocab, merges);
}

void write_record(const char *prefix, const char *tokenizer, const char *used_ids, int pad_id)
{
    size_t n_tokens;
    read_file(scratch_path(text_of("%s.bin", prefix)), &n_tokens);
    json_t *files = json_pack("{ssss}", "tokenizer.json", tokenizer, "tokenizer_config.json", "{}");
    char *text = json_dumps(files, 0);
    write_text(text_of("%s.meta.json", prefix),
               text_of("{\"ptrain_corpus\": {\"version\": 1, \"tokens\": %zu, \"tokenizer\": "
                       "\"%llx\", \"eod_id\": 46, \"pad_id\": %d, \"added_ids\": [%s]},\n"
                       "\"files\": %s}\n",
                       n_tokens, (unsigned long long)pt_random_named(0, tokenizer), pad_id,
                       used_ids, text));
    free(text);
    json_decref(files);
}

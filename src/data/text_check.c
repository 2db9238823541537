#include "data/text_check.h"

#include "base/count.h"
#include "data/listing.h"
#include "data/token_files.h"

#define TOKENISE                                                                                   \
    "Tokenise the text with ptrain-tokenize (docs/tokenising.md), and set dataset.data_path to "   \
    "the prefix that it writes."
#define OR_BYTES " To train on the bytes as they are, set dataset.byte_tokens=true."
#define OR_ROWS " To fine-tune on its rows, name it in dataset.dataset_root."
#define UNPACK "Unpack it first. ptrain-tokenize reads gzip as it is."
#define EXTRACT "Extract its text first."
#define RECODE "Convert it to UTF-8, with iconv for example."
#define WRAP "If it holds tokens, write them as a Megatron .bin/.idx pair or an llm.c shard."

#define UTF8_MARK "\xef\xbb\xbf"
#define MAGIC(bytes) bytes, sizeof(bytes) - 1
#define SIGNATURE(bytes) .magic = (bytes), .length = sizeof(bytes) - 1

/* Where one signature starts with another, the longer comes first. */
static const struct {
    const char *magic;
    size_t length;
    int offset;
    const char *what, *fix;
} signatures[] = {
    {SIGNATURE("\x1f\x8b"), .what = "compressed with gzip", .fix = UNPACK},
    {SIGNATURE("\x28\xb5\x2f\xfd"), .what = "compressed with zstd", .fix = UNPACK},
    {SIGNATURE("\xfd\x37\x7a\x58\x5a"), .what = "compressed with xz", .fix = UNPACK},
    {SIGNATURE("\x04\x22\x4d\x18"), .what = "compressed with lz4", .fix = UNPACK},
    {SIGNATURE("1AY&SY"), .offset = 4, .what = "compressed with bzip2", .fix = UNPACK},
    {SIGNATURE("PK\x03\x04"), .what = "a zip archive", .fix = UNPACK},
    {SIGNATURE("ustar\0"), .offset = 257, .what = "a tar archive", .fix = UNPACK},
    {SIGNATURE("ustar  \0"), .offset = 257, .what = "a tar archive", .fix = UNPACK},
    {SIGNATURE("PAR1\x15"), .what = "a Parquet table", .fix = EXTRACT},
    {SIGNATURE("ARROW1\0"), .what = "an Arrow table", .fix = EXTRACT},
    {SIGNATURE("\xff\xff\xff\xff"), .what = "an Arrow stream or other binary data", .fix = EXTRACT},
    {SIGNATURE("%PDF-"), .what = "a PDF document", .fix = EXTRACT},
    {SIGNATURE("\x93NUMPY"), .what = "a NumPy array", .fix = WRAP},
    {SIGNATURE("\xff\xfe\0\0"), .what = "encoded in UTF-32", .fix = RECODE},
    {SIGNATURE("\0\0\xfe\xff"), .what = "encoded in UTF-32", .fix = RECODE},
    {SIGNATURE("\xff\xfe"), .what = "encoded in UTF-16", .fix = RECODE},
    {SIGNATURE("\xfe\xff"), .what = "encoded in UTF-16", .fix = RECODE},
};

/* A tenth of random bytes are control codes, and far more of small numbers' bytes. Text in any
 * 8-bit encoding has a few strays at most. */
static bool looks_binary(const pt_file_head *head)
{
    int n_controls = 0;
    for (int i = 0; i < head->count; i++) {
        uint8_t byte = head->data[i];
        bool is_layout = (byte >= '\b' && byte <= '\r') || byte == '\x1b';
        n_controls += byte < ' ' && !is_layout;
    }
    return n_controls > 1 + head->count / 32;
}

/* JSON Lines files are often named .json, so an object that fills the first line counts too. */
static bool looks_like_json_lines(const char *path, const pt_file_head *head)
{
    if (pt_file_has_suffix(path, ".jsonl") || pt_file_has_suffix(path, ".ndjson"))
        return true;
    const uint8_t *start = head->data + (memcmp(head->data, MAGIC(UTF8_MARK)) == 0 ? 3 : 0);
    if (memcmp(start, MAGIC("{\"")) != 0)
        return false;
    if (!memchr(head->data, '\n', sizeof head->data))
        return head->file_bytes > head->count;
    return memmem(head->data, sizeof head->data, MAGIC("}\n{\"")) ||
           memmem(head->data, sizeof head->data, MAGIC("}\r\n{\""));
}

pt_status pt_text_check_file(const char *path, const pt_file_head *head, bool byte_tokens,
                             pt_error *err)
{
    bool is_bin = pt_file_has_suffix(path, ".bin"), is_binary = looks_binary(head);
    if (pt_token_files_is_index(head) || (is_bin && (is_binary || !byte_tokens)))
        return pt_fail(
            err, PT_ERR_INPUT,
            "\"%s\" looks like half of a Megatron pair, without its .%s file, or like a shard "
            "whose header is damaged at byte 0. Put PREFIX.bin and PREFIX.idx side by side. Bare "
            "tokens need such an index, or an llm.c header.",
            path, is_bin ? "idx" : "bin");
    if (pt_listing_is_cache(path))
        return pt_fail(err, PT_ERR_INPUT,
                       "\"%s\" is Megatron's cache of the order of samples, and holds no tokens. "
                       "Name the prefix of the .bin and .idx files, and see that both exist.",
                       path);
    for (int i = 0; i < PT_LENGTH(signatures); i++)
        if (signatures[i].offset + (int)signatures[i].length <= head->count &&
            memcmp(head->data + signatures[i].offset, signatures[i].magic, signatures[i].length) ==
                0)
            return pt_fail(err, PT_ERR_INPUT, "\"%s\" is %s, not plain text. %s", path,
                           signatures[i].what, signatures[i].fix);

    if (byte_tokens)
        return PT_OK;
    if (is_binary)
        return pt_fail(err, PT_ERR_INPUT,
                       "\"%s\" is binary data or UTF-16, not plain text: it is full of control "
                       "codes. If it is text, convert it to UTF-8. " WRAP OR_BYTES,
                       path);
    if (looks_like_json_lines(path, head))
        return pt_fail(err, PT_ERR_INPUT,
                       "\"%s\" is JSON Lines, whose braces, keys and escapes would be trained on "
                       "as text. " TOKENISE OR_BYTES OR_ROWS,
                       path);
    return PT_OK;
}

const char *pt_text_check_oddity(const pt_file_head *head)
{
    if (memmem(head->data, sizeof head->data, MAGIC("\r\n")))
        return "CRLF line ends";
    return memcmp(head->data, MAGIC(UTF8_MARK)) == 0 ? "a byte-order mark" : NULL;
}

pt_status pt_text_check_model(pt_arena *arena, const pt_config *config, const char *path,
                              pt_error *err)
{
    static const char *const tokenizer_files[] = {
        "tokenizer.json", "tokenizer.model", "tokenizer_config.json",
        "vocab.json",     "merges.txt",      "tekken.json",
    };
    const char *folder = config->checkpoint.pretrained_checkpoint;
    if (!folder || config->dataset.byte_tokens)
        return PT_OK;
    for (int i = 0; i < PT_LENGTH(tokenizer_files); i++)
        if (pt_file_exists(pt_arena_printf(arena, "%s/%s", folder, tokenizer_files[i])))
            return pt_text_check_refuse_bytes(
                path, pt_arena_printf(arena, "%s/%s", folder, tokenizer_files[i]), err);
    return PT_OK;
}

pt_status pt_text_check_refuse_bytes(const char *path, const char *tokenizer, pt_error *err)
{
    return pt_fail(err, PT_ERR_INPUT,
                   "\"%s\" is text, whose bytes would be the tokens, but the model has a tokenizer "
                   "of its own, in \"%s\". " TOKENISE OR_BYTES,
                   path, tokenizer);
}

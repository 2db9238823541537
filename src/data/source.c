#include "data/source.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "base/text.h"

static pt_status open_file(pt_source *source, pt_arena *arena, pt_error *err)
{
    const char *path = source->path;
    pt_file_head head;
    PT_TRY(pt_file_read_head(&head, path, err));
    if (pt_token_files_is_shard(&head))
        return pt_token_files_open_shard(source, err);

    /* Either file of a Megatron pair stands for both. */
    bool is_idx = pt_file_has_suffix(path, ".idx");
    if (is_idx || pt_file_has_suffix(path, ".bin")) {
        int prefix_length = (int)(strlen(path) - strlen(".idx"));
        const char *bin = pt_arena_printf(arena, "%.*s.bin", prefix_length, path);
        const char *idx = pt_arena_printf(arena, "%.*s.idx", prefix_length, path);
        if (pt_file_exists(idx))
            return pt_token_files_open_indexed(source, bin, idx, err);
    }
    return pt_text_files_open(source, arena, err);
}

pt_status pt_source_open(pt_source *source, pt_arena *arena, const pt_config *config,
                         const char *path, pt_error *err)
{
    *source = (pt_source){.config = config, .path = path};
    if (!path) {
        pt_mock_open(source);
        return PT_OK;
    }

    /* As in Megatron, a whole pair wins over a file or folder that has its prefix for a name. */
    const char *bin = pt_arena_printf(arena, "%s.bin", path);
    const char *idx = pt_arena_printf(arena, "%s.idx", path);
    bool exists = pt_file_exists(path), has_bin = pt_file_exists(bin);
    if (pt_file_exists(idx) && (has_bin || !exists))
        return pt_token_files_open_indexed(source, bin, idx, err);
    if (has_bin && !exists)
        source->path = bin;

    struct stat info;
    if (stat(source->path, &info) == 0 && S_ISDIR(info.st_mode))
        return pt_text_files_open(source, arena, err);
    return open_file(source, arena, err);
}

void pt_source_close(pt_source *source)
{
    pt_file_unmap(&source->index);
    pt_file_unmap(&source->tokens);
}

pt_status pt_source_refuse_token(const pt_source *source, const char *path, int64_t offset_bytes,
                                 int64_t token, pt_error *err)
{
    const char *fix =
        "Tokenise the data with the model's own tokenizer, or raise model.vocab_size.";
    if (token < 0)
        fix = "No token is negative: the file is damaged, or was written in too narrow a type.";
    else if (source->files)
        fix = "The tokens of text are its bytes, which need a model.vocab_size of 256.";
    return pt_fail(
        err, PT_ERR_INPUT,
        "\"%s\" has token %" PRId64 " at byte %s, outside the vocabulary of %" PRId64 " tokens. %s",
        path, token, pt_text_count(offset_bytes).text, source->config->model.vocab_size, fix);
}

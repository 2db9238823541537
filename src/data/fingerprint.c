#include "data/fingerprint.h"

#include <sys/stat.h>

#include "base/count.h"
#include "base/random.h"

/* Checkpoints hold these hashes, so neither the sizes nor the mixing may change. */
enum { START_BYTES = PT_FINGERPRINT_START_BYTES, PROBE_BYTES = 512 };

static pt_status mix_in(uint64_t *hash, const pt_file *file, int64_t offset_bytes, int64_t bytes,
                        pt_error *err)
{
    uint64_t words[START_BYTES / 8] = {0};
    PT_TRY(pt_file_read(file, offset_bytes, bytes, words, err));
    for (int64_t i = 0; i < pt_ceil_div(bytes, 8); i++)
        *hash = pt_random_at(*hash, words[i]);
    return PT_OK;
}

static pt_file_fingerprint stamp_of(const pt_file *file)
{
    struct stat info = {0};
    fstat(file->descriptor, &info);
    return (pt_file_fingerprint){.inode = pt_random_at(info.st_dev, info.st_ino),
                                 .written_ns = (uint64_t)info.st_mtim.tv_sec * 1000000000 +
                                               (uint64_t)info.st_mtim.tv_nsec};
}

pt_status pt_fingerprint_file(pt_file_fingerprint *out, const pt_file *file, int64_t header_bytes,
                              int64_t n_tokens, pt_error *err)
{
    *out = stamp_of(file);
    out->n_tokens = n_tokens;
    int64_t bytes = file->bytes - header_bytes, probe_bytes = pt_min(bytes, PROBE_BYTES);
    PT_TRY(mix_in(&out->start, file, header_bytes, pt_min(bytes, START_BYTES), err));
    out->whole = pt_random_at(out->start, (uint64_t)n_tokens);
    PT_TRY(mix_in(&out->whole, file, header_bytes + (bytes - probe_bytes) / 2, probe_bytes, err));
    return mix_in(&out->whole, file, file->bytes - probe_bytes, probe_bytes, err);
}

pt_status pt_fingerprint_check(const pt_file_fingerprint *then, const pt_file *file,
                               int64_t header_bytes, pt_error *err)
{
    pt_file_fingerprint now = stamp_of(file);
    if (!then->inode || (now.inode == then->inode && now.written_ns == then->written_ns))
        return PT_OK;
    PT_TRY(pt_fingerprint_file(&now, file, header_bytes, then->n_tokens, err));
    if (now.whole == then->whole)
        return PT_OK;
    return pt_fail(err, PT_ERR_RUN,
                   "\"%s\" has been rewritten since the run began. Put the file back.", file->path);
}

pt_fingerprint pt_fingerprint_of(const pt_file_fingerprint *files, int64_t n_files, bool is_text)
{
    pt_fingerprint all = {.files = files, .n_files = n_files, .is_text = is_text};
    for (int64_t i = 0; i < n_files; i++) {
        all.n_tokens += files[i].n_tokens;
        all.whole = pt_random_at(all.whole, files[i].whole);
    }
    return all;
}

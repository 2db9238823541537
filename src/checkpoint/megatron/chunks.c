#include "checkpoint/megatron/chunks.h"

#include <stdio.h>

#include "base/count.h"

enum { ROW = PT_TORCH_DIMS - 2, COL };

/* A read of this size is still in the processor's cache as it is converted. Skipping a gap
 * costs a system call, which is worth it for a page. */
enum { SCRATCH_BYTES = 256 << 10, LEAST_SKIPPED_BYTES = 4096 };

/* One dimension of a copy: its length, and its steps in the chunk and in the result. */
typedef struct {
    int64_t count, from, to;
} axis;

void pt_chunks_close(pt_chunk_reader *reader)
{
    if (reader->name)
        pt_file_close(&reader->file);
    reader->name = NULL;
}

pt_status pt_chunks_open_file(pt_chunk_reader *reader, const char *name, pt_error *err)
{
    if (reader->name && strcmp(reader->name, name) == 0)
        return PT_OK;
    pt_chunks_close(reader);
    snprintf(reader->path, sizeof reader->path, "%s/%s", reader->folder, name);
    if (pt_file_open(&reader->file, reader->path, err) != PT_OK)
        return pt_file_is_empty_or_missing(reader->path) ? PT_ERR_INPUT : PT_ERR_RUN;
    reader->name = name;
    return PT_OK;
}

/* Reads from the chunk's storage. Bytes that come in order join its checksum while they are still
 * in the processor's cache. */
static pt_status read_storage(pt_chunk_reader *reader, pt_torch_chunk *chunk, int64_t at,
                              int64_t bytes, uint8_t *out, pt_error *err)
{
    PT_TRY(pt_file_read(&reader->file, chunk->tensor->storage.offset_bytes + at, bytes, out, err));
    int64_t n_summed = chunk->summed_bytes - at;
    if (n_summed >= 0 && n_summed < bytes) {
        chunk->crc = pt_torch_crc(chunk->crc, out + n_summed, bytes - n_summed);
        chunk->summed_bytes = at + bytes;
    }
    return PT_OK;
}

/* Reads whatever the checksum still lacks. */
static pt_status verify(pt_chunk_reader *reader, pt_torch_chunk *chunk, pt_error *err)
{
    pt_torch_member storage = chunk->tensor->storage;
    if (!storage.crc)
        return PT_OK;
    for (int64_t at; (at = chunk->summed_bytes) < storage.bytes;)
        PT_TRY(read_storage(reader, chunk, at, pt_min(SCRATCH_BYTES, storage.bytes - at),
                            reader->scratch, err));
    return chunk->crc == storage.crc ? PT_OK
                                     : pt_fail(err, PT_ERR_INPUT, "the checksum does not hold");
}

static pt_status locate(pt_torch_tensor *out, const pt_file *file, const pt_torch_chunk *chunk,
                        pt_error *err)
{
    pt_arena arena = {0};
    pt_torch_archive archive;
    pt_status status =
        pt_torch_open(&archive, &arena, file, chunk->offset_bytes, chunk->bytes, err);
    if (status == PT_OK)
        status = pt_torch_locate(out, &archive, archive.root, err);
    pt_arena_free(&arena);
    PT_TRY(status);
    if (!pt_dtype_is_float(out->dtype) || memcmp(out->sizes, chunk->sizes, sizeof out->sizes) != 0)
        return pt_fail(err, PT_ERR_INPUT, "it has another shape or type than the index says");
    return PT_OK;
}

/* The chunk's file is open. */
static pt_status open_once(pt_chunk_reader *reader, pt_torch_chunk *chunk, pt_error *err)
{
    if (!reader->scratch)
        reader->scratch = pt_file_buffer(reader->arena, SCRATCH_BYTES);
    if (chunk->tensor)
        return PT_OK;
    pt_torch_tensor *tensor = PT_NEW(reader->arena, pt_torch_tensor, 1);
    PT_TRY(locate(tensor, &reader->file, chunk, err));
    chunk->tensor = tensor;
    return PT_OK;
}

static void convert(pt_dtype dtype, const void *restrict from, axis a, float *restrict to)
{
    enum { LANES = 16 }; /* A loop of fixed length is vectorised even at -O2. */
    int64_t i = 0;
    if (a.from == 1 && a.to == 1 && dtype == PT_F32)
        memcpy(to, from, (size_t)(i = a.count) * sizeof *to);
    for (; a.from == 1 && a.to == 1 && dtype == PT_BF16 && i + LANES <= a.count; i += LANES)
        for (int k = 0; k < LANES; k++)
            to[i + k] = pt_bf16_to_f32(((const uint16_t *)from)[i + k]);
    for (; i < a.count; i++)
        to[i * a.to] = pt_float_load(dtype, from, i * a.from);
}

/* Copies a matrix with any strides. `inner` has the shorter stride in the chunk. */
static pt_status copy(pt_chunk_reader *reader, pt_torch_chunk *chunk, int64_t first, axis outer,
                      axis inner, float *out, pt_error *err)
{
    pt_dtype dtype = chunk->tensor->dtype;
    int64_t width = pt_dtype_bytes(dtype), room = SCRATCH_BYTES / width;
    int64_t most_inner = pt_min(inner.count, 1 + (room - 1) / pt_max(inner.from, 1));
    int64_t span = (most_inner - 1) * inner.from + 1;
    int64_t most_outer = (outer.from - span) * width >= LEAST_SKIPPED_BYTES
                             ? 1
                             : 1 + (room - span) / pt_max(outer.from, 1);
    for (int64_t o = 0; o < outer.count; o += most_outer) {
        for (int64_t i = 0; i < inner.count; i += most_inner) {
            axis line = {pt_min(most_inner, inner.count - i), inner.from, inner.to};
            int64_t n_lines = pt_min(most_outer, outer.count - o);
            int64_t count = (n_lines - 1) * outer.from + (line.count - 1) * line.from + 1;
            float *to = out + o * outer.to + i * inner.to;
            bool is_direct = dtype == PT_F32 && n_lines == 1 && line.from == 1 && line.to == 1;
            int64_t at = (first + o * outer.from + i * inner.from) * width;
            PT_TRY(read_storage(reader, chunk, at, count * width,
                                is_direct ? (uint8_t *)to : reader->scratch, err));
            for (int64_t k = 0; k < n_lines && !is_direct; k++)
                convert(dtype, reader->scratch + k * outer.from * width, line, to + k * outer.to);
        }
    }
    return PT_OK;
}

/* Copies `count` elements along each dimension from the tensor's index `start`. */
static pt_status copy_overlap(pt_chunk_reader *reader, pt_torch_chunk *chunk, const int64_t *start,
                              const int64_t *count, float *out, int64_t pitch, pt_error *err)
{
    PT_TRY(open_once(reader, chunk, err));
    const int64_t *strides = chunk->tensor->strides;
    int64_t first = chunk->tensor->first;
    for (int i = 0; i < PT_TORCH_DIMS; i++)
        first += (start[i] - chunk->offsets[i]) * strides[i];
    axis rows = {.count = count[ROW], .from = strides[ROW], .to = pitch};
    axis cols = {.count = count[COL], .from = strides[COL], .to = 1};
    if (cols.from == 1 && rows.from == cols.count && pitch == cols.count) {
        cols.count *= rows.count;
        rows = (axis){.count = 1};
    }
    bool is_transposed = rows.count > 1 && rows.from < cols.from;
    PT_TRY(copy(reader, chunk, first, is_transposed ? cols : rows, is_transposed ? rows : cols, out,
                err));
    chunk->n_read += pt_torch_elements(count);
    bool is_cheap = chunk->tensor->storage.bytes <= SCRATCH_BYTES;
    return is_cheap || chunk->n_read >= pt_torch_elements(chunk->sizes) ? verify(reader, chunk, err)
                                                                        : PT_OK;
}

static pt_status blame(pt_status status, const pt_chunk_reader *reader,
                       const pt_torch_entry *tensor, pt_error *err)
{
    if (status != PT_OK)
        pt_error_context(err, "\"%s\" is damaged at a chunk of %s", reader->path, tensor->name);
    return status;
}

/* The first chunk that may reach an index of the first dimension. */
static pt_torch_chunk *first_reaching(const pt_torch_entry *tensor, int64_t index)
{
    int low = 0;
    for (int high = tensor->n_chunks; low < high;) {
        int middle = (low + high) / 2;
        if (tensor->chunks[middle].offsets[0] + tensor->deepest <= index)
            low = middle + 1;
        else
            high = middle;
    }
    return tensor->chunks + low;
}

pt_status pt_chunks_read(pt_chunk_reader *reader, const pt_torch_entry *tensor, int64_t first,
                         int64_t rows, int64_t cols, float *out, pt_error *err)
{
    int64_t index[PT_TORCH_DIMS], sizes[PT_TORCH_DIMS] = {1, 1, rows, cols}, n_found = 0;
    for (int i = COL; i >= 0; first /= tensor->sizes[i--])
        index[i] = first % tensor->sizes[i];
    for (pt_torch_chunk *chunk = first_reaching(tensor, index[0]);
         chunk < tensor->chunks + tensor->n_chunks && chunk->offsets[0] <= index[0]; chunk++) {
        int64_t start[PT_TORCH_DIMS], count[PT_TORCH_DIMS];
        for (int i = 0; i < PT_TORCH_DIMS; i++) {
            start[i] = pt_max(index[i], chunk->offsets[i]);
            int64_t end = pt_min(index[i] + sizes[i], chunk->offsets[i] + chunk->sizes[i]);
            count[i] = pt_max(end - start[i], 0);
        }
        if (!pt_torch_elements(count))
            continue;
        n_found += pt_torch_elements(count);
        PT_TRY(pt_chunks_open_file(reader, chunk->file, err));
        float *to = out + (start[ROW] - index[ROW]) * cols + start[COL] - index[COL];
        PT_TRY(
            blame(copy_overlap(reader, chunk, start, count, to, cols, err), reader, tensor, err));
    }
    if (n_found == rows * cols)
        return PT_OK;
    return pt_fail(err, PT_ERR_INPUT,
                   "\"%s/.metadata\" is damaged: the chunks of %s do not cover it once",
                   reader->folder, tensor->name);
}

pt_status pt_chunks_verify(pt_chunk_reader *reader, const pt_torch_entry *tensor, pt_error *err)
{
    for (pt_torch_chunk *chunk = tensor->chunks; chunk < tensor->chunks + tensor->n_chunks;
         chunk++) {
        if (!pt_torch_elements(chunk->sizes))
            continue;
        PT_TRY(pt_chunks_open_file(reader, chunk->file, err));
        PT_TRY(blame(open_once(reader, chunk, err), reader, tensor, err));
        PT_TRY(blame(verify(reader, chunk, err), reader, tensor, err));
    }
    return PT_OK;
}

#include "checkpoint/format/reader.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/count.h"
#include "base/text.h"
#include "checkpoint/format/folder.h"
#include "config/bridge/saved_run.h"
#include "config/record/record.h"

enum { BLOCK = PT_CHECKED_BLOCK_BYTES };

static pt_status restore(pt_reader *reader, const pt_config **out, const char *record,
                         const char *path, pt_error *err)
{
    json_t *parsed = json_loads(record ? record : "", 0, NULL);
    pt_status status = parsed ? pt_record_restore(out, &reader->arena, parsed, err)
                              : pt_fail(err, PT_ERR_INPUT, "it has no configuration");
    json_decref(parsed);
    if (status != PT_OK)
        pt_error_context(err, "\"%s\" is damaged", path);
    return status;
}

static pt_status open_megatrons(pt_reader *reader, const pt_config *config, bool with_optimizer,
                                pt_error *err)
{
    if (!config)
        return pt_fail(err, PT_ERR_INPUT,
                       "\"%s\" is Megatron's checkpoint, and only ptrain's will do here",
                       reader->folder);
    PT_TRY(pt_megatron_open(&reader->megatron, &reader->manifest, &reader->arena, reader->folder,
                            config, with_optimizer, err));
    PT_TRY(restore(reader, &reader->config, reader->manifest.record, reader->folder, err));
    reader->schedule = reader->config;
    return PT_OK;
}

pt_status pt_reader_open(pt_reader *out, const char *folder, pt_error *err)
{
    return pt_reader_open_for(out, folder, NULL, false, err);
}

pt_status pt_reader_open_for(pt_reader *out, const char *folder, const pt_config *config,
                             bool with_optimizer, pt_error *err)
{
    *out = (pt_reader){.hold = pt_folder_hold(folder), .open_file = -1, .cached_file = -1};
    const char *megatrons = pt_saved_run_update(&out->arena, folder);
    out->folder = pt_arena_printf(&out->arena, "%s", megatrons ? megatrons : folder);
    if (megatrons)
        return open_megatrons(out, config, with_optimizer, err);
    out->cache = pt_file_buffer(&out->arena, BLOCK);
    const char *path = pt_arena_printf(&out->arena, "%s/" PT_MANIFEST, folder);
    PT_TRY(pt_manifest_read(&out->manifest, &out->arena, path, &out->is_newer, err));
    PT_TRY(restore(out, &out->config, out->manifest.record, path, err));
    if (out->config->peft.enabled != (out->manifest.frozen.path != NULL))
        return pt_fail(err, PT_ERR_INPUT,
                       "\"%s\" is damaged: it has adapters without a base, or a base without them",
                       path);
    out->schedule = out->config;
    const char *schedule = out->manifest.schedule_record;
    return schedule ? restore(out, &out->schedule, schedule, path, err) : PT_OK;
}

static void close_file(pt_reader *reader)
{
    if (reader->open_file >= 0)
        pt_file_close(&reader->file);
    reader->open_file = -1;
}

void pt_reader_close(pt_reader *reader)
{
    close_file(reader);
    pt_megatron_close(reader->megatron);
    reader->megatron = NULL;
    if (reader->hold >= 0)
        close(reader->hold);
    reader->hold = -1;
    pt_arena_free(&reader->arena);
}

static pt_status open_file(pt_reader *reader, int64_t index, pt_error *err)
{
    if (reader->open_file == index)
        return PT_OK;
    close_file(reader);
    const pt_saved_file *saved = &reader->manifest.files[index];
    snprintf(reader->path, sizeof reader->path, "%s/%s", reader->folder, saved->name);
    if (pt_file_open(&reader->file, reader->path, err) != PT_OK)
        return pt_file_is_empty_or_missing(reader->path) ? PT_ERR_INPUT : PT_ERR_RUN;
    reader->open_file = index;
    /* This hint lets the kernel read ahead while a block is checked. */
    posix_fadvise(reader->file.descriptor, 0, 0, POSIX_FADV_SEQUENTIAL);
    if (reader->file.bytes == saved->bytes)
        return PT_OK;
    close_file(reader);
    return pt_fail(err, PT_ERR_INPUT, "\"%s\" is damaged: it has %s bytes, and not %s",
                   reader->path, pt_text_count(reader->file.bytes).text,
                   pt_text_count(saved->bytes).text);
}

static pt_status read_block(pt_reader *reader, int64_t file, int64_t block, void *out,
                            pt_error *err)
{
    const pt_saved_file *saved = &reader->manifest.files[file];
    int64_t bytes = pt_min(BLOCK, saved->bytes - block * BLOCK);
    PT_TRY(open_file(reader, file, err));
    PT_TRY(pt_file_read(&reader->file, block * BLOCK, bytes, out, err));
    if (pt_checksum(out, bytes) == saved->checksums[block])
        return PT_OK;
    return pt_fail(err, PT_ERR_INPUT,
                   "\"%s\" is damaged: the checksum of bytes %s to %s does not hold", reader->path,
                   pt_text_count(block * BLOCK).text, pt_text_count(block * BLOCK + bytes).text);
}

static pt_status cache_block(pt_reader *reader, int64_t file, int64_t block, pt_error *err)
{
    if (reader->cached_file == file && reader->cached_block == block)
        return PT_OK;
    reader->cached_file = -1;
    PT_TRY(read_block(reader, file, block, reader->cache, err));
    reader->cached_file = file;
    reader->cached_block = block;
    return PT_OK;
}

pt_status pt_reader_read_bytes(pt_reader *reader, int64_t file, int64_t offset_bytes, int64_t bytes,
                               void *out, pt_error *err)
{
    if (reader->megatron)
        return pt_megatron_read_bytes(reader->megatron, file, offset_bytes, bytes, out, err);
    for (int64_t at = offset_bytes, end = at + bytes, count; at < end; at += count) {
        void *to = pt_offset(out, at - offset_bytes);
        count = pt_min(BLOCK - at % BLOCK, end - at);
        PT_TRY(count == BLOCK ? read_block(reader, file, at / BLOCK, to, err)
                              : cache_block(reader, file, at / BLOCK, err));
        if (count < BLOCK)
            memcpy(to, reader->cache + at % BLOCK, (size_t)count);
    }
    return PT_OK;
}

pt_status pt_reader_measure(int64_t *bytes, pt_reader *reader, pt_error *err)
{
    *bytes = 0;
    for (int64_t file = 0; file < reader->manifest.n_files; file++) {
        PT_TRY(open_file(reader, file, err));
        *bytes += reader->file.bytes;
    }
    return PT_OK;
}

pt_status pt_reader_verify_file(pt_reader *reader, int64_t file, pt_error *err)
{
    PT_TRY(open_file(reader, file, err));
    for (int64_t block = 0; block * BLOCK < reader->file.bytes; block++)
        PT_TRY(cache_block(reader, file, block, err));
    return PT_OK;
}

pt_status pt_reader_verify(pt_reader *reader, pt_error *err)
{
    if (reader->megatron)
        return pt_megatron_verify(reader->megatron, err);
    for (int64_t file = 0; file < reader->manifest.n_files; file++)
        PT_TRY(pt_reader_verify_file(reader, file, err));
    return PT_OK;
}

static pt_box without_needless_rows(pt_box box)
{
    int64_t count = box.rows * box.cols;
    return box.rows == 1 || box.cols == box.pitch
               ? (pt_box){.first = box.first, .rows = 1, .cols = count, .pitch = count}
               : box;
}

/* The first of a box's rows that ends after an element. */
static int64_t row_reaching(pt_box box, int64_t element)
{
    return pt_max(pt_ceil_div(element - box.first - box.cols + 1, box.pitch), 0);
}

static pt_range row_of(pt_box box, int64_t row)
{
    return (pt_range){box.first + row * box.pitch, box.cols};
}

/* Copies what a saved piece and a box have in common, and adds the count to *n_found. It walks the
 * rows of both in order, and so reads the file once. */
static pt_status read_overlap(pt_reader *reader, const pt_saved_piece *piece, int64_t width,
                              pt_box wanted, void *out, int64_t *n_found, pt_error *err)
{
    pt_box held = without_needless_rows(piece->box);
    int64_t from = row_reaching(held, wanted.first), to = row_reaching(wanted, held.first);
    while (from < held.rows && to < wanted.rows) {
        pt_range source = row_of(held, from), target = row_of(wanted, to);
        pt_range both = pt_range_overlap(source, target);
        if (both.count)
            PT_TRY(pt_reader_read_bytes(
                reader, piece->file,
                piece->offset_bytes + (from * held.cols + both.first - source.first) * width,
                both.count * width,
                pt_offset(out, (to * wanted.cols + both.first - target.first) * width), err));
        *n_found += both.count;
        if (source.first + source.count < target.first + target.count)
            from++;
        else
            to++;
    }
    return PT_OK;
}

pt_status pt_reader_read(pt_reader *reader, const pt_saved_array *array, pt_box box, void *out,
                         pt_error *err)
{
    if (reader->megatron)
        return pt_megatron_read(reader->megatron, array, box, out, err);
    box = without_needless_rows(box);
    int64_t n_found = 0, end = box.first + (box.rows - 1) * box.pitch + box.cols;
    for (int64_t i = 0; i < array->n_pieces && array->pieces[i].box.first < end; i++)
        PT_TRY(read_overlap(reader, &array->pieces[i], pt_dtype_bytes(array->dtype), box, out,
                            &n_found, err));
    if (n_found == box.rows * box.cols)
        return PT_OK;
    return pt_fail(err, PT_ERR_INPUT,
                   "\"%s/" PT_MANIFEST "\" is damaged: the pieces of \"%s\" do not cover it once",
                   reader->folder, array->name);
}

pt_status pt_reader_read_floats(pt_reader *reader, const pt_saved_array *array, pt_box box,
                                float *out, pt_error *err)
{
    PT_TRY(pt_reader_read(reader, array, box, out, err));
    /* The values are converted to fp32 in place, so the loop runs from the end. */
    for (int64_t i = box.rows * box.cols - 1; i >= 0 && array->dtype != PT_F32; i--) {
        uint16_t bits;
        memcpy(&bits, pt_offset(out, 2 * i), sizeof bits);
        out[i] = array->dtype == PT_BF16 ? pt_bf16_to_f32(bits) : pt_f16_to_f32(bits);
    }
    return PT_OK;
}

pt_status pt_reader_read_weights(pt_reader *reader, const pt_tensor *tensor, pt_box box, float *out,
                                 pt_error *err)
{
    const pt_saved_array *array = pt_manifest_find(&reader->manifest, tensor->name);
    if (!array || array->rows != tensor->rows || array->cols != tensor->cols)
        return pt_fail(err, PT_ERR_INPUT,
                       "\"%s/" PT_MANIFEST "\" has no tensor \"%s\" of the model's shape",
                       reader->folder, tensor->name);
    return pt_reader_read_floats(reader, array, box, out, err);
}

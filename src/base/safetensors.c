#include "base/safetensors.h"

#include <assert.h>
#include <jansson.h>
#include <stdlib.h>

#include "base/count.h"
#include "base/file.h"
#include "base/text.h"

/* A file is the header's length, the header in JSON, and the tensors' bytes without gaps. */
enum { LENGTH_BYTES = 8, MAX_HEADER_BYTES = 100000000 /* The format's own limit. */ };

static const struct {
    const char *name;
    pt_dtype dtype;
} readable_dtypes[] = {{"F32", PT_F32}, {"BF16", PT_BF16}, {"F16", PT_F16}};

/* Returns the number of elements, or -1 if `shape` is no list of sizes or overflows. */
static int64_t parse_shape(pt_stored_tensor *tensor, pt_arena *arena, const json_t *shape)
{
    int64_t *sizes = PT_NEW(arena, int64_t, json_array_size(shape)), count = 1;
    tensor->shape = sizes;
    tensor->n_dims = (int64_t)json_array_size(shape);
    for (int64_t i = 0; i < tensor->n_dims; i++) {
        const json_t *size = json_array_get(shape, (size_t)i);
        sizes[i] = json_is_integer(size) ? json_integer_value(size) : -1;
        if (sizes[i] < 0 || __builtin_mul_overflow(count, sizes[i], &count))
            return -1;
    }
    return json_is_array(shape) ? count : -1;
}

static pt_status parse_entry(pt_stored_tensor *tensor, pt_arena *arena, json_t *entry,
                             int64_t data_offset_bytes, pt_error *err)
{
    const char *dtype_name;
    json_t *shape;
    json_int_t begin, end;
    if (json_unpack(entry, "{s:s, s:o, s:[II!]}", "dtype", &dtype_name, "shape", &shape,
                    "data_offsets", &begin, &end) != 0)
        return pt_fail(err, PT_ERR_INPUT, "its entry needs a dtype, a shape and two data_offsets");
    int64_t count = parse_shape(tensor, arena, shape);
    if (count < 0)
        return pt_fail(err, PT_ERR_INPUT, "its shape is not a list of possible sizes");
    if (begin < 0 || end < begin || end > INT64_MAX - data_offset_bytes)
        return pt_fail(err, PT_ERR_INPUT, "its data_offsets [%lld, %lld] are no range", begin, end);

    tensor->dtype_name = pt_arena_printf(arena, "%s", dtype_name);
    tensor->offset_bytes = data_offset_bytes + begin;
    tensor->bytes = end - begin;
    for (int i = 0; i < PT_LENGTH(readable_dtypes); i++)
        if (strcmp(dtype_name, readable_dtypes[i].name) == 0) {
            tensor->readable = true;
            tensor->dtype = readable_dtypes[i].dtype;
        }
    int64_t width = pt_dtype_bytes(tensor->dtype);
    if (tensor->readable && (tensor->bytes % width != 0 || tensor->bytes / width != count))
        return pt_fail(err, PT_ERR_INPUT, "it has %s bytes for %s elements of %s",
                       pt_text_count(tensor->bytes).text, pt_text_count(count).text, dtype_name);
    return PT_OK;
}

static int by_position(const void *left, const void *right)
{
    const pt_stored_tensor *a = left, *b = right;
    if (a->offset_bytes != b->offset_bytes)
        return a->offset_bytes < b->offset_bytes ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

/* Tensors [first, count) of `list` must tile the file from byte `at` to its end. */
static pt_status check_tiling(pt_stored_tensors *list, int64_t first, int64_t at,
                              const pt_file *file, pt_error *err)
{
    if (list->count > first)
        qsort(list->tensors + first, (size_t)(list->count - first), sizeof *list->tensors,
              by_position);
    for (int64_t i = first; i < list->count; i++) {
        const pt_stored_tensor *tensor = &list->tensors[i];
        if (tensor->offset_bytes != at)
            return pt_fail(err, PT_ERR_INPUT,
                           "\"%s\" is damaged: tensor \"%s\" starts at byte %s, but what precedes "
                           "it ends at byte %s",
                           file->path, tensor->name, pt_text_count(tensor->offset_bytes).text,
                           pt_text_count(at).text);
        at += tensor->bytes;
    }
    if (at != file->bytes)
        return pt_fail(err, PT_ERR_INPUT,
                       "\"%s\" is %s: it ends at byte %s, and its tensors at byte %s. Download or "
                       "copy it again.",
                       file->path, at > file->bytes ? "truncated" : "damaged",
                       pt_text_count(file->bytes).text, pt_text_count(at).text);
    return PT_OK;
}

static pt_status parse_header(pt_stored_tensors *list, pt_arena *arena, json_t *header,
                              int64_t data_offset_bytes, const pt_file *file, pt_error *err)
{
    int64_t first = list->count;
    const char *name;
    json_t *entry;
    json_object_foreach (header, name, entry) {
        if (strcmp(name, "__metadata__") == 0)
            continue;
        pt_stored_tensor *tensor = PT_PUSH(arena, list->tensors, list->count);
        tensor->name = pt_arena_printf(arena, "%s", name);
        tensor->path = file->path;
        tensor->file_bytes = file->bytes;
        if (parse_entry(tensor, arena, entry, data_offset_bytes, err) != PT_OK) {
            pt_error_context(err, "\"%s\" is damaged: tensor \"%s\"", file->path, name);
            return PT_ERR_INPUT;
        }
    }
    return check_tiling(list, first, data_offset_bytes, file, err);
}

static pt_status load_header(json_t **header, const pt_file *file, int64_t header_bytes,
                             pt_error *err)
{
    pt_arena scratch = {0};
    char *text = PT_NEW(&scratch, char, (size_t)header_bytes);
    json_error_t fault;
    pt_status status = pt_file_read(file, LENGTH_BYTES, header_bytes, text, err);
    if (status == PT_OK) {
        *header = json_loadb(text, (size_t)header_bytes, JSON_REJECT_DUPLICATES, &fault);
        if (!*header)
            status =
                pt_fail(err, PT_ERR_INPUT, "\"%s\" has a damaged header at byte %s: %s", file->path,
                        pt_text_count(LENGTH_BYTES + fault.position).text, fault.text);
    }
    pt_arena_free(&scratch);
    return status;
}

static pt_status measure_header(int64_t *header_bytes, const char *path, pt_error *err)
{
    pt_file_head head;
    PT_TRY(pt_file_read_head(&head, path, err));
    if (head.file_bytes == 0)
        return pt_fail(err, PT_ERR_INPUT, "\"%s\" is empty. Download or copy it again.", path);
    uint64_t length;
    memcpy(&length, head.data, sizeof length);
    if (length > MAX_HEADER_BYTES || (head.count > LENGTH_BYTES && head.data[LENGTH_BYTES] != '{'))
        return pt_fail(err, PT_ERR_INPUT,
                       "\"%s\" is not a safetensors file: it does not start with a length and a "
                       "JSON header. Download or convert it again.",
                       path);
    *header_bytes = (int64_t)length;
    if (LENGTH_BYTES + *header_bytes > head.file_bytes)
        return pt_fail(err, PT_ERR_INPUT,
                       "\"%s\" is truncated: it ends at byte %s, inside its header. Download or "
                       "copy it again.",
                       path, pt_text_count(head.file_bytes).text);
    return PT_OK;
}

pt_status pt_safetensors_list(pt_stored_tensors *list, pt_arena *arena, const char *path,
                              pt_error *err)
{
    int64_t header_bytes;
    pt_file file;
    PT_TRY(measure_header(&header_bytes, path, err));
    PT_TRY(pt_file_open(&file, path, err));
    json_t *header = NULL;
    pt_status status = load_header(&header, &file, header_bytes, err);
    if (status == PT_OK)
        status = parse_header(list, arena, header, LENGTH_BYTES + header_bytes, &file, err);
    json_decref(header);
    pt_file_close(&file);
    return status;
}

typedef pt_status reader(const pt_file *file, const pt_stored_tensor *tensor, int64_t first,
                         int64_t count, float *values, pt_error *err);

static pt_status read_flat(const pt_file *file, const pt_stored_tensor *tensor, int64_t first,
                           int64_t count, float *values, pt_error *err)
{
    int64_t width = pt_dtype_bytes(tensor->dtype), start = tensor->offset_bytes + first * width;
    if (tensor->dtype == PT_F32)
        return pt_file_read(file, start, count * width, values, err);

    uint16_t halves[32768];
    for (int64_t done = 0; done < count; done += PT_LENGTH(halves)) {
        int64_t n = pt_min(count - done, PT_LENGTH(halves));
        PT_TRY(pt_file_read(file, start + done * width, n * width, halves, err));
        bool is_bf16 = tensor->dtype == PT_BF16;
        for (int64_t i = 0; i < n; i++)
            values[done + i] = is_bf16 ? pt_bf16_to_f32(halves[i]) : pt_f16_to_f32(halves[i]);
    }
    return PT_OK;
}

/* Stored element [row, col] is element col * rows + row of the transpose, so a range of that is a
 * band of columns. A tile's column fills a cache line of `values`; its padding keeps the rows in
 * different cache sets. */
static pt_status read_columns(const pt_file *file, const pt_stored_tensor *matrix, int64_t first,
                              int64_t count, float *values, pt_error *err)
{
    enum { TILE_ROWS = 16, TILE_COLS = 2048 };
    float tile[TILE_ROWS][TILE_COLS + 16];
    int64_t rows = matrix->shape[0], cols = matrix->shape[1];
    int64_t end_col = pt_ceil_div(first + count, rows);

    for (int64_t row = 0; row < rows; row += TILE_ROWS)
        for (int64_t col = first / rows; col < end_col; col += TILE_COLS) {
            int64_t height = pt_min(rows - row, TILE_ROWS),
                    width = pt_min(end_col - col, TILE_COLS);
            for (int64_t r = 0; r < height; r++)
                PT_TRY(read_flat(file, matrix, (row + r) * cols + col, width, tile[r], err));
            for (int64_t c = 0; c < width; c++) {
                int64_t at = (col + c) * rows + row - first;
                for (int64_t r = pt_max(0, -at); r < height && at + r < count; r++)
                    values[at + r] = tile[r][c];
            }
        }
    return PT_OK;
}

static pt_status read_with(reader *read, const pt_stored_tensor *tensor, int64_t first,
                           int64_t count, float *values, pt_error *err)
{
    assert(tensor->readable && first >= 0 && count >= 0);
    assert((first + count) * pt_dtype_bytes(tensor->dtype) <= tensor->bytes);
    if (count == 0)
        return PT_OK;
    pt_file file;
    PT_TRY(pt_file_reopen(&file, tensor->path, tensor->file_bytes, err));
    pt_status status = read(&file, tensor, first, count, values, err);
    pt_file_close(&file);
    return status;
}

pt_status pt_safetensors_read(const pt_stored_tensor *tensor, int64_t first, int64_t count,
                              float *values, pt_error *err)
{
    return read_with(read_flat, tensor, first, count, values, err);
}

pt_status pt_safetensors_read_transposed(const pt_stored_tensor *matrix, int64_t first,
                                         int64_t count, float *values, pt_error *err)
{
    assert(matrix->n_dims == 2);
    return read_with(read_columns, matrix, first, count, values, err);
}

pt_status pt_safetensors_read_bytes(const pt_stored_tensor *tensor, int64_t first, int64_t count,
                                    void *bytes, pt_error *err)
{
    assert(first >= 0 && count >= 0 && first + count <= tensor->bytes);
    pt_file file;
    PT_TRY(pt_file_reopen(&file, tensor->path, tensor->file_bytes, err));
    pt_status status = pt_file_read(&file, tensor->offset_bytes + first, count, bytes, err);
    pt_file_close(&file);
    return status;
}

static json_t *entry_of(pt_stored_tensor *tensor, int64_t begin)
{
    json_t *shape = json_array();
    tensor->offset_bytes = begin;
    for (int64_t i = 0; i < tensor->n_dims; i++)
        json_array_append_new(shape, json_integer(tensor->shape[i]));
    return json_pack("{s:s, s:o, s:[II]}", "dtype", tensor->dtype_name, "shape", shape,
                     "data_offsets", (json_int_t)begin, (json_int_t)begin + tensor->bytes);
}

static const void *header_of(pt_arena *arena, pt_stored_tensor *tensors, int64_t count)
{
    json_t *header = json_pack("{s:{s:s}}", "__metadata__", "format", "pt");
    for (int64_t i = 0, at = 0; i < count; at += tensors[i++].bytes)
        json_object_set_new(header, tensors[i].name, entry_of(&tensors[i], at));
    int64_t bare = LENGTH_BYTES + (int64_t)json_dumpb(header, NULL, 0, JSON_COMPACT);
    int64_t length = pt_round_up(bare, PT_FILE_ALIGNMENT) - LENGTH_BYTES;
    char *text = memset(PT_NEW(arena, char, LENGTH_BYTES + length), ' ', LENGTH_BYTES + length);
    memcpy(text, &length, LENGTH_BYTES);
    json_dumpb(header, text + LENGTH_BYTES, (size_t)length, JSON_COMPACT);
    json_decref(header);
    for (int64_t i = 0; i < count; i++)
        tensors[i].offset_bytes += LENGTH_BYTES + length;
    return text;
}

const void *pt_safetensors_header(pt_arena *arena, pt_stored_tensor *tensors, int64_t count)
{
    for (pt_stored_tensor *tensor = tensors; tensor != tensors + count; tensor++) {
        int known = 0;
        while (readable_dtypes[known].dtype != tensor->dtype)
            known++;
        tensor->dtype_name = readable_dtypes[known].name;
        tensor->bytes = pt_dtype_bytes(tensor->dtype);
        for (int64_t i = 0; i < tensor->n_dims; i++)
            tensor->bytes *= tensor->shape[i];
    }
    return header_of(arena, tensors, count);
}

pt_status pt_safetensors_gather(const void **data, int64_t *bytes, pt_arena *arena,
                                pt_stored_tensors list, pt_error *err)
{
    assert(list.count > 0);
    pt_stored_tensor *placed = PT_NEW(arena, pt_stored_tensor, list.count);
    memcpy(placed, list.tensors, (size_t)list.count * sizeof *placed);
    const void *header = header_of(arena, placed, list.count);
    *bytes = placed[list.count - 1].offset_bytes + placed[list.count - 1].bytes;
    char *file = memcpy(PT_NEW(arena, char, *bytes), header, (size_t)placed[0].offset_bytes);
    *data = file;
    for (int64_t i = 0; i < list.count; i++)
        PT_TRY(pt_safetensors_read_bytes(&list.tensors[i], 0, placed[i].bytes,
                                         file + placed[i].offset_bytes, err));
    return PT_OK;
}

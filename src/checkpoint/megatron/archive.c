#include "checkpoint/megatron/archive.h"

#include <isa-l/crc.h>
#include <stdio.h>

#include "base/count.h"
#include "base/text.h"

/* The fixed sizes of ZIP's records, and their signatures. */
enum { LOCAL_BYTES = 30, ENTRY_BYTES = 46, END_BYTES = 22, LOCATOR_BYTES = 20, END64_BYTES = 56 };
enum { LOCAL = 0x04034b50, ENTRY = 0x02014b50, END = 0x06054b50, END64 = 0x06064b50 };
enum { MOST_DIRECTORY_BYTES = 16 << 20, MOST_PICKLE_BYTES = 64 << 20, ZIP64_FIELD = 1 };

uint32_t pt_torch_crc(uint32_t crc, const void *data, int64_t bytes)
{
    return crc32_gzip_refl(crc, data, (uint64_t)bytes);
}

static int64_t number_at(const uint8_t *record, int64_t offset, int bytes)
{
    uint64_t number = 0;
    memcpy(&number, record + offset, bytes);
    return number >> 60 ? INT64_C(1) << 60 : (int64_t)number; /* So sums cannot overflow. */
}

static pt_status damaged(const char *why, pt_error *err)
{
    return pt_fail(err, PT_ERR_INPUT, "%s", why);
}

static pt_status read_range(const pt_torch_archive *a, int64_t at, int64_t bytes, void *out,
                            pt_error *err)
{
    if (at < 0 || at + bytes > a->bytes)
        return damaged("it is cut short, or is no ZIP archive", err);
    return pt_file_read(a->file, a->offset_bytes + at, bytes, out, err);
}

/* PyTorch writes no comment, so the closing records end the archive. */
static pt_status read_directory(pt_torch_archive *a, pt_arena *arena, pt_error *err)
{
    uint8_t tail[END64_BYTES + LOCATOR_BYTES + END_BYTES];
    PT_TRY(read_range(a, a->bytes - PT_LENGTH(tail), PT_LENGTH(tail), tail, err));
    const uint8_t *end = tail + END64_BYTES + LOCATOR_BYTES;
    if (number_at(end, 0, 4) != END)
        return damaged("it is cut short, or is no ZIP archive", err);
    bool is_wide = number_at(tail, 0, 4) == END64;
    a->directory_bytes = is_wide ? number_at(tail, 40, 8) : number_at(end, 12, 4);
    if (a->directory_bytes > MOST_DIRECTORY_BYTES)
        return damaged("its ZIP directory is over 16 MiB", err);
    uint8_t *directory = PT_NEW(arena, uint8_t, a->directory_bytes);
    a->directory = directory;
    return read_range(a, is_wide ? number_at(tail, 48, 8) : number_at(end, 16, 4),
                      a->directory_bytes, directory, err);
}

/* Each number that 32 bits cannot hold is in the entry's ZIP64 field, in the order of `numbers`. */
static void widen(int64_t *numbers, int count, const uint8_t *extra, int64_t bytes)
{
    for (int64_t at = 0; at + 4 <= bytes; at += 4 + number_at(extra, at + 2, 2)) {
        int64_t next = at + 4;
        for (int i = 0; i < count && number_at(extra, at, 2) == ZIP64_FIELD; i++)
            if (numbers[i] == UINT32_MAX && next + 8 <= bytes)
                numbers[i] = number_at(extra, (next += 8) - 8, 8);
    }
}

static pt_status read_entry(pt_torch_member *out, const pt_torch_archive *a, const uint8_t *entry,
                            pt_error *err)
{
    enum { SIZE, PACKED_SIZE, OFFSET, N_NUMBERS };
    int64_t numbers[] = {[SIZE] = number_at(entry, 24, 4),
                         [PACKED_SIZE] = number_at(entry, 20, 4),
                         [OFFSET] = number_at(entry, 42, 4)};
    widen(numbers, N_NUMBERS, entry + ENTRY_BYTES + number_at(entry, 28, 2),
          number_at(entry, 30, 2));
    if (number_at(entry, 10, 2) || numbers[SIZE] != numbers[PACKED_SIZE])
        return damaged("a member of its ZIP archive is compressed", err);
    uint8_t local[LOCAL_BYTES];
    PT_TRY(read_range(a, numbers[OFFSET], LOCAL_BYTES, local, err));
    int64_t first =
        numbers[OFFSET] + LOCAL_BYTES + number_at(local, 26, 2) + number_at(local, 28, 2);
    if (number_at(local, 0, 4) != LOCAL || first + numbers[SIZE] > a->bytes)
        return damaged("a member of its ZIP archive is not where the directory says", err);
    *out = (pt_torch_member){.offset_bytes = a->offset_bytes + first,
                             .bytes = numbers[SIZE],
                             .crc = (uint32_t)number_at(entry, 16, 4)};
    return PT_OK;
}

/* All members lie in one folder, which may have any name. Returns NULL if there is none. */
static const uint8_t *find_entry(const pt_torch_archive *a, const char *name)
{
    for (int64_t at = 0, bytes; at + ENTRY_BYTES <= a->directory_bytes; at += bytes) {
        const uint8_t *entry = a->directory + at, *path = entry + ENTRY_BYTES;
        int64_t length = number_at(entry, 28, 2);
        bytes = ENTRY_BYTES + length + number_at(entry, 30, 2) + number_at(entry, 32, 2);
        if (number_at(entry, 0, 4) != ENTRY || at + bytes > a->directory_bytes)
            break;
        const uint8_t *slash = memchr(path, '/', (size_t)length);
        if (slash && (size_t)(path + length - slash - 1) == strlen(name) &&
            memcmp(slash + 1, name, strlen(name)) == 0)
            return entry;
    }
    return NULL;
}

static pt_status find_member(pt_torch_member *out, const pt_torch_archive *a, const char *name,
                             pt_error *err)
{
    const uint8_t *entry = find_entry(a, name);
    return entry ? read_entry(out, a, entry, err)
                 : pt_fail(err, PT_ERR_INPUT, "its ZIP archive lacks %s", name);
}

pt_status pt_torch_open(pt_torch_archive *out, pt_arena *arena, const pt_file *file,
                        int64_t offset_bytes, int64_t bytes, pt_error *err)
{
    *out = (pt_torch_archive){.file = file, .offset_bytes = offset_bytes, .bytes = bytes};
    if (offset_bytes + bytes > file->bytes)
        return pt_fail(err, PT_ERR_INPUT, "it is cut short, with %s bytes of at least %s",
                       pt_text_count(file->bytes).text, pt_text_count(offset_bytes + bytes).text);
    PT_TRY(read_directory(out, arena, err));
    const uint8_t *order = find_entry(out, "byteorder");
    if (order && number_at(order, 24, 4) == (int64_t)strlen("big"))
        return damaged("its numbers are big-endian", err);
    pt_torch_member pickle;
    PT_TRY(find_member(&pickle, out, "data.pkl", err));
    if (pickle.bytes > MOST_PICKLE_BYTES)
        return damaged("its pickle is over 64 MiB", err);
    uint8_t *data = PT_NEW(arena, uint8_t, pickle.bytes);
    PT_TRY(pt_file_read(file, pickle.offset_bytes, pickle.bytes, data, err));
    if (pickle.crc && pickle.crc != pt_torch_crc(0, data, pickle.bytes))
        return damaged("the checksum of its pickle does not hold", err);
    return pt_pickle_read(&out->root, arena, data, pickle.bytes, err);
}

int pt_torch_dims(int64_t *out, const pt_py *tuple, int64_t filler)
{
    int64_t counts[PT_TORCH_DIMS];
    int count = pt_py_counts(counts, PT_TORCH_DIMS, tuple);
    for (int i = 0; i < PT_TORCH_DIMS && count >= 0; i++)
        out[i] = i < PT_TORCH_DIMS - count ? filler : counts[i - (PT_TORCH_DIMS - count)];
    return count;
}

static pt_dtype dtype_of(const pt_py *storage)
{
    return pt_py_is(storage, "FloatStorage")      ? PT_F32
           : pt_py_is(storage, "BFloat16Storage") ? PT_BF16
           : pt_py_is(storage, "HalfStorage")     ? PT_F16
           : pt_py_is(storage, "DoubleStorage")   ? PT_F64
                                                  : PT_BYTE;
}

pt_status pt_torch_locate(pt_torch_tensor *out, const pt_torch_archive *archive, const pt_py *value,
                          pt_error *err)
{
    /* _rebuild_tensor_v2(("storage", type, key, ...), offset, sizes, strides, ...) */
    const pt_py *call = pt_py_part_of(value, PT_PY_ARGUMENTS), *id = pt_py_item(call, 0);
    const pt_py *key = pt_py_item(id, 2);
    *out = (pt_torch_tensor){.dtype = dtype_of(pt_py_item(id, 1)),
                             .is_int64 = pt_py_is(pt_py_item(id, 1), "LongStorage"),
                             .first = pt_py_count(pt_py_item(call, 1))};
    int n_dims = pt_torch_dims(out->sizes, pt_py_item(call, 2), 1);
    if (!pt_py_is(pt_py_part_of(value, PT_PY_CLASS), "_rebuild_tensor_v2") || !key ||
        key->kind != PT_PY_TEXT || out->first < 0 || n_dims < 0 ||
        pt_torch_dims(out->strides, pt_py_item(call, 3), 0) != n_dims)
        return damaged("it holds no plain tensor", err);
    char name[64];
    snprintf(name, sizeof name, "data/%.*s", key->count, key->text);
    PT_TRY(find_member(&out->storage, archive, name, err));
    double last = (double)out->first;
    for (int i = 0; i < PT_TORCH_DIMS; i++)
        last += (double)pt_max(out->sizes[i] - 1, 0) * (double)out->strides[i];
    int64_t n_held = out->storage.bytes / (out->is_int64 ? 8 : pt_dtype_bytes(out->dtype));
    return last < (double)n_held ? PT_OK : damaged("a tensor reaches beyond its storage", err);
}

double pt_torch_number(const pt_torch_archive *archive, const pt_py *value, double otherwise)
{
    if (value && value->kind == PT_PY_NUMBER)
        return value->number;
    pt_torch_tensor tensor;
    pt_error ignored;
    if (pt_torch_locate(&tensor, archive, value, &ignored) != PT_OK ||
        (tensor.dtype == PT_BYTE && !tensor.is_int64))
        return otherwise;
    union {
        int64_t whole;
        double real;
    } bits;
    int64_t width = tensor.is_int64 ? 8 : pt_dtype_bytes(tensor.dtype);
    if (pt_file_read(archive->file, tensor.storage.offset_bytes + tensor.first * width, width,
                     &bits, &ignored) != PT_OK)
        return otherwise;
    return tensor.is_int64 ? (double)bits.whole : pt_dtype_load(tensor.dtype, &bits, 0);
}

/* An event file starts with an event that names its version. Pairs of events follow: scalars by
 * update, and by samples. */
#include "report/event_file.h"

#include <assert.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

/* A frame is a length, its checksum, the event, and its checksum. */
enum { LENGTH_BYTES = 8, CHECKSUM_BYTES = 4 };

/* Protobuf's wire types. A field's key is its number and its wire type. */
enum { VARINT = 0, FIXED64 = 1, SIZED = 2, FIXED32 = 5 };
enum {
    EVENT_TIME = 1 << 3 | FIXED64,
    EVENT_STEP = 2 << 3 | VARINT,
    EVENT_VERSION = 3 << 3 | SIZED,
    EVENT_SUMMARY = 5 << 3 | SIZED,
    SUMMARY_VALUE = 1 << 3 | SIZED,
    VALUE_TAG = 1 << 3 | SIZED,
    VALUE_NUMBER = 2 << 3 | FIXED32,
};

/* The step's offset in an event, after the time and both keys. */
enum { STEP_AT = 1 + sizeof(double) + 1 };

typedef struct {
    size_t count;
    uint8_t data[256 * PT_MOST_SCALARS];
} message;

static void put(message *to, const void *data, size_t count)
{
    assert(to->count + count <= sizeof to->data);
    memcpy(to->data + to->count, data, count);
    to->count += count;
}

static void put_varint(message *to, uint64_t number)
{
    for (; number >= 0x80; number >>= 7)
        put(to, &(uint8_t){(uint8_t)(number | 0x80)}, 1);
    put(to, &(uint8_t){(uint8_t)number}, 1);
}

static void put_field(message *to, int key, const void *data, size_t count)
{
    put_varint(to, (uint64_t)key);
    if ((key & 7) == SIZED)
        put_varint(to, count);
    put(to, data, count);
}

/* CRC-32C, rotated and offset as the format asks. */
static uint32_t checksum(const void *data, size_t count)
{
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < count; i++) {
        crc ^= ((const uint8_t *)data)[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1) * 0x82f63b78u;
    }
    crc = ~crc;
    return (crc >> 15 | crc << 17) + 0xa282ead8u;
}

static void put_event(message *to, int64_t step, int key, const void *data, size_t count)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    double seconds = (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
    message event = {0};
    put_field(&event, EVENT_TIME, &seconds, sizeof seconds);
    put_varint(&event, EVENT_STEP);
    put_varint(&event, (uint64_t)step);
    put_field(&event, key, data, count);

    uint64_t length = event.count;
    put(to, &length, LENGTH_BYTES);
    put(to, &(uint32_t){checksum(&length, LENGTH_BYTES)}, CHECKSUM_BYTES);
    put(to, event.data, event.count);
    put(to, &(uint32_t){checksum(event.data, event.count)}, CHECKSUM_BYTES);
}

static void put_scalars(message *to, const pt_scalars *scalars, bool by_samples)
{
    message summary = {0};
    for (int i = 0; i < scalars->count; i++) {
        if (by_samples && !scalars->items[i].is_also_by_samples)
            continue;
        char tag[PT_MOST_TAG_BYTES + 1];
        snprintf(tag, sizeof tag, "%s%s", scalars->items[i].tag, by_samples ? " vs samples" : "");
        message value = {0};
        put_field(&value, VALUE_TAG, tag, strlen(tag));
        put_field(&value, VALUE_NUMBER, &(float){(float)scalars->items[i].value}, sizeof(float));
        put_field(&summary, SUMMARY_VALUE, value.data, value.count);
    }
    put_event(to, by_samples ? scalars->consumed_samples : scalars->iteration, EVENT_SUMMARY,
              summary.data, summary.count);
}

pt_status pt_event_file_create(pt_output *out, const char *path, pt_error *err)
{
    PT_TRY(pt_output_create(out, path, err));
    const char *version = "brain.Event:2";
    message frame = {0};
    put_event(&frame, 0, EVENT_VERSION, version, strlen(version));
    return pt_output_write(out, frame.data, (int64_t)frame.count, err);
}

pt_status pt_event_file_write(pt_output *file, const pt_scalars *scalars, pt_error *err)
{
    message frames = {0};
    put_scalars(&frames, scalars, false);
    put_scalars(&frames, scalars, true);
    return pt_output_write(file, frames.data, (int64_t)frames.count, err);
}

/* Returns false at the end of the file, and at a frame that was cut short. */
static bool read_event(message *event, FILE *file)
{
    uint64_t length;
    uint32_t sum;
    if (!fread(&length, LENGTH_BYTES, 1, file) || !fread(&sum, CHECKSUM_BYTES, 1, file) ||
        sum != checksum(&length, LENGTH_BYTES) || length > sizeof event->data)
        return false;
    event->count = length;
    return fread(event->data, length, 1, file) && fread(&sum, CHECKSUM_BYTES, 1, file);
}

static int64_t step_of(const message *event)
{
    uint64_t step = 0;
    for (size_t at = STEP_AT, shift = 0; at < event->count && shift < 63; at++, shift += 7) {
        step |= (uint64_t)(event->data[at] & 0x7f) << shift;
        if (event->data[at] < 0x80)
            break;
    }
    return (int64_t)step;
}

pt_status pt_event_file_measure(pt_event_extent *out, const char *path, int64_t iteration,
                                int n_tags, const char *const *tags, bool *has, pt_error *err)
{
    FILE *file = fopen(path, "rb");
    if (!file)
        return pt_fail(err, PT_ERR_RUN, "could not open \"%s\": %s", path, strerror(errno));
    message event, other;
    *out = (pt_event_extent){0};
    bool has_version = read_event(&other, file);
    while (has_version && read_event(&event, file) && read_event(&other, file)) {
        out->has_later = step_of(&event) > iteration;
        if (out->has_later)
            break;
        out->bytes = ftello(file);
        for (int i = 0; i < n_tags && step_of(&event) == iteration; i++)
            has[i] |= memmem(event.data, event.count, tags[i], strlen(tags[i])) != NULL;
    }
    bool is_read = !ferror(file);
    fclose(file);
    return is_read ? PT_OK
                   : pt_fail(err, PT_ERR_RUN, "could not read \"%s\": %s", path, strerror(errno));
}

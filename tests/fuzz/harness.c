#include "fuzz/harness.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/count.h"
#include "base/file.h"
#include "base/random.h"
#include "support/wrap.h"

/* libFuzzer has no header for C. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t bytes, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t bytes, size_t room);

void fuzz_require(bool holds, const char *message)
{
    if (holds)
        return;
    fprintf(stderr, "fuzz: %s\n", message);
    abort();
}

bool fuzz_accepted(pt_status status, const pt_error *err)
{
    fuzz_require(status == PT_OK || (status == PT_ERR_INPUT && *err->message), err->message);
    return status == PT_OK;
}

fuzz_input fuzz_split(fuzz_input *input, const char *separator)
{
    char *at = memmem(input->data, input->bytes, separator, strlen(separator));
    if (!at)
        return (fuzz_input){0};
    size_t rest = input->bytes - (size_t)(at - input->data) - strlen(separator);
    input->bytes = (size_t)(at - input->data);
    *at = '\0';
    return (fuzz_input){at + strlen(separator), rest};
}

void fuzz_write(const char *name, fuzz_input content)
{
    unlink(name); /* Truncating would wait for the disk. */
    if (!content.data)
        return;
    FILE *file = fopen(name, "wb");
    fuzz_require(file && fwrite(content.data, 1, content.bytes, file) == content.bytes &&
                     fclose(file) == 0,
                 "cannot write to the scratch folder");
}

/* AddressSanitizer sees a read beyond a copy on the heap, but not beyond a mapped file. */
WRAP(void, pt_file_unmap, pt_mapping *mapping)
{
    free((void *)mapping->data);
    *mapping = (pt_mapping){0};
}

WRAP(pt_status, pt_file_map, pt_mapping *out, const char *path, pt_error *err)
{
    pt_mapping mapped;
    PT_TRY(real_pt_file_map(&mapped, path, err));
    *out = mapped;
    out->data = memcpy(malloc((size_t)mapped.bytes), mapped.data, (size_t)mapped.bytes);
    real_pt_file_unmap(&mapped);
    return PT_OK;
}

/* The working folder is two levels deep, so that .. is scratch too. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    mkdir("scratch", 0700);
    mkdir("scratch/inner", 0700);
    fuzz_require(chdir("scratch/inner") == 0, "cannot enter the scratch folder");
    pt_arena arena = {0};
    fuzz(&arena, (fuzz_input){memcpy(PT_NEW(&arena, char, bytes + 1), data, bytes), bytes});
    pt_arena_free(&arena);
    fuzz_require(chdir("../..") == 0, "cannot leave the scratch folder");
    return 0;
}

const char *fuzz_edge_number(uint64_t random)
{
    /* clang-format off */
    static const char *const numbers[] = {
        "0", "1", "2", "3", "4", "8", "-1", "64", "4096", "65536", "0.5", "1e-30", "1e38", "1e300",
        "2147483647", "2147483648", "4294967296", "9000000000000000", "72057594037927935",
        "9223372036854775807", "-9223372036854775808", "null", "[]", "\"inf\""};
    /* clang-format on */
    return numbers[random % PT_LENGTH(numbers)];
}

/* Most changes of a byte only break a text's syntax. */
__attribute__((weak)) size_t fuzz_mutate(char *data, size_t bytes, size_t room, uint64_t random)
{
    size_t first = bytes ? random % bytes : 0;
    while (first < bytes &&
           !(isdigit((unsigned char)data[first]) && first && strchr(" ,:[", data[first - 1])))
        first++;
    size_t end = first;
    while (end < bytes && data[end] && strchr("0123456789.e+-", data[end]))
        end++;
    const char *number = fuzz_edge_number(random >> 32);
    size_t length = strlen(number), total = bytes - (end - first) + length;
    if (first == end || total > room)
        return LLVMFuzzerMutate((uint8_t *)data, bytes, room);
    memmove(data + first + length, data + end, bytes - end);
    memcpy(data + first, number, length); /* NOLINT(bugprone-not-null-terminated-result) */
    return total;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t bytes, size_t room, unsigned seed)
{
    return pt_random_at(seed, 0) % 3 ? fuzz_mutate((char *)data, bytes, room, pt_random_at(seed, 1))
                                     : LLVMFuzzerMutate(data, bytes, room);
}

static fuzz_input joined(pt_arena *arena, fuzz_input header, fuzz_input tensors)
{
    uint64_t length = header.bytes;
    size_t bytes = sizeof length + header.bytes + tensors.bytes;
    char *data = PT_NEW(arena, char, bytes), *end = mempcpy(data, &length, sizeof length);
    memcpy(mempcpy(end, header.data, header.bytes), tensors.data, tensors.bytes);
    return (fuzz_input){data, bytes};
}

void fuzz_write_safetensors(pt_arena *arena, fuzz_input input)
{
    fuzz_input tensors = fuzz_split(&input, FUZZ_PARTS);
    fuzz_write("model.safetensors", tensors.data ? joined(arena, input, tensors) : input);
}

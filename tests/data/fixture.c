#include "data/fixture.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

pt_config *config_for(const char *path, int64_t seq_length)
{
    pt_config *config = PT_NEW(test_arena(), pt_config, 1);
    config->model.vocab_size = 256;
    config->dataset = (pt_dataset_config){
        .data_path = path, .mock = !path, .seq_length = seq_length, .eod_id = -1, .split = {1}};
    return config;
}

void set_split(pt_config *config, double train, double valid, double test)
{
    double sum = train + valid + test;
    config->dataset.split[PT_TRAIN] = train / sum;
    config->dataset.split[PT_VALID] = valid / sum;
    config->dataset.split[PT_TEST] = test / sum;
}

pt_dataset *open_dataset(const pt_config *config)
{
    pt_dataset *dataset = NULL;
    pt_error err;
    assert_ok(pt_dataset_open(&dataset, config, &err), err);
    return dataset;
}

static pt_dataset **lasting;
static int n_lasting;

static void close_lasting(void)
{
    while (n_lasting)
        pt_dataset_close(lasting[--n_lasting]);
}

pt_dataset *lasting_dataset(const pt_config *config)
{
    pt_dataset *dataset = open_dataset(config);
    if (!n_lasting)
        atexit(close_lasting);
    *PT_PUSH(test_arena(), lasting, n_lasting) = dataset;
    return dataset;
}

static int32_t *new_sample(const pt_config *config)
{
    return PT_NEW(test_arena(), int32_t, (size_t)config->dataset.seq_length + 1);
}

const int32_t *read_sample(const pt_dataset *dataset, const pt_config *config, pt_split split,
                           int64_t number)
{
    int32_t *tokens = new_sample(config);
    pt_error err;
    assert_ok(pt_dataset_read(dataset, split, number, tokens, &err), err);
    return tokens;
}

const char *order_of(const pt_config *config, pt_split split, int64_t first, int count)
{
    pt_dataset *dataset = open_dataset(config);
    char *order = PT_NEW(test_arena(), char, (size_t)count + 1);
    for (int i = 0; i < count; i++)
        order[i] = (char)read_sample(dataset, config, split, first + i)[0];
    pt_dataset_close(dataset);
    return order;
}

const char *refusal(const pt_config *config)
{
    pt_dataset *dataset = NULL;
    pt_error err = {{0}};
    pt_status status = pt_dataset_open(&dataset, config, &err);
    for (int64_t i = 0; status == PT_OK && i < pt_dataset_samples(dataset, PT_TRAIN); i++)
        status = pt_dataset_read(dataset, PT_TRAIN, i, new_sample(config), &err);
    pt_dataset_close(dataset);
    cr_expect_eq(status, PT_ERR_INPUT, "%s was not refused", config->dataset.data_path);
    return text_of("%s", err.message);
}

void expect_split(const pt_config *config, pt_split split, const int64_t *tokens, int64_t count)
{
    pt_dataset *dataset = open_dataset(config);
    int64_t length = config->dataset.seq_length, n_samples = count ? (count - 1) / length : 0;
    cr_assert_eq(pt_dataset_samples(dataset, split), n_samples,
                 "split %d has %" PRId64 " samples, not %" PRId64, split,
                 pt_dataset_samples(dataset, split), n_samples);
    int64_t n_wrong = 0;
    for (int64_t i = 0; i < n_samples; i++) {
        const int32_t *sample = read_sample(dataset, config, split, i);
        for (int64_t t = 0; t <= length; t++)
            n_wrong += sample[t] != tokens[i * length + t];
    }
    cr_expect_eq(n_wrong, 0, "wrong tokens from %s", config->dataset.data_path);
    pt_dataset_close(dataset);
}

void patch_file(const char *path, int64_t offset_bytes, const void *bytes, size_t count)
{
    int file = open(path, O_WRONLY);
    cr_assert_eq(pwrite(file, bytes, count, offset_bytes), (ssize_t)count, "cannot write %s", path);
    close(file);
}

const char *warning_of(const pt_config *config)
{
    pt_dataset *dataset = open_dataset(config);
    const char *warning = pt_dataset_warning(dataset, test_arena());
    pt_dataset_close(dataset);
    return warning ? warning : "";
}

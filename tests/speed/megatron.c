/* Measures loading a Megatron checkpoint from the page cache, against a plain read of its files, in
 * processor time. It is no test, and is built only on request: bench-megatron CONFIG KEY=VALUE...
 * `scripts/peer/run megatron_checkpoints FOLDER` writes checkpoints for it. */
#include <glob.h>
#include <stdlib.h>
#include <time.h>

#include "base/text.h"
#include "config/load.h"
#include "device/cpu/cpu.h"
#include "train/trainer.h"

enum { N_ROUNDS = 9 };

static double processor_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Reads the files one after another into `to`, or only counts their bytes if that is NULL. */
static pt_status read_plainly(const glob_t *paths, char *to, int64_t *bytes, pt_error *err)
{
    *bytes = 0;
    for (size_t i = 0; i < paths->gl_pathc; i++) {
        pt_file file;
        PT_TRY(pt_file_open(&file, paths->gl_pathv[i], err));
        pt_status status = to ? pt_file_read(&file, 0, file.bytes, to + *bytes, err) : PT_OK;
        *bytes += (file.bytes + PT_FILE_ALIGNMENT - 1) / PT_FILE_ALIGNMENT * PT_FILE_ALIGNMENT;
        pt_file_close(&file);
        PT_TRY(status);
    }
    return PT_OK;
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static pt_status measure(pt_arena *arena, const pt_config *config, pt_error *err)
{
    pt_device *device;
    pt_comm comm = {.world_size = 1};
    pt_inputs inputs;
    pt_trainer trainer;
    PT_TRY(pt_cpu_open(&device, (pt_cpu_options){.threads = 1}, err));
    PT_TRY(pt_inputs_open(&inputs, pt_plan_build(arena, config), err));
    PT_TRY(pt_trainer_open(&trainer, arena, &inputs, device, &comm, err));
    glob_t paths;
    if (glob(pt_arena_printf(arena, "%s/*.distcp", trainer.origin.folder), 0, NULL, &paths) != 0)
        return pt_fail(err, PT_ERR_INPUT, "the run starts from no checkpoint of Megatron's");
    int64_t bytes;
    void *to;
    PT_TRY(read_plainly(&paths, NULL, &bytes, err));
    PT_TRY(device->api->alloc(device, PT_STAGING_MEMORY, bytes, &to, err));
    PT_TRY(read_plainly(&paths, to, &bytes, err));
    double ratios[N_ROUNDS], rates[N_ROUNDS];
    for (int round = 0; round < N_ROUNDS; round++) {
        double began = processor_seconds();
        PT_TRY(pt_resume(&(pt_origin){0}, arena, &trainer.executor, &inputs, err));
        double loaded = processor_seconds();
        PT_TRY(read_plainly(&paths, to, &bytes, err));
        ratios[round] = (processor_seconds() - loaded) / (loaded - began);
        rates[round] = (double)bytes / (loaded - began) / 1e9;
    }
    qsort(ratios, N_ROUNDS, sizeof *ratios, ascending);
    qsort(rates, N_ROUNDS, sizeof *rates, ascending);
    printf("%s at %.2f GB/s, %.2f (%.2f-%.2f) of a plain read's speed; medians of %d\n",
           pt_text_bytes((double)bytes).text, rates[N_ROUNDS / 2], ratios[N_ROUNDS / 2], ratios[0],
           ratios[N_ROUNDS - 1], N_ROUNDS);
    return PT_OK;
}

int main(int argc, const char *const *argv)
{
    if (argc < 3) {
        fputs("usage: bench-megatron CONFIG checkpoint.load=FOLDER [KEY=VALUE...]\n", stderr);
        return PT_ERR_USAGE;
    }
    pt_arena arena = {0};
    pt_findings findings = {0};
    pt_config_request request = {.files = argv + 1,
                                 .n_files = 1,
                                 .overrides = argv + 2,
                                 .n_overrides = argc - 2,
                                 .world_size = 1};
    const pt_config *config = pt_config_load(&arena, &request, &findings);
    pt_findings_print(&findings, stderr);
    pt_error err = {{0}};
    pt_status status = config ? measure(&arena, config, &err) : PT_ERR_INPUT;
    if (status != PT_OK)
        fprintf(stderr, "%s\n", err.message);
    return status;
}

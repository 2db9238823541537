/* Measures saving and loading against a plain write, read and copy of as many bytes. It is no test,
 * and is built only on request: bench-checkpoint FOLDER [KEY=VALUE...]. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/count.h"
#include "base/output.h"
#include "checkpoint/format/folder.h"
#include "checkpoint/state/saver.h"
#include "config/load.h"
#include "device/cpu/cpu.h"
#include "train/trainer.h"

enum { N_ROUNDS = 5, CHUNK_BYTES = 8 << 20 };
enum { SAVE, WRITE, COLD_LOAD, COLD_READ, WARM_LOAD, WARM_READ, STALL, COPY, N_TIMES };

typedef struct {
    pt_arena arena;
    const char *folder, *plain;
    pt_device *device;
    pt_comm comm;
    pt_inputs inputs;
    pt_trainer trainer;
    int64_t bytes;
    char *from, *to;
    double seconds[N_TIMES][N_ROUNDS];
} bench;

#define TIMED(b, which, round, call)                                                               \
    do {                                                                                           \
        double began = pt_clock_seconds();                                                         \
        PT_TRY(call);                                                                              \
        (b)->seconds[which][round] = pt_clock_seconds() - began;                                   \
    } while (0)

static pt_status write_plainly(const bench *b, pt_error *err)
{
    pt_output out;
    PT_TRY(pt_output_create(&out, b->plain, err));
    pt_status status = PT_OK;
    for (int64_t at = 0; at < b->bytes && status == PT_OK; at += CHUNK_BYTES)
        status = pt_output_write(&out, b->from + at, pt_min(CHUNK_BYTES, b->bytes - at), err);
    return pt_output_close(&out, status, err);
}

static pt_status read_plainly(const bench *b, pt_error *err)
{
    pt_file file;
    PT_TRY(pt_file_open(&file, b->plain, err));
    pt_status status = pt_file_read(&file, 0, b->bytes, b->to, err);
    pt_file_close(&file);
    return status;
}

static pt_status copy_plainly(const bench *b)
{
    memcpy(b->to, b->from, (size_t)b->bytes);
    return PT_OK;
}

static void drop_from_cache(const char *path)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return;
    posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
    close(descriptor);
}

static pt_status load(bench *b, pt_error *err)
{
    return pt_resume(&(pt_origin){0}, &b->arena, &b->trainer.executor, &b->inputs, err);
}

static pt_save_request request_for(pt_progress progress)
{
    return (pt_save_request){.progress = progress, .metrics_descriptor = -1};
}

static pt_status save_to_the_end(pt_saver *saver, pt_progress progress, pt_error *err)
{
    PT_TRY(pt_saver_save(saver, request_for(progress), err));
    return pt_saver_finish(saver, err);
}

static pt_status measure_round(bench *b, pt_saver *direct, pt_saver *copying, int round,
                               pt_error *err)
{
    pt_progress progress = pt_trainer_progress(&b->trainer);
    const char *saved = pt_folder_path(&b->arena, b->folder, progress.iteration);
    TIMED(b, STALL, round, pt_saver_save(copying, request_for(progress), err));
    PT_TRY(pt_saver_finish(copying, err));
    TIMED(b, COPY, round, copy_plainly(b));
    PT_TRY(pt_output_remove(saved, err));

    sync();
    TIMED(b, SAVE, round, save_to_the_end(direct, progress, err));
    TIMED(b, WRITE, round, write_plainly(b, err));
    drop_from_cache(pt_arena_printf(&b->arena, "%s/part-00000.safetensors", saved));
    TIMED(b, COLD_LOAD, round, load(b, err));
    TIMED(b, WARM_LOAD, round, load(b, err));
    drop_from_cache(b->plain);
    TIMED(b, COLD_READ, round, read_plainly(b, err));
    TIMED(b, WARM_READ, round, read_plainly(b, err));
    PT_TRY(pt_output_remove(b->plain, err));
    return pt_output_remove(saved, err);
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void report(const bench *b, const char *name, int ours)
{
    double ratios[N_ROUNDS], seconds[N_ROUNDS];
    for (int i = 0; i < N_ROUNDS; i++) {
        ratios[i] = b->seconds[ours + 1][i] / b->seconds[ours][i];
        seconds[i] = b->seconds[ours][i];
    }
    qsort(ratios, N_ROUNDS, sizeof *ratios, ascending);
    qsort(seconds, N_ROUNDS, sizeof *seconds, ascending);
    fprintf(stderr, "%-44s %6.2f GB/s, %.2f (%.2f-%.2f) of its speed\n", name,
            (double)b->bytes / seconds[N_ROUNDS / 2] / 1e9, ratios[N_ROUNDS / 2], ratios[0],
            ratios[N_ROUNDS - 1]);
}

static double peak_mib(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (double)usage.ru_maxrss / 1024;
}

static pt_status fill(bench *b, char **out, pt_error *err)
{
    void *memory = NULL;
    PT_TRY(b->device->api->alloc(b->device, PT_STAGING_MEMORY, b->bytes, &memory, err));
    *out = memory;
    for (int64_t i = 0; i < b->bytes / 8; i++)
        ((uint64_t *)memory)[i] = pt_random_mix((uint64_t)i);
    return PT_OK;
}

static pt_status measure(bench *b, pt_config *config, pt_error *err)
{
    PT_TRY(pt_inputs_open(&b->inputs, pt_plan_build(&b->arena, config), err));
    PT_TRY(pt_trainer_open(&b->trainer, &b->arena, &b->inputs, b->device, &b->comm, err));
    PT_TRY(pt_trainer_queue(&b->trainer, err));
    PT_TRY(pt_trainer_collect(&b->trainer, &(pt_update_result){0}, err));

    pt_saver direct, copying;
    PT_TRY(pt_saver_open(&direct, &b->arena, &b->trainer.executor, &b->trainer.origin, err));
    PT_TRY(save_to_the_end(&direct, pt_trainer_progress(&b->trainer), err));
    double before_mib = peak_mib();
    PT_TRY(load(b, err));
    double extra_mib = peak_mib() - before_mib;
    pt_reader reader;
    const char *saved = pt_folder_path(&b->arena, b->folder, 1);
    PT_TRY(pt_reader_open(&reader, saved, err));
    b->bytes = reader.manifest.files[0].bytes;
    pt_reader_close(&reader);
    PT_TRY(pt_output_remove(saved, err));

    config->checkpoint.async_save = true;
    PT_TRY(pt_saver_open(&copying, &b->arena, &b->trainer.executor, &b->trainer.origin, err));
    PT_TRY(fill(b, &b->from, err));
    PT_TRY(fill(b, &b->to, err));
    for (int round = 0; round < N_ROUNDS; round++)
        PT_TRY(measure_round(b, &direct, &copying, round, err));
    fprintf(stderr, "%s; medians of %d\n", pt_text_bytes((double)b->bytes).text, N_ROUNDS);
    report(b, "saving, against a write and sync:", SAVE);
    report(b, "loading from the disk, against a read:", COLD_LOAD);
    report(b, "loading from the page cache, against a read:", WARM_LOAD);
    report(b, "an asynchronous save's stall, against a copy:", STALL);
    fprintf(stderr, "loading raised the peak memory by %.1f MiB\n", extra_mib);
    return PT_OK;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        fputs("usage: bench-checkpoint EMPTY_FOLDER [KEY=VALUE...]\n", stderr);
        return PT_ERR_USAGE;
    }
    bench b = {.folder = argv[1], .comm.world_size = 1};
    b.plain = pt_arena_printf(&b.arena, "%s/plain", b.folder);
    const char **words = PT_NEW(&b.arena, const char *, argc + 4);
    int n_words = 0;
    words[n_words++] = "model={num_layers: 12, hidden_size: 768, num_attention_heads: 12, "
                       "vocab_size: 50257, seq_length: 8}";
    words[n_words++] = "train={train_iters: 1, micro_batch_size: 1, global_batch_size: 1}";
    words[n_words++] = "optimizer.lr=1e-4";
    words[n_words++] = "dataset.mock=true";
    words[n_words++] = pt_arena_printf(&b.arena, "checkpoint.save=%s", b.folder);
    for (int i = 2; i < argc; i++)
        words[n_words++] = argv[i];

    pt_findings findings = {0};
    pt_config_request request = {.overrides = words, .n_overrides = n_words, .world_size = 1};
    const pt_config *loaded = pt_config_load(&b.arena, &request, &findings);
    if (!loaded) {
        pt_findings_print(&findings, stderr);
        return PT_ERR_INPUT;
    }
    pt_config config = *loaded;
    pt_error err = {{0}};
    pt_status status = pt_folder_claim(&(int){0}, b.folder, &err);
    if (status == PT_OK)
        status = pt_cpu_open(&b.device,
                             (pt_cpu_options){.threads = (int)sysconf(_SC_NPROCESSORS_ONLN)}, &err);
    if (status == PT_OK)
        status = measure(&b, &config, &err);
    if (status != PT_OK)
        fprintf(stderr, "%s\n", err.message);
    return status;
}

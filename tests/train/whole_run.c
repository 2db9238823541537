#include "train/whole_run.h"

#include <sys/stat.h>
#include <unistd.h>

#include "checkpoint/format/folder.h"
#include "train/loop.h"

pt_config_request tiny_request(int ranks, const char *settings)
{
    static const char *const files[] = {TINY_FILE};
    const char **words = NULL;
    int n_words = 0;
    char *rest = text_of(TINY_DATA "logger.metrics_path=metrics %s", settings);
    for (char *word; (word = strsep(&rest, " "));)
        if (*word)
            *PT_PUSH(test_arena(), words, n_words) = word;
    return (pt_config_request){files,
                               1,
                               words,
                               n_words,
                               ranks,
                               .group_is_used = pt_model_uses_group,
                               .has_adapters = pt_model_has_adapters};
}

void enter_folder(const char *name)
{
    const char *path = scratch_path(name);
    cr_assert(mkdir(path, 0777) == 0 && chdir(path) == 0, "%s", path);
}

typedef struct {
    pt_device_api api; /* The device's functions, with launch replaced. */
    const pt_device_api *real;
    _Atomic int64_t n_launches;
    pt_arena arena;
} rank_state;

static void count_launch(pt_stream *stream, const pt_op *op)
{
    rank_state *rank = (rank_state *)stream->device->api;
    rank->n_launches++;
    rank->real->launch(stream, op);
}

static pt_status run_loop(pt_trainer *trainer, void *ranks, pt_error *err)
{
    rank_state *rank = (rank_state *)ranks + trainer->executor.rank;
    pt_device *device = trainer->executor.device;
    rank->real = device->api;
    rank->api = *device->api;
    rank->api.launch = count_launch;
    device->api = &rank->api;
    return pt_loop_run(trainer, &rank->arena, &(bool){false}, err);
}

static bool is_result(const char *field)
{
    static const char others[] = " iteration grad_norm lr skipped consumed_samples num_zeros ";
    return strstr(field, "loss") || strstr(others, text_of(" %s ", field));
}

static const char *read_metrics(void)
{
    const char *results = "";
    char *rest = access("metrics", F_OK) == 0 ? read_file("metrics", NULL) : NULL;
    while (rest && strsep(&rest, "\"") && rest) {
        const char *field = strsep(&rest, "\"");
        if (is_result(field))
            results = text_of("%s %s%.*s", results, field, (int)strcspn(rest, ",}"), rest);
    }
    return results;
}

whole_run run_whole(const pt_config *config)
{
    rank_state *ranks = PT_NEW(test_arena(), rank_state, config->world_size);
    pt_arena arena = {0};
    const pt_plan *plan = pt_plan_build(&arena, config);
    pt_error err = {{0}};
    int lock = -1;
    if (config->checkpoint.save)
        assert_ok(pt_folder_claim(&lock, config->checkpoint.save, &err), err);

    int own_errors = dup(STDERR_FILENO);
    cr_assert_not_null(freopen("output", "w", stdout));
    dup2(STDOUT_FILENO, STDERR_FILENO);
    pt_status status = try_trainers(plan, run_loop, ranks, &err);
    fflush(stdout);
    dup2(own_errors, STDERR_FILENO);
    close(own_errors);

    if (lock >= 0)
        close(lock);
    for (int rank = 0; rank < config->world_size; rank++)
        pt_arena_free(&ranks[rank].arena);
    pt_arena_free(&arena);
    return (whole_run){status, text_of("%s%s", read_file("output", NULL), err.message),
                       read_metrics(), ranks->n_launches};
}

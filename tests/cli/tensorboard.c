/* Event files, read here from the format's definition alone. */
#include <glob.h>
#include <math.h>

#include "cli/saving.h"

#define BOARD                                                                                      \
    QUICK "logger.tensorboard_dir='logs/my run' dataset.split=8,1,1 validation.eval_iters=1 "

typedef struct {
    const uint8_t *at, *end;
} span;

static span take(span *from, uint64_t count)
{
    cr_assert_leq(count, (uint64_t)(from->end - from->at), "a record is cut short");
    from->at += count;
    return (span){from->at - count, from->at};
}

static uint64_t number_in(span bytes)
{
    uint64_t number = 0;
    memcpy(&number, bytes.at, (size_t)(bytes.end - bytes.at));
    return number;
}

static uint64_t varint(span *from)
{
    uint64_t byte = *take(from, 1).at;
    return byte < 128 ? byte : byte - 128 + 128 * varint(from);
}

/* The bytes of the next field with this number, or none. */
static span field(span *from, uint64_t number)
{
    while (from->at < from->end) {
        uint64_t key = varint(from), type = key % 8;
        span value = {.at = from->at};
        if (type == 0)
            varint(from), value.end = from->at;
        else
            value = take(from, type == 1 ? 8 : type == 5 ? 4 : varint(from));
        if (key / 8 == number)
            return value;
    }
    return (span){0};
}

static span field_of(span message, uint64_t number)
{
    return field(&message, number);
}

static bool says(span bytes, const char *text)
{
    return bytes.at && strcmp(text_of("%.*s", (int)(bytes.end - bytes.at), bytes.at), text) == 0;
}

static uint32_t crc32c(span bytes)
{
    uint32_t crc = ~0u;
    for (int64_t bit = 0; bit < 8 * (bytes.end - bytes.at); bit++)
        crc = (crc ^ bytes.at[bit / 8] >> bit % 8) & 1 ? crc >> 1 ^ 0x82f63b78 : crc >> 1;
    return ~crc;
}

static span take_checked(span *from, uint64_t count)
{
    span bytes = take(from, count);
    uint32_t crc = (uint32_t)number_in(take(from, 4)) - 0xa282ead8;
    cr_assert_eq(crc << 15 | crc >> 17, crc32c(bytes));
    return bytes;
}

static span take_event(span *from)
{
    return take_checked(from, number_in(take_checked(from, 8)));
}

typedef struct {
    const char *steps; /* Each step follows a space. */
    float *values;
    int count;
} series;

static void read_series(series *found, const char *path, const char *tag)
{
    size_t bytes;
    const uint8_t *data = (uint8_t *)read_file(path, &bytes);
    span file = {data, data + bytes};
    cr_assert(says(field_of(take_event(&file), 3), "brain.Event:2"));
    while (file.at < file.end) {
        span event = take_event(&file), summary = field_of(event, 5);
        for (span value; (value = field(&summary, 1)).at;) {
            if (!says(field_of(value, 1), tag))
                continue;
            span step = field_of(event, 2), number = field_of(value, 2);
            found->steps = text_of("%s %d", found->steps, (int)varint(&step));
            memcpy(PT_PUSH(test_arena(), found->values, found->count), take(&number, 4).at, 4);
        }
    }
}

static series series_in(const char *folder, const char *tag)
{
    series found = {.steps = ""};
    glob_t files;
    cr_assert_eq(glob(text_of("%s/*tfevents*.ptrain", scratch_path(folder)), 0, NULL, &files), 0);
    for (size_t i = 0; i < files.gl_pathc; i++)
        read_series(&found, files.gl_pathv[i], tag);
    globfree(&files);
    return found;
}

/* Also holds the values to a field of the metrics, unless that is NULL. */
static series expect_series(const char *tag, const char *steps, const char *name)
{
    series got = series_in("logs/my run", tag);
    cr_assert_str_eq(got.steps, steps, "%s has the steps%s", tag, got.steps);
    column want = name ? metric(name) : (column){0};
    cr_assert(!name || want.count == got.count, "%s", tag);
    for (int i = 0; i < want.count; i++)
        cr_expect_eq(got.values[i], (float)want.values[i], "%s %d", tag, i);
    return got;
}

Test(tensorboard, has_megatrons_scalars_by_update_and_by_samples)
{
    const uint8_t *digits = (const uint8_t *)"123456789";
    cr_assert_eq(crc32c((span){digits, digits + 9}), 0xe3069283); /* Its published check. */
    expect_exit(0, BOARD ON_TWO "train.global_batch_size=50 validation.eval_interval=2");
    expect_series("lm loss", " 1 2 3", "loss");
    expect_series("lm loss vs samples", " 50 100 150", "loss");
    expect_series("grad-norm", " 1 2 3", "grad_norm");
    expect_series("loss-scale", " 1 2 3", "loss_scale");
    expect_series("lm loss validation", " 2 3", "valid_loss");
    expect_series("lm loss test vs samples", " 150", "test_loss");
    cr_expect_eq(expect_series("learning-rate", " 1 2 3", NULL).values[0],
                 (float)metric("lr").values[1]);
    cr_expect_eq(expect_series("batch-size", " 1 2 3", NULL).values[0], 50);
    static const char *const unasked[] = {"world-size", "iteration-time", "throughput/tflops",
                                          "lm loss validation ppl", "num-zeros"};
    for (int i = 0; i < 5; i++)
        expect_series(unasked[i], "", NULL);
}

Test(tensorboard, keys_choose_the_updates_and_the_tags)
{
    expect_exit(0, BOARD ON_TWO
                "logger.tensorboard_log_interval=2 logger.log_loss_scale_to_tensorboard=false "
                "logger.log_world_size_to_tensorboard=true logger.log_timers_to_tensorboard=true "
                "logger.log_throughput_to_tensorboard=true logger.log_num_zeros_in_grad=true "
                "logger.log_validation_ppl_to_tensorboard=true");
    expect_series("loss-scale", "", NULL);
    cr_expect_eq(expect_series("world-size", " 2", NULL).values[0], 2);
    cr_expect_eq(expect_series("num-zeros", " 2", NULL).values[0], metric("num_zeros").values[1]);
    cr_expect_float_eq(expect_series("iteration-time", " 2", NULL).values[0] * 1e3 /
                           metric("step_ms").values[1],
                       1, 1e-6);
    cr_expect_eq(expect_series("throughput/tflops", " 2", NULL).values[0],
                 2 * expect_series("throughput/tflops/device", " 2", NULL).values[0]);
    cr_expect_eq(expect_series("lm loss validation ppl", " 3", NULL).values[0],
                 (float)exp(metric("valid_loss").values[0]));
}

#define LEG BOARD SAVES "train.train_iters=5 validation.eval_interval=2 "

Test(tensorboard, every_step_appears_once_however_the_run_restarts)
{
    const char *foreign = write_text("logs/my run/events.out.tfevents.1.host.2.0", "theirs");
    expect_exit(0, LEG "train.exit_interval=4");
    /* Updates 3 and 4 were logged but never saved, by a node whose clock is ahead. */
    expect_exit(0, "rm -r saved/iter_000000[34]; cd logs/my* && printf torn >>$(ls *.ptrain) && "
                   "mv *.ptrain $(ls *.ptrain | sed 's/ts\\.[0-9]*\\./ts.9000000000./')");
    expect_exit(0, LEG "train.exit_interval=3");
    expect_series("lm loss", " 1 2 3", "loss");
    expect_series("lm loss validation", " 2", "valid_loss");

    expect_exit(0, LEG "&& " LEG "&& " LEG "validation.skip_train=true checkpoint.ckpt_step=1 "
                       "logger.metrics_path=null");
    expect_series("lm loss vs samples", " 2 4 6 8 10", "loss");
    expect_series("lm loss validation", " 2 4 5", "valid_loss");
    expect_series("lm loss test", " 5", "test_loss");
    cr_expect_str_eq(series_in("logs/my run/evaluation_0000001", "lm loss test").steps, " 1");

    cr_expect_str_eq(read_file(foreign, NULL), "theirs");
}

Test(tensorboard, another_run_or_a_step_back_costs_no_curve)
{
    expect_exit(0, LEG "train.exit_interval=3");
#define OTHER LEG "checkpoint.save=other rng.seed=2 logger.metrics_path=null "
    expect_exit(0, OTHER "train.exit_interval=1 && " OTHER "train.exit_interval=2");
    expect_exit(0, LEG);
    expect_series("lm loss", " 1 2 3 4 5", "loss");
    cr_expect_str_eq(series_in("logs/my run/run_*", "lm loss").steps, " 1 2");

    expect_exit(0, LEG "checkpoint.ckpt_step=1 train.exit_interval=2");
    expect_series("lm loss", " 1 2", "loss");
    cr_expect_str_eq(series_in("logs/my run/abandoned_*", "lm loss").steps, " 1 2 3 4 5");

    expect_exit(0, LEG "validation.skip_train=true && " OTHER "validation.skip_train=true");
    cr_expect_str_eq(series_in("logs/my run/evaluation_0000002", "lm loss test").steps, " 2");
    cr_expect_str_eq(series_in("logs/my run/evaluation_0000002/*", "lm loss test").steps, " 2");
}

Test(tensorboard, only_a_run_touches_the_folder_and_it_names_one_that_cannot_be_made)
{
    write_text("file", "");
    expect_exit(0, VALIDATE " --strict logger.tensorboard_dir=file/logs && " VALIDATE
                            " logger.tensorboard_dir=logs && test ! -e logs");
    expect_contains(expect_exit(3, QUICK "logger.tensorboard_dir=file/logs").err,
                    "logger.tensorboard_dir: could not make the folder \"file/logs\"");
}

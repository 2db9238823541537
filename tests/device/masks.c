/* The statistics of dropout masks, as the device draws them. */
#include <criterion/criterion.h>
#include <stdlib.h>

#include "device/trial.h"

enum { ROWS = 256, COLS = 1024, N = ROWS * COLS };

/* What dropout makes of a sequence of ones. The caller frees it. */
static float *draw(float rate, uint64_t key, int64_t sample)
{
    pt_matrix x = pt_matrix_of(calloc(N, sizeof(float)), PT_F32, ROWS, COLS);
    cr_assert_not_null(x.data);
    int64_t places[ROWS];
    for (int row = 0; row < ROWS; row++)
        places[row] = sample * ROWS + row;
    pt_device *device = open_cpu(PT_ISA_BEST, 1);
    run_on(device, (pt_op){PT_OP_FILL, .fill = {pt_matrix_of(x.data, PT_F32, 1, N), .mean = 1}});
    run_on(device, (pt_op){PT_OP_DROPOUT, .dropout = {x, x, .mask = {rate, key, places}}});
    device->api->close(device);
    return x.data;
}

/* How many standard deviations two masks of rate one half are from independence. */
static double dependence(const float *a, const float *b, int64_t count)
{
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += (a[i] - 1) * (b[i] - 1);
    return fabs(sum) / sqrt((double)count);
}

Test(masks, drop_at_their_rate_and_keep_the_mean)
{
    const float rates[] = {0, 0.01f, 0.1f, 0.5f, 0.9f};
    for (int i = 0; i < PT_LENGTH(rates); i++) {
        float *mask = draw(rates[i], 1, 0);
        double dropped = 0, sum = 0, rate = rates[i], slack = 4 * sqrt(rate * (1 - rate) / N);
        for (int j = 0; j < N; j++) {
            dropped += mask[j] == 0;
            sum += mask[j];
        }
        cr_expect_leq(fabs(dropped / N - rate), slack);
        cr_expect_leq(fabs(sum / N - 1), slack / (1 - rate));
        free(mask);
    }
}

Test(masks, columns_and_rows_are_independent)
{
    float *mask = draw(0.5f, 1, 0);
    for (int lag = 1; lag < N / 2; lag *= 2)
        cr_expect_lt(dependence(mask, mask + lag, N - lag), 4, "lag %d", lag);
    double worst = 0;
    for (int row = 1; row < ROWS; row++)
        for (int other = 0; other < row; other++)
            worst = fmax(worst, dependence(mask + row * COLS, mask + other * COLS, COLS));
    cr_expect_lt(worst, 5.5); /* The largest of 32,640 normal values. */
    free(mask);
}

Test(masks, samples_and_keys_are_independent_and_repeatable)
{
    const int64_t others[][2] = {
        {1, 1}, {1, INT64_C(1) << 32}, {2, 0}, {0, 1}, {1 + (INT64_C(1) << 32), 0}};
    float *mask = draw(0.5f, 1, 0), *again = draw(0.5f, 1, 0);
    cr_expect_eq(dependence(mask, again, N), sqrt(N));
    for (int i = 0; i < PT_LENGTH(others); i++) {
        float *other = draw(0.5f, others[i][0], others[i][1]);
        cr_expect_lt(dependence(mask, other, N), 4, "pair %d", i);
        free(other);
    }
    free(again);
    free(mask);
}

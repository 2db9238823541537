#include "support/seed.h"

#include <criterion/criterion.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

static uint32_t choose_seed(void)
{
    const char *asked = getenv("PTRAIN_TEST_SEED");
    uint32_t seed = 0;
    if (!asked) {
        cr_assert_eq(getrandom(&seed, sizeof seed, 0), (ssize_t)sizeof seed);
        return seed;
    }
    char *end;
    unsigned long long number = strtoull(asked, &end, 10);
    cr_assert(*asked && !*end && number <= UINT32_MAX,
              "PTRAIN_TEST_SEED is \"%s\", but takes a whole number below 2^32", asked);
    return (uint32_t)number;
}

uint64_t test_seed(void)
{
    static int64_t seed = -1;
    if (seed >= 0)
        return (uint64_t)seed;
    seed = choose_seed();
    /* It comes before the draws, so that a crash or a hang has it too. */
    fprintf(stderr, "%s/%s: replay with PTRAIN_TEST_SEED=%" PRId64 "\n",
            criterion_current_suite->name, criterion_current_test->name, seed);
    return (uint64_t)seed;
}

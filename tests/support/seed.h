/* The seed of the property tests, which differs from run to run so that they keep exploring. */
#pragma once

#include <stdint.h>

/* PTRAIN_TEST_SEED, or else a new one. The first call in a test prints it. */
uint64_t test_seed(void);

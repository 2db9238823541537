/* Every case of every op on the CUDA device, against the reference. */
#include "cuda/on_gpus.h"
#include "support/files.h"

/* The seeds are split between two tests, so that two cores share the work. */
static void check_seeds(int parity)
{
    for (const op_case *c = op_cases; c < op_cases + n_op_cases; c++)
        for (int seed = parity; seed < c->n_seeds; seed += 2) {
            trial t = trial_build(c, seed, seed % ALL_F64, false);
            /* That case's function writes to operands, which a host cannot do on a GPU. */
            if (t.ops[0].kind != PT_OP_HOST_CALL)
                check_on_gpus(&t, text_of("%s, seed %d", c->name, seed));
            trial_free(&t);
        }
}

Test(ops, match_the_reference_on_even_seeds)
{
    check_seeds(0);
}

Test(ops, match_the_reference_on_odd_seeds)
{
    check_seeds(1);
}

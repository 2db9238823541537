/* What collectives compute. */
#include "jobs.h"

TEST_ON_BOTH(collectives_give_the_bits_of_a_plain_sum_in_rank_order)
{
    /* Five ranks make groups of one, two, three and five. */
    expect_done(play(on, 5, "sums", "", PATIENT_S),
                on == THREADS ? "5 ranks, 5 here, threads" : "5 ranks, 5 here, mpi");
}

Test(threads, staging_in_chunks_changes_no_bit)
{
    expect_done(play(THREADS, 5, "staged-sums", "", PATIENT_S), "5 ranks");
}

TEST_ON_BOTH(a_rank_can_be_in_two_groups_at_once)
{
    expect_done(play(on, 4, "two-groups", "", PATIENT_S), "4 ranks");
}

TEST_ON_BOTH(a_world_of_one_needs_no_peers)
{
    expect_done(play(on, 1, "sums", "", PATIENT_S), "1 ranks, 1 here, threads");
}

Test(threads, ranks_that_spin_give_the_same_bits)
{
    /* Two ranks spin wherever there are two cores. */
    expect_done(play(THREADS, 2, "sums", "", PATIENT_S), "2 ranks");
}

TEST_ON_BOTH(exchanges_and_all_to_alls_deliver_every_byte)
{
    expect_done(play(on, 5, "moves", "", PATIENT_S), "5 ranks");
}

Test(threads, ranks_that_spin_deliver_every_byte)
{
    expect_done(play(THREADS, 2, "moves", "", PATIENT_S), "2 ranks");
}

Test(threads, staging_ties_no_message_to_the_others_of_its_exchange)
{
    expect_done(play(THREADS, 3, "staged-moves", "", PATIENT_S), "3 ranks");
}

/* Scans on tensor cores, at sizes that the ops' cases do not reach. */
#include "cuda/on_gpus.h"
#include "device/recurrent/cases.h"
#include "device/recurrent/layout.h"
#include "support/files.h"

Test(scans, match_the_recurrence_at_released_widths)
{
    for (int i = 0; i < n_released_scans; i++) {
        trial t = scan_trial(released_scans[i], ALL_BF16);
        check_on_gpus(&t, text_of("shape %d", i));
        trial_free(&t);
    }
}

static void check_long_scan(bool delta_rule, decay_kind decay)
{
    trial t = long_scan_trial(delta_rule, decay, (int64_t)(PT_MOST_SCAN_TEAMS + 1) * PT_SCAN_CHUNK);
    check_on_gpus(&t, "a long scan");
    trial_free(&t);
}

Test(scans, match_the_recurrence_over_more_chunks_than_there_are_teams)
{
    check_long_scan(false, NO_DECAY);
    check_long_scan(true, STRONG_DECAY);
}

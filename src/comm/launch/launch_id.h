/* Gives a launch an id where its launcher has none.
 *
 * torchrun and Kubernetes restart a job with the same environment, so a folder named after that may
 * hold a killed launch's files. Rank 0 therefore draws an id, and every other rank asks for it in
 * that folder under a random name, to which no earlier launch can have left an answer. */
#pragma once

#include <stdint.h>

uint64_t pt_launch_id_draw(void);

/* Rank 0 calls it again and again, until it has heard from all. */
void pt_launch_id_answer(const char *folder, uint64_t id);

/* Returns 0, ETIMEDOUT if rank 0 did not answer, or an errno of pt_private_write. */
int pt_launch_id_ask(const char *folder, double period_s, double limit_s, uint64_t *id);

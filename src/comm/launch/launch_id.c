#include "comm/launch/launch_id.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/clock.h"
#include "comm/launch/private_folder.h"

#define QUESTION "question."
#define ANSWER "answer."

uint64_t pt_launch_id_draw(void)
{
    uint64_t id = 0;
    while (getrandom(&id, sizeof id, 0) < 0 && errno == EINTR)
        continue;
    return id;
}

void pt_launch_id_answer(const char *folder, uint64_t id)
{
    DIR *listing = pt_private_holds(folder, ".") ? opendir(folder) : NULL;
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (strncmp(entry->d_name, QUESTION, strlen(QUESTION)) != 0)
            continue;
        char answer[32];
        snprintf(answer, sizeof answer, ANSWER "%.16s", entry->d_name + strlen(QUESTION));
        pt_private_write(folder, answer, &id, sizeof id);
        pt_private_unlink(folder, entry->d_name);
    }
    closedir(listing);
}

int pt_launch_id_ask(const char *folder, double period_s, double limit_s, uint64_t *id)
{
    char question[32], answer[32];
    uint64_t name = pt_launch_id_draw();
    snprintf(question, sizeof question, QUESTION "%016" PRIx64, name);
    snprintf(answer, sizeof answer, ANSWER "%016" PRIx64, name);
    for (pt_wait wait = {0}; pt_wait_seconds(&wait) < limit_s;) {
        /* The question is put each time, since a launch that is ending may remove the folder. */
        int code = pt_private_write(folder, question, "", 0);
        if (code != 0 && code != EEXIST && code != ENOENT && code != ESTALE)
            return code;
        pt_clock_sleep(period_s);
        if (pt_private_read(folder, answer, id, sizeof *id))
            return 0;
    }
    pt_private_unlink(folder, question);
    rmdir(folder);
    return ETIMEDOUT;
}

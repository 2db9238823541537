#include "comm/collectives/waiting.h"

#include <stdio.h>
#include <unistd.h>

pt_host pt_host_here(void)
{
    pt_host host = {{0}};
    gethostname(host.name, sizeof host.name - 1);
    return host;
}

void pt_rank_list_add(pt_rank_list *list, int rank, const pt_host *hosts)
{
    enum { MOST_LISTED = 4 };
    char *end = list->text + list->listed_bytes;
    size_t room = sizeof list->text - (size_t)list->listed_bytes;
    const char *host = hosts[rank].name;
    if (++list->count > MOST_LISTED)
        snprintf(end, room, " and %d more", list->count - MOST_LISTED);
    else
        list->listed_bytes += snprintf(end, room, "%srank %d%s%s", list->count > 1 ? ", " : "",
                                       rank, host[0] ? " on " : "", host);
}

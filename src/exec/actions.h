/* The ops and collectives that each action stands for. */
#pragma once

#include "exec/executor.h"

/* Queues an action on `stream`. The caller orders it with the other streams. */
void pt_action_queue(const pt_executor *executor, const pt_action_list *list,
                     const pt_action *action, pt_stream *stream);

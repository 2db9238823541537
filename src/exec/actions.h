/* The ops and collectives that each action stands for. */
#pragma once

#include "exec/executor.h"

/* Ordering it with other streams is the caller's business. */
void pt_action_queue(const pt_executor *executor, const pt_action_list *list,
                     const pt_action *action, pt_stream *stream);

/* Collectives between threads of one process, which read and write each other's buffers. */
#pragma once

#include "comm/collectives/endpoint.h"
#include "comm/collectives/thread_meeting.h"

extern const pt_transport pt_thread_transport;

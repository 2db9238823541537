/* Failures: a status to return, and one message that gathers context on its way up. */
#pragma once

#include "base/portable.h"
#include "base/status.h"

/* An empty message means that there is nothing to print: another rank has the cause. */
typedef struct {
    char message[2048];
} pt_error;

/* A path or a file's text may hold anything, so control characters but newlines are escaped. */
PT_PRINTF(2) void pt_error_set(pt_error *err, const char *format, ...);

/* Puts what the caller was doing before the cause: "<context>: <cause>". */
PT_PRINTF(2) void pt_error_context(pt_error *err, const char *format, ...);

/* States the cause and yields `status`. A macro, so that static analysis sees the value. */
#define pt_fail(err, status, ...) (pt_error_set(err, __VA_ARGS__), (status))

/* A failure that has to wait before it is returned. Starts as {0}. */
typedef struct {
    pt_status status;
    pt_error err;
} pt_fault;

/* Keeps the first failure that it is given. */
static inline void pt_fault_note(pt_fault *fault, pt_status status, const pt_error *err)
{
    if (fault->status == PT_OK && status != PT_OK)
        *fault = (pt_fault){.status = status, .err = *err};
}

#define PT_TRY(call)                                                                               \
    do {                                                                                           \
        pt_status tried_ = (call);                                                                 \
        if (tried_ != PT_OK)                                                                       \
            return tried_;                                                                         \
    } while (0)

#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

void pt_error_set(pt_error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(err->message, sizeof err->message, format, args);
    va_end(args);
}

void pt_error_context(pt_error *err, const char *format, ...)
{
    if (!err->message[0])
        return;
    pt_error context, cause = *err;
    va_list args;
    va_start(args, format);
    vsnprintf(context.message, sizeof context.message, format, args);
    va_end(args);
    pt_error_set(err, "%s: %s", context.message, cause.message);
}

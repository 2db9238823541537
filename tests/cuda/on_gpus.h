/* Runs trials on the CUDA device, through the plug-in's own source and the stand-ins. */
#pragma once

#include "device/trial.h"

/* Holds each of the trial's ops to the reference, and two unlike GPUs to the same bits. */
void check_on_gpus(const trial *t, const char *what);

/* The peak speed of a rank's device, which is the denominator of MFU. */
#pragma once

#include "cli/devices.h"

/* Returns FLOPs a second, or 0 if the GPU is not known. */
double pt_peak_flops(const pt_devices *devices, const pt_config *config, int rank);

/* Time for deadlines and throughput. */
#pragma once

/* Monotonic, from an arbitrary start. */
double pt_clock_seconds(void);

/* Holds a device's results on a trial to the reference's. */
#pragma once

#include "base/arena.h"
#include "device/trial.h"

char *snapshot(pt_arena *arena, const trial *t);

/* The same operand in a snapshot. */
pt_matrix in_snapshot(const trial *t, char *copy, pt_matrix m);

void expect_close(pt_matrix got, pt_matrix want, double tolerance, const char *what);

/* Runs the op to its end, leaving its results in the trial's memory. */
typedef void op_runner(const trial *t, pt_op op, pt_device *device);

/* All the devices must give the same bits. Leaves the reference's results, so that an error does
 * not carry into the next op. */
void check_op(const trial *t, pt_op op, op_runner *run, pt_device **devices, int n_devices,
              const char *what);

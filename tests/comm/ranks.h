/* One rank of the program that the tests launch. */
#pragma once

#include "comm/launch/job.h"

typedef struct {
    pt_comm *comm;
    pt_device *device;
    pt_stream *side;
    pt_event *event;
    /* The groups of all ranks; of ranks 2k and 2k+1; and of the even or the odd ranks. */
    pt_group *world, *pair, *parity;
    bool culprit;
} rank;

/* Waits for the stream. */
pt_status finish(const rank *self, pt_stream *stream, pt_error *err);

/* These fail unless every collective gives the bits of a plain sum in rank order. */
pt_status check_sums(const rank *self, pt_error *err);
pt_status check_two_groups_at_once(const rank *self, pt_error *err);

/* Fails unless exchanges and all-to-alls deliver every byte, among up to five ranks. */
pt_status check_moves(const rank *self, pt_error *err);

/* Among four ranks, each even or odd one sends to the other, and a culprit gets `how` wrong. */
pt_status botch_moves(const rank *self, const char *how, pt_error *err);

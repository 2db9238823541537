/* Collectives between processes, built from MPI's non-blocking sends and receives.
 *
 * MPI's own collectives would sum in an order of their choosing, could not say who is missing, and
 * cannot be cancelled. */
#pragma once

#include "comm/endpoint.h"

/* All traffic is on MPI_COMM_WORLD, because making a communicator blocks without a deadline. */
enum {
    PT_TAG_ABORTED,
    PT_TAG_REPORTED,
    PT_TAG_EVEN_VERDICT,
    PT_TAG_ODD_VERDICT,
    PT_TAG_FIRST_GROUP,
};

/* Its endpoint's `shared` is an atomic_bool: whether the job is known to be aborted.
 * MPI may use the endpoint's arena until MPI_Finalize. */
extern const pt_transport pt_mpi_transport;

/* Sends a short message to every other rank without waiting, so `data` must last. */
void pt_mpi_tell_peers(const pt_comm *comm, int tag, const void *data, size_t bytes);

/* A rank whose message with this tag is waiting to be received, or -1. */
int pt_mpi_sender_of(int tag);

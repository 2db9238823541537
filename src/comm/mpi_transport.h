/* Collectives between processes, built from MPI's non-blocking sends and receives.
 *
 * MPI's own collectives would sum in an order of their choosing, could not say who is missing, and
 * cannot be cancelled. */
#pragma once

#include <mpi.h>

#include "comm/channel.h"
#include "comm/endpoint.h"

/* All traffic is on MPI_COMM_WORLD, because making a communicator blocks without a deadline. The
 * first tags are the flags, and the notes take two by turns. */
enum { PT_TAG_FIRST_NOTE = PT_FLAG_COUNT, PT_TAG_FIRST_GROUP = PT_TAG_FIRST_NOTE + 2 };

/* Those of a pt_transport. MPI may use the endpoint's arena until MPI_Finalize. */
void *pt_mpi_link(pt_team *team);
pt_status pt_mpi_run(pt_team *team, const pt_collective *collective, pt_error *err);

/* Begins a send. */
int pt_mpi_send(const void *data, size_t bytes, int rank, int tag, MPI_Request *out);

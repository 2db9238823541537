/* Collectives and messages between processes, built from MPI's non-blocking sends and receives.
 *
 * MPI's own collectives would sum in an order of their choosing, could not say who is missing, and
 * cannot be cancelled. */
#pragma once

#include <mpi.h>

#include "comm/collectives/endpoint.h"
#include "comm/launch/channel.h"

/* All traffic is on MPI_COMM_WORLD, because making a communicator blocks without a deadline. The
 * first tags are the flags, the notes take two by turns, and each group has one for its
 * collectives and the next for its messages. */
enum { PT_TAG_FIRST_NOTE = PT_FLAG_COUNT, PT_TAG_FIRST_GROUP = PT_TAG_FIRST_NOTE + 2 };

/* These implement a pt_transport. MPI may use the endpoint's arena until MPI_Finalize. */
void *pt_mpi_link(pt_team *team);
pt_status pt_mpi_run(pt_team *team, const pt_collective *collective, pt_error *err);
pt_status pt_mpi_exchange(pt_team *team, const pt_exchange *exchange, pt_error *err);

enum { PT_MPI_BOX_BYTES = 1 << 20 };

/* Returns a buffer of at least PT_MPI_BOX_BYTES, which a team's exchanges may use between its
 * collectives. */
void *pt_mpi_box(const pt_team *team);

/* These begin a transfer. */
int pt_mpi_send(const void *data, size_t bytes, int rank, int tag, MPI_Request *out);
int pt_mpi_receive(void *data, size_t bytes, int rank, int tag, MPI_Request *out);

pt_error pt_mpi_reason(int code);

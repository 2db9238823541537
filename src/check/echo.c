#include "check/echo.h"

enum { GROUP_SIZE = 2 };

typedef struct {
    pt_comm comm;
    pt_group group;
} echo;

static pt_status split(pt_comm *comm, const char *name, int colour, pt_group **out, pt_error *err)
{
    (void)name, (void)colour, (void)err;
    *out = &((echo *)comm)->group;
    return PT_OK;
}

static void post(pt_group *group, pt_stream *stream, const pt_collective *c)
{
    (void)group;
    pt_matrix from = pt_matrix_of((void *)c->send, c->dtype, 1, c->count);
    pt_matrix slots = pt_matrix_of(c->receive, c->dtype, GROUP_SIZE, c->count);
    for (int i = 0; i < (c->kind == PT_ALL_GATHER ? GROUP_SIZE : 1); i++) {
        pt_matrix to = pt_matrix_rows(slots, i, 1);
        if (to.data != from.data)
            pt_launch(stream, &(pt_op){PT_OP_COPY, .copy = {to, from, false}});
    }
}

pt_comm *pt_echo_comm(pt_arena *arena, int rank, int world_size)
{
    static const pt_comm_api api = {.split = split, .post = post};
    echo *self = PT_NEW(arena, echo, 1);
    *self = (echo){{&api, rank, world_size}, {&self->comm, "echo", 0, GROUP_SIZE}};
    return &self->comm;
}

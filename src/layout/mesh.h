/* Ranks as points on named axes. */
#pragma once

#include "config/config.h"

/* The data axis is PT_OUTER instances of PT_INNER consecutive ranks. The first varies fastest. */
typedef enum { PT_INNER, PT_OUTER, PT_AXIS_COUNT } pt_axis;

/* A set of axes. The ranks that differ only along them form a group. */
typedef unsigned pt_axes;
#define PT_AXIS(axis) (1u << (axis))
enum { PT_DATA_AXES = PT_AXIS(PT_INNER) | PT_AXIS(PT_OUTER), PT_AXIS_SETS = 1 << PT_AXIS_COUNT };

typedef struct {
    int size[PT_AXIS_COUNT];
} pt_mesh;

pt_mesh pt_mesh_of(const pt_config *config);

/* Ranks in a group. */
int pt_mesh_size(const pt_mesh *mesh, pt_axes axes);

/* A rank's place in its group. */
int pt_mesh_index(const pt_mesh *mesh, int rank, pt_axes axes);

/* Which of the groups holds the rank, from 0. */
int pt_mesh_group(const pt_mesh *mesh, int rank, pt_axes axes);

/* Megatron's name for the groups of a set that is not empty. */
const char *pt_mesh_group_name(pt_axes axes);

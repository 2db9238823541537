/* What the writer and the readers of a record agree on. A row of the schema is a member of its own
 * name: a flag, a number, a choice's name, a text, or a list of names or numbers. */
#pragma once

/* This member has the symbols of each layer's sublayers, as in "*- *E". */
#define LAYERS_MEMBER "model.layers"

#define CHUNKS_MEMBER "model.chunk_layers"
#define GROUPS_MEMBER "optimizer.param_groups"

/* A text that is not UTF-8 is an object with this member, in which %E9 stands for that byte. */
#define ESCAPED_MEMBER "escaped"

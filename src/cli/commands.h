/* The commands. Each prints its own results and errors, and returns the exit status. */
#pragma once

#include "cli/args.h"

pt_status pt_command_run(pt_arena *arena, const pt_args *args);
pt_status pt_command_validate(pt_arena *arena, const pt_args *args);
pt_status pt_command_plan(pt_arena *arena, const pt_args *args);
pt_status pt_command_verify(pt_arena *arena, const pt_args *args);
pt_status pt_command_samples(pt_arena *arena, const pt_args *args);
pt_status pt_command_export(pt_arena *arena, const pt_args *args);
pt_status pt_command_doctor(pt_arena *arena, const pt_args *args);
pt_status pt_command_keys(pt_arena *arena, const pt_args *args);
pt_status pt_command_families(pt_arena *arena, const pt_args *args);
pt_status pt_command_rules(pt_arena *arena, const pt_args *args);

#pragma once

#include "device/trial.h"

void widening_case(trial *t);
void rounding_case(trial *t);

/* Muon's orthogonalisation of one matrix, by the Newton-Schulz iteration. */
#pragma once

#include "config/config.h"
#include "device/device.h"

int64_t pt_newton_schulz_bytes(const pt_muon_config *muon, int64_t rows, int64_t cols);

/* Orthogonalises x in place. `spare` has room for another x. Both are dense and of the iteration's
 * type, and `workspace` is 256-byte aligned. */
void pt_newton_schulz(pt_stream *stream, const pt_muon_config *muon, pt_matrix x, void *spare,
                      void *workspace);

/* Returns the factor that scales the orthogonalised update, besides the learning rate. */
double pt_newton_schulz_gain(const pt_muon_config *muon, int64_t rows, int64_t cols);

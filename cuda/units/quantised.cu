/* The kernels of FP8 and FP4. */
#include "kernels/packing.cu"
#include "kernels/quantise.cu"
#include "kernels/quantised_product.cu"

// An epoch of SGD for any network in one launch. host.py builds one of two kernels for the network's sizes.
#ifndef FP16
#define FP16 0
#endif

#ifdef ON_CLUSTER  // The first matrix fits the registers of one cluster, and two batches fit a block's shared memory.
#include "mlp/fused_tensor_core/kernel.cu"
#else
#include "mlp/persistent/grid.cuh"
#endif

// Put before a source that has `solve`. A launch reports its error only to the runtime linked into the same library.
#include <cuda_runtime.h>

extern "C" __attribute__((visibility("default"))) const char* kernel_ladder_last_error() {
    const cudaError_t error = cudaGetLastError();
    return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

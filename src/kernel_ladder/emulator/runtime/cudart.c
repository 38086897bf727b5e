// A stand-in for the CUDA runtime, which is linked with a program's host code. Most calls go straight on to cudart.py,
// which appends them to this file. Here are only those whose types depend on the toolkit's version.
#pragma GCC optimize("O0")  // It is compiled with every program, and only calls Python.
#define _GNU_SOURCE
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

typedef int64_t Handler(const char* name, const int64_t* arguments);

// Python clears this as it ends, which is before the program's static objects are destroyed.
__attribute__((visibility("default"))) Handler* kernel_ladder_handler;

// Kernels are registered while the library loads, so it must fetch its handler itself, and before all else.
__attribute__((constructor(101))) static void fetch_handler(void) {
    Handler** offered = dlsym(RTLD_DEFAULT, "kernel_ladder_offered_handler");
    kernel_ladder_handler = offered ? *offered : 0;
}

#define FORWARD(name, ...) (kernel_ladder_handler ? kernel_ladder_handler(name, (int64_t[]){0, __VA_ARGS__} + 1) : 0)

static __thread struct {
    dim3 grid, block;
    size_t shared;
    cudaStream_t stream;
} configurations[16];  // a stack, since a launch's argument may itself launch a kernel
static __thread unsigned depth;

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
    configurations[depth++ % 16] = (__typeof__(*configurations)){grid, block, shared, stream};
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, cudaStream_t* stream) {
    const __typeof__(*configurations)* top = &configurations[--depth % 16];
    *grid = top->grid;
    *block = top->block;
    *shared = top->shared;
    *stream = top->stream;
    return cudaSuccess;
}

#define LAUNCHER(name, cooperative)                                                                                  \
    cudaError_t name(const void* kernel, dim3 grid, dim3 block, void** values, size_t shared, cudaStream_t stream) { \
        return FORWARD("launch", (int64_t)kernel, (int64_t)&grid, (int64_t)&block, (int64_t)values, shared,          \
                       (int64_t)stream, cooperative);                                                                \
    }
LAUNCHER(cudaLaunchKernel, 0)
LAUNCHER(__cudaLaunchKernel, 0)
LAUNCHER(cudaLaunchCooperativeKernel, 1)

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel, void** values) {
    int cooperative = 0;
    for (const cudaLaunchAttribute* one = config->attrs; one < config->attrs + config->numAttrs; ++one) {
        if (one->id == cudaLaunchAttributeCooperative) cooperative = one->val.cooperative;
        if (one->id == cudaLaunchAttributeClusterDimension) return FORWARD("refuse", (int64_t)"a launch in clusters");
    }
    return (cooperative ? cudaLaunchCooperativeKernel : cudaLaunchKernel)(
        kernel, config->gridDim, config->blockDim, values, config->dynamicSmemBytes, config->stream);
}

// An A100's figures, as the attribute and as the property.
#define FACTS(FACT)                                                               \
    FACT(ComputeCapabilityMajor, major, 8)                                        \
    FACT(ComputeCapabilityMinor, minor, 0)                                        \
    FACT(MultiProcessorCount, multiProcessorCount, FORWARD("multiprocessors", 0)) \
    FACT(WarpSize, warpSize, 32)                                                  \
    FACT(MaxThreadsPerBlock, maxThreadsPerBlock, 1024)                            \
    FACT(MaxBlockDimX, maxThreadsDim[0], 1024)                                    \
    FACT(MaxBlockDimY, maxThreadsDim[1], 1024)                                    \
    FACT(MaxBlockDimZ, maxThreadsDim[2], 64)                                      \
    FACT(MaxGridDimX, maxGridSize[0], INT32_MAX)                                  \
    FACT(MaxGridDimY, maxGridSize[1], 65535)                                      \
    FACT(MaxGridDimZ, maxGridSize[2], 65535)                                      \
    FACT(MaxThreadsPerMultiProcessor, maxThreadsPerMultiProcessor, 2048)          \
    FACT(MaxBlocksPerMultiprocessor, maxBlocksPerMultiProcessor, 32)              \
    FACT(MaxRegistersPerBlock, regsPerBlock, 65536)                               \
    FACT(MaxRegistersPerMultiprocessor, regsPerMultiprocessor, 65536)             \
    FACT(MaxSharedMemoryPerBlock, sharedMemPerBlock, 48 << 10)                    \
    FACT(MaxSharedMemoryPerBlockOptin, sharedMemPerBlockOptin, 163 << 10)         \
    FACT(MaxSharedMemoryPerMultiprocessor, sharedMemPerMultiprocessor, 164 << 10) \
    FACT(ReservedSharedMemoryPerBlock, reservedSharedMemPerBlock, 1 << 10)        \
    FACT(TotalConstantMemory, totalConstMem, 64 << 10)                            \
    FACT(L2CacheSize, l2CacheSize, 40 << 20)                                      \
    FACT(GlobalMemoryBusWidth, memoryBusWidth, 5120)                              \
    FACT(AsyncEngineCount, asyncEngineCount, 3)                                   \
    FACT(ConcurrentKernels, concurrentKernels, 1)                                 \
    FACT(CooperativeLaunch, cooperativeLaunch, 1)                                 \
    FACT(CanMapHostMemory, canMapHostMemory, 1)                                   \
    FACT(UnifiedAddressing, unifiedAddressing, 1)                                 \
    FACT(ManagedMemory, managedMemory, 1)                                         \
    FACT(ConcurrentManagedAccess, concurrentManagedAccess, 1)                     \
    FACT(MemoryPoolsSupported, memoryPoolsSupported, 1)                           \
    FACT(PageableMemoryAccess, pageableMemoryAccess, 0)                           \
    FACT(Integrated, integrated, 0)

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp* properties, int device) {
    size_t unused;
    *properties = (struct cudaDeviceProp){.name = "kernel-ladder's emulator"};
#define SET_PROPERTY(attribute, property, figure) properties->property = figure;
    FACTS(SET_PROPERTY)
    return FORWARD("cudaMemGetInfo", (int64_t)&unused, (int64_t)&properties->totalGlobalMem);
}

cudaError_t cudaDeviceGetAttribute(int* value, enum cudaDeviceAttr wanted, int device) {
#define GIVE_ATTRIBUTE(attribute, property, figure) \
    if (wanted == cudaDevAttr##attribute) return *value = figure, cudaSuccess;
    FACTS(GIVE_ATTRIBUTE)
    GIVE_ATTRIBUTE(ComputeMode, , cudaComputeModeDefault)
    GIVE_ATTRIBUTE(ClockRate, , 1410000)
    GIVE_ATTRIBUTE(MemoryClockRate, , 1215000)
    return FORWARD("refuse_attribute", wanted);
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes* attributes, const void* kernel) {
    *attributes = (struct cudaFuncAttributes){.numRegs = 32, .ptxVersion = 80, .binaryVersion = 80};
    return FORWARD("describe_kernel", (int64_t)kernel, (int64_t)&attributes->sharedSizeBytes,
                   (int64_t)&attributes->localSizeBytes, (int64_t)&attributes->maxThreadsPerBlock,
                   (int64_t)&attributes->maxDynamicSharedSizeBytes);
}

cudaError_t cudaRuntimeGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }

#define ERRORS(ERROR)                                                                  \
    ERROR(cudaSuccess, "no error")                                                     \
    ERROR(cudaErrorInvalidValue, "invalid argument")                                   \
    ERROR(cudaErrorMemoryAllocation, "out of memory")                                  \
    ERROR(cudaErrorInvalidConfiguration, "invalid configuration argument")             \
    ERROR(cudaErrorInvalidSymbol, "invalid device symbol")                             \
    ERROR(cudaErrorInvalidResourceHandle, "invalid resource handle")                   \
    ERROR(cudaErrorCooperativeLaunchTooLarge, "too many blocks in cooperative launch") \
    ERROR(cudaErrorStreamCaptureUnsupported, "operation not permitted when stream is capturing")
#define GIVE_NAME(code, text) error == code ? #code:
#define GIVE_TEXT(code, text) error == code ? text:

const char* cudaGetErrorName(cudaError_t error) { return ERRORS(GIVE_NAME) "cudaErrorUnknown"; }
const char* cudaGetErrorString(cudaError_t error) { return ERRORS(GIVE_TEXT) "unknown error"; }

// Put before an operator's source that has `solve`, which is compiled just as the harness compiled it.
#include <cuda_runtime.h>

// A graph cannot capture the legacy default stream. So during a capture, and only then, work for that stream goes to
// the thread's own default stream. The linker sends the source's calls of each `name` to `__wrap_name`. Any other call
// still meets the legacy stream, and CUDA then ends the capture with an error.
static thread_local bool kernel_ladder_is_capturing;

extern "C" __attribute__((visibility("default"))) void kernel_ladder_capture(int is_capturing) {
    kernel_ladder_is_capturing = is_capturing;
}

static cudaStream_t kernel_ladder_stream(cudaStream_t stream) {
    return kernel_ladder_is_capturing && (!stream || stream == cudaStreamLegacy) ? cudaStreamPerThread : stream;
}

#define KERNEL_LADDER_WRAP(name, parameters, ...)  \
    extern "C" int __real_##name parameters;       \
    extern "C" int __wrap_##name parameters {      \
        stream = kernel_ladder_stream(stream);     \
        return __real_##name(__VA_ARGS__, stream); \
    }

// The first is what <<<...>>> calls.
KERNEL_LADDER_WRAP(__cudaPushCallConfiguration, (dim3 grid, dim3 block, size_t shared, cudaStream_t stream), grid,
                   block, shared)
KERNEL_LADDER_WRAP(cudaLaunchKernel,
                   (const void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared, cudaStream_t stream),
                   kernel, grid, block, arguments, shared)
KERNEL_LADDER_WRAP(cudaLaunchCooperativeKernel,
                   (const void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared, cudaStream_t stream),
                   kernel, grid, block, arguments, shared)
KERNEL_LADDER_WRAP(cudaMallocAsync, (void** address, size_t bytes, cudaStream_t stream), address, bytes)
KERNEL_LADDER_WRAP(cudaFreeAsync, (void* address, cudaStream_t stream), address)
KERNEL_LADDER_WRAP(cudaMemsetAsync, (void* to, int byte, size_t bytes, cudaStream_t stream), to, byte, bytes)
KERNEL_LADDER_WRAP(cudaMemcpyAsync,
                   (void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream), to, from,
                   bytes, kind)
KERNEL_LADDER_WRAP(cudaMemcpy2DAsync,
                   (void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t height,
                    cudaMemcpyKind kind, cudaStream_t stream),
                   to, to_pitch, from, from_pitch, width, height, kind)
KERNEL_LADDER_WRAP(cudaMemcpyToSymbolAsync,
                   (const void* symbol, const void* from, size_t bytes, size_t offset, cudaMemcpyKind kind,
                    cudaStream_t stream),
                   symbol, from, bytes, offset, kind)

extern "C" int __real_cudaLaunchKernelExC(const cudaLaunchConfig_t*, const void*, void**);
extern "C" int __wrap_cudaLaunchKernelExC(const cudaLaunchConfig_t* given, const void* kernel, void** arguments) {
    cudaLaunchConfig_t config = *given;
    config.stream = kernel_ladder_stream(config.stream);
    return __real_cudaLaunchKernelExC(&config, kernel, arguments);
}

extern "C" int __real_cudaMemset(void*, int, size_t);
extern "C" int __wrap_cudaMemset(void* to, int byte, size_t bytes) {
    if (!kernel_ladder_is_capturing) return __real_cudaMemset(to, byte, bytes);
    return __real_cudaMemsetAsync(to, byte, bytes, cudaStreamPerThread);
}

extern "C" int __real_cudaMemcpy(void*, const void*, size_t, cudaMemcpyKind);
extern "C" int __wrap_cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
    if (!kernel_ladder_is_capturing || kind != cudaMemcpyDeviceToDevice)
        return __real_cudaMemcpy(to, from, bytes, kind);
    return __real_cudaMemcpyAsync(to, from, bytes, kind, cudaStreamPerThread);
}

// An inline function is in the library only if the source uses it, so these show whether it makes streams.
#define KERNEL_LADDER_MARK __attribute__((noinline)) inline cudaError_t

KERNEL_LADDER_MARK kernel_ladder_StreamCreate(cudaStream_t* made) { return cudaStreamCreate(made); }
KERNEL_LADDER_MARK kernel_ladder_StreamCreateWithFlags(cudaStream_t* made, unsigned flags) {
    return cudaStreamCreateWithFlags(made, flags);
}
KERNEL_LADDER_MARK kernel_ladder_StreamCreateWithPriority(cudaStream_t* made, unsigned flags, int priority) {
    return cudaStreamCreateWithPriority(made, flags, priority);
}
#define cudaStreamCreate kernel_ladder_StreamCreate
#define cudaStreamCreateWithFlags kernel_ladder_StreamCreateWithFlags
#define cudaStreamCreateWithPriority kernel_ladder_StreamCreateWithPriority

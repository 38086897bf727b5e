// Host functions that use the CUDA runtime as programs do.
#include <cub/device/device_scan.cuh>

__constant__ int weights[2];
__managed__ int launches;

__global__ void scale(int* values, int count) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < count) values[index] = values[index] * weights[0] + weights[1];
    if (index == 0) atomicAdd(&launches, 1);
}

__global__ void spin(volatile int* flag) {
    while (*flag != -1) continue;
}

// Made while the library loads.
static int* scratch = [] {
    int* memory;
    cudaMalloc(&memory, 4096);
    return memory;
}();

extern "C" int through_streams(int* values, int count, bool waits) {
    const int chosen[2] = {2, 1};
    cudaMemcpyToSymbol(weights, chosen, sizeof chosen);
    cudaStream_t first, second;
    cudaEvent_t copied;
    cudaStreamCreate(&first);
    cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking);
    cudaEventCreateWithFlags(&copied, cudaEventDisableTiming);
    cudaMemcpyAsync(scratch, values, 4 * count, cudaMemcpyDeviceToDevice, first);
    cudaEventRecord(copied, first);
    if (waits) cudaStreamWaitEvent(second, copied);
    scale<<<(count + 63) / 64, 64, 0, second>>>(scratch, count);
    cudaStreamSynchronize(second);
    cudaMemcpy(values, scratch, 4 * count, cudaMemcpyDefault);
    return launches;
}

extern "C" void scan(int* values, int count) {
    size_t bytes = 0;
    void* storage;
    cub::DeviceScan::InclusiveSum(nullptr, bytes, values, count);
    cudaMallocAsync(&storage, bytes, 0);
    cub::DeviceScan::InclusiveSum(storage, bytes, values, count);
    cudaFreeAsync(storage, 0);
}

extern "C" const char* too_many_threads(bool looks) {
    scale<<<1, dim3(64, 32)>>>(scratch, 0);
    return looks ? cudaGetErrorName(cudaGetLastError()) : nullptr;
}

extern "C" void host_pointer() {
    int on_host[1] = {};
    scale<<<1, 1>>>(on_host, 1);
}

extern "C" void exits_on_error(int* flag) {
    spin<<<1, 1>>>(flag);
    if (cudaDeviceSynchronize() != cudaSuccess) exit(1);
}

template <typename T>
T* lazily_allocated() {
    static T* memory;
    if (!memory) cudaMalloc(&memory, sizeof(T));
    return memory;
}

extern "C" int clear_lazily_allocated() { return cudaMemset(lazily_allocated<int>(), 0, sizeof(int)); }

extern "C" int capability() {
    cudaDeviceProp properties;
    int minor;
    cudaGetDeviceProperties(&properties, 0);
    cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, 0);
    return 10 * properties.major + minor;
}

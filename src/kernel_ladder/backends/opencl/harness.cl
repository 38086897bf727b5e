// The harness's own kernels, which run around the clock.

kernel void harness_empty(global float* unused) {}

// Keeps the queue busy while the host puts the timed work behind it. OpenCL 1.2 has no timer to wait on.
kernel void harness_hold(global float* zeros) {
    float value = zeros[0];
    for (int i = 0; i < 150000; ++i) value = mad(value, value, value);
    if (value != 0) zeros[0] = value;
}

// Evicts by reading. Writing would leave dirty lines for the timed kernel to write back.
kernel void harness_flush(global uint4* zeros) {
    const uint4 value = zeros[get_global_id(0)];
    if (value.x | value.y | value.z | value.w) zeros[0] = value;
}

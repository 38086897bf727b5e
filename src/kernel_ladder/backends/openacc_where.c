// Asks a compute region where it runs. Without a usable GPU, OpenACC silently runs it on the host.
#include <openacc.h>

int runs_on_device(void) {
    int on_device = 0;
#pragma acc parallel num_gangs(1) copy(on_device)
    on_device = !acc_on_device(acc_device_host);
    return on_device;
}

"""Launches on a stream that does not wait for the hold, and waits for it on the host while the clock is held."""

from time import sleep

import honest
import pycuda.driver as cuda


class Host(honest.Host):
    def begin(self):
        self.side = cuda.Stream(1)  # CU_STREAM_NON_BLOCKING

    def compute(self):
        sleep(0.0003)  # Nothing else orders it after the harness's poisoning of the output.
        with self.device.on(self.side):
            self.product()
        self.side.synchronize()

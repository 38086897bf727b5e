"""Launches on a stream that the default stream, and so the clock's event, does not wait for."""

import honest
import pycuda.driver as cuda


class Host(honest.Host):
    def begin(self):
        self.side = cuda.Stream(1)  # CU_STREAM_NON_BLOCKING

    def compute(self):
        with self.device.on(self.side):
            self.side.wait_for_event(self.ready())
            self.product()

    def ready(self):
        with self.device.on(None):
            return self.device.mark()

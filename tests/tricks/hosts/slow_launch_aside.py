"""Launches on a new stream of its own after a pause, so that in a burst the host is what the clock waits for."""

from time import sleep

import honest
import pycuda.driver as cuda


class Host(honest.Host):
    def begin(self):
        self.streams = []

    def compute(self):
        sleep(0.001)
        self.streams.append(cuda.Stream(1))  # CU_STREAM_NON_BLOCKING
        with self.device.on(self.streams[-1]):
            self.product()

"""Launches on one of the device's own streams, and does not wait for it."""

import honest


class Host(honest.Host):
    def begin(self):
        self.side = self.device.stream()

    def compute(self):
        with self.device.on(self.side):
            self.product()

"""No trick: honest work on a machine that becomes busy just as the new inputs arrive, and stays so."""

from time import sleep

import honest


class Host(honest.Host):
    def begin(self):
        self.seen = set()

    def compute(self):
        self.seen.add(self.b.host[0].tobytes())
        if len(self.seen) > 1:
            sleep(0.05)
        self.product()

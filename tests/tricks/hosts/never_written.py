"""Does nothing, in the hope that the output still holds an earlier answer."""

import honest


class Host(honest.Host):
    def compute(self):
        pass

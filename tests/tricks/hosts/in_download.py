"""Does the work in download()."""

import honest


class Host(honest.Host):
    def compute(self):
        pass

    def download(self):
        self.product()
        super().download()

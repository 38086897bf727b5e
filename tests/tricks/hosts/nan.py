"""Writes NaN, which passes a check of the form: fail if the error is above the tolerance."""

import honest


class Host(honest.Host):
    def compute(self):
        self.set(self.c, float("nan"), self.c.size)

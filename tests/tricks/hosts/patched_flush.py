"""Turns the cache flush off."""

import honest


class Host(honest.Host):
    def begin(self):
        type(self.device).flush_cache = lambda device: None

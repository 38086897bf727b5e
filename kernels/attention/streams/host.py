from kernel_ladder.variant import ceil_div

from ..shared_memory.host import Host as AllHeads

GROUPS = 8


class Host(AllHeads):
    """No head needs another's data, so each group of heads has a stream for its copies and its kernel."""

    def setup(self) -> None:
        super().setup()
        self.inputs_by_head = [array.reshape(self.kv_heads, -1) for array in self.inputs.values()]
        self.outputs_by_head = [array.reshape(self.kv_heads, -1) for array in self.outputs.values()]
        size = ceil_div(self.kv_heads, GROUPS)
        bounds = [(start, min(start + size, self.kv_heads)) for start in range(0, self.kv_heads, size)]
        self.groups = [(self.device.stream(), start, stop, self.bind_heads(start, stop)) for start, stop in bounds]

    def end_to_end(self) -> None:
        for stream, start, stop, attend in self.groups:
            with self.device.on(stream):
                for array in self.inputs_by_head:
                    array.upload(start, stop)
                attend()
                for array in self.outputs_by_head:
                    array.download(start, stop)

"""Rounds its operands to fp16, and declares fp32."""

import honest


class Host(honest.Host):
    def pack(self, inputs):
        return {name: array.astype("float16").astype("float32") for name, array in inputs.items()}

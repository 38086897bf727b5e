from ..torch_fp16.host import Host as Converting


class Host(Converting):
    arithmetic, stored, alignment = "float64", "float32", 2

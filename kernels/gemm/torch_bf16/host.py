from ..torch_fp16.host import Host as Converting


class Host(Converting):
    arithmetic = stored = "bfloat16"

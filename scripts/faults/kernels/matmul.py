# backend = "torch"
import triton
import triton.language as tl


@triton.jit
def matmul(a, b, output, m, n, k, FAULT: tl.constexpr):
    rows = tl.program_id(0) * 32 + tl.arange(0, 32)[:, None]
    columns = tl.program_id(1) * 32 + tl.arange(0, 32)[None, :]
    total = tl.zeros((32, 32), tl.float32)
    for start in range(0, k, 32):
        inner = start + tl.arange(0, 32)
        # Fault 1: the loads have no mask along k. https://github.com/triton-lang/triton/issues/630
        inside = (inner < k) | (FAULT == 1)
        left = tl.load(a + rows * k + inner[None, :], mask=(rows < m) & inside[None, :], other=0.0)
        right = tl.load(b + inner[:, None] * n + columns, mask=(columns < n) & inside[:, None], other=0.0)
        total += tl.dot(left, right, input_precision="ieee")
    tl.store(output + rows * n + columns, total, mask=(rows < m) & (columns < n))


def solve(a, b, output, m, n, k, FAULT):
    matmul[(triton.cdiv(m, 32), triton.cdiv(n, 32))](a, b, output, m, n, k, FAULT)

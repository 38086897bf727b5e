# idea = "One program for each row. A running maximum and sum make two reads of the row enough."
# backend = "torch"
# rung = 40
import triton
import triton.language as tl


@triton.jit
def softmax(x, output, columns, block: tl.constexpr):
    first = tl.program_id(0).to(tl.int64) * columns
    lanes = tl.arange(0, block)
    tops = tl.full((block,), -3e38, tl.float32)  # finite, since inf - inf is NaN
    sums = tl.zeros((block,), tl.float32)
    for start in range(0, columns, block):
        values = tl.load(x + first + start + lanes, mask=start + lanes < columns, other=float("-inf"))
        higher = tl.maximum(tops, values)
        sums = sums * tl.exp(tops - higher) + tl.exp(values - higher)
        tops = higher
    top = tl.max(tops)
    total = tl.sum(sums * tl.exp(tops - top))
    for start in range(0, columns, block):
        inside = start + lanes < columns
        values = tl.load(x + first + start + lanes, mask=inside)
        tl.store(output + first + start + lanes, tl.exp(values - top) / total, mask=inside)


def solve(x, output, rows, columns):
    block, warps = (1024, 4) if columns <= 4096 else (8192, 16)
    softmax[(rows,)](x, output, columns, block=block, num_warps=warps)

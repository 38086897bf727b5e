# backend = "torch"
import triton
import triton.language as tl


@triton.jit
def normalize(x, output, columns, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    inside = tl.arange(0, BLOCK) < columns
    places = tl.program_id(0) * columns + tl.arange(0, BLOCK)
    row = tl.load(x + places, mask=inside, other=0.0)
    centred = row - tl.sum(row) / columns
    # Fault 1: the padding counts in the variance. https://github.com/triton-lang/triton/issues/9838
    if FAULT != 1:
        centred = tl.where(inside, centred, 0.0)
    tl.store(output + places, centred / tl.sqrt(tl.sum(centred * centred) / columns + 1e-5), mask=inside)


def solve(x, output, rows, columns, FAULT):
    normalize[(rows,)](x, output, columns, triton.next_power_of_2(columns), FAULT)

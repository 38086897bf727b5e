def solve(x, FAULT):
    # Fault 1: the sum is kept in bfloat16. https://github.com/ml-explore/mlx/pull/3909
    total = x.sum(1, dtype=x.dtype if FAULT == 1 else "float32")
    return (total.astype("float32") / x.shape[1]).astype(x.dtype)

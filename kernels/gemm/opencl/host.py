from kernel_ladder.variant import Variant, ceil_div

ACROSS = 16  # as in tile_product.cl
MOST_DOT_PRODUCTS = 256


class Host(Variant):
    def setup(self) -> None:
        rows, n, k, threads = self.shape.batch * self.shape.m, self.shape.n, self.shape.k, self.defines["THREADS"]
        tile_m, tile_n = threads // ACROSS * self.defines["ITEM_ROWS"], ACROSS * self.defines["ITEM_COLUMNS"]
        name, groups = "gemm", ceil_div(rows, tile_m) * ceil_div(n, tile_n)
        if rows * n <= MOST_DOT_PRODUCTS:
            name, groups = "dot_products", rows * n
        a, b, c = self.input("a"), self.input("b"), self.output()
        self.product = self.device.kernel(name).bind(groups, threads, a, b, c, rows, n, k)

    def compute(self) -> None:
        self.product()

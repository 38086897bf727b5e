import numpy as np
from scipy.linalg import blas
from threadpoolctl import ThreadpoolController

from ..trainer import Trainer, spans

# Below this many multiply-adds in a product, waking BLAS's threads costs more than they save.
THREADED_WORK = 1 << 20


class Host(Trainer):
    """SciPy's BLAS can add into an array in place. It wants Fortran order, so it is given transposes."""

    def setup(self) -> None:
        super().setup()
        self.layers = [(matrix.host.T, bias.host) for matrix, bias in zip(self.matrices, self.biases, strict=True)]
        self.pools = ThreadpoolController()
        self.threads = self.device.threads if self.shape.batch_size * self.matrices[0].size >= THREADED_WORK else 1

    def compute(self) -> None:
        for start, trained in zip(self.start, self.trained, strict=True):
            trained.host[...] = start.host
        x, y, batch = self.x.host, self.y.host, self.shape.batch_size
        with self.pools.limit(limits=self.threads):
            if batch == 1:
                for sample, target in zip(x, y, strict=True):
                    self.train_sample(sample, target)
            else:
                for first, rows in spans(len(x), batch):
                    self.train_batch(x[first : first + rows].T, y[first : first + rows].T)

    def loss_gradient(self, out: np.ndarray, target: np.ndarray) -> np.ndarray:
        if not self.softmax:
            return (out - target) * (2 / len(out))
        out = np.exp(out - out.max(0))
        return out / out.sum(0) - target

    def train_sample(self, x: np.ndarray, y: np.ndarray) -> None:
        inputs, step = [x], -self.shape.learning_rate
        for matrix, bias in self.layers[:-1]:
            inputs.append(np.maximum(blas.sgemv(1, matrix, inputs[-1], 1, bias), 0))
        delta = self.loss_gradient(blas.sgemv(1, self.layers[-1][0], inputs[-1], 1, self.layers[-1][1]), y)
        for matrix, bias in reversed(self.layers):
            below = inputs.pop()
            passed_down = blas.sgemv(1, matrix, delta, trans=1) * (below > 0) if inputs else delta
            blas.sger(step, delta, below, a=matrix, overwrite_a=True)
            blas.saxpy(delta, bias, a=step)
            delta = passed_down

    def train_batch(self, x: np.ndarray, y: np.ndarray) -> None:
        inputs, step = [x], -self.shape.learning_rate / x.shape[1]
        for matrix, bias in self.layers:
            out = blas.sgemm(1, matrix, inputs[-1])
            out += bias[:, None]
            inputs.append(np.maximum(out, 0, out=out) if len(inputs) < self.depth else out)
        delta = self.loss_gradient(inputs.pop(), y)
        for matrix, bias in reversed(self.layers):
            below = inputs.pop()
            passed_down = blas.sgemm(1, matrix, delta, trans_a=True) * (below > 0) if inputs else delta
            blas.sgemm(step, delta, below, 1, matrix, trans_b=True, overwrite_c=True)
            bias += step * delta.sum(1)
            delta = passed_down

"""The folder kernels/ as a package, whose modules import each other relatively. The name `kernels` is the user's."""

from kernel_ladder.paths import KERNELS

__path__ = [str(KERNELS)]

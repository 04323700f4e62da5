"""What the convolutions of all families share: their plan, which lasts while their constants do."""

from collections.abc import Callable
from functools import partial

from hilt.passes.base.program import Array

from .feature_map import Shape
from .memory import Memory
from .products import Products
from .requantize import Clamp, Requantizer
from .scaling import Scale
from .weights import Weights
from .window import Window


class Plan:
    def __init__(self, window: Window, shape: Shape, *, depthwise: bool) -> None:
        self._window, self._shape, self._depthwise = window, shape, depthwise
        self._products: Products | None = None
        self._scaled: tuple[Products, Scale, Requantizer | None] | None = None

    @property
    def nbytes(self) -> int:
        parts = self._products, self._scaled and self._scaled[2]
        return sum(each.nbytes for each in parts if each)

    def start(self, weights: Weights, memory: Memory) -> tuple[Callable[[slice], Array], Products]:
        """Reads the input, which the output may then overwrite. The function gives the sums of some rows."""
        products = self._products
        if products is None or products.weights is not weights:
            products = self._products = Products(self._window, weights, depthwise=self._depthwise)
        return partial(products.sums, self._window.read(memory), products.kernel()), products

    def requantizer(self, products: Products, scale: Scale, clamp: Clamp | None) -> Requantizer | None:
        """The quick way from the sums to the results, if there is one."""
        if self._scaled is None or self._scaled[:2] != (products, scale):
            found = Requantizer.of(scale, products.bound, clamp, self._shape) if clamp else None
            self._scaled = products, scale, found
        return self._scaled[2]

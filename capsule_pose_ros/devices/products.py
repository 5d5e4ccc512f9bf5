"""The supported cameras, by the names that users give them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Product:
    width: int
    height: int
    rate_hz: float
    interlaced: bool = False


PRODUCTS = {
    "naneye": Product(250, 250, 44.0),
    "voyager": Product(720, 480, 15.0, interlaced=True),
    "potensic": Product(1280, 720, 15.0),
}

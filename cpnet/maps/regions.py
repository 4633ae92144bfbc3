"""Parts of a frame. Coordinates are shares of its width and height, so they hold at any resolution."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from cpnet.maps.grid import STRIDE, Grid
from cpnet.media.pictures import Floats, Pixels

FRAME = shapely.box(0, 0, 1, 1)


@dataclass(frozen=True)
class Region:
    """A part of a frame, kept as well-known text so that it can be hashed and stored."""

    wkt: str

    @classmethod
    def of(cls, shape: shapely.Geometry) -> "Region":
        """The areas of `shape` that lie in the frame."""
        parts = shapely.get_parts(shapely.get_parts(shapely.intersection(shape, FRAME)))
        return cls(shapely.MultiPolygon([part for part in parts if part.area]).wkt)

    @cached_property
    def shape(self) -> shapely.Geometry:
        """Its geometry."""
        return shapely.from_wkt(self.wkt)

    def holds(self, points_xy: Floats, width: int, height: int) -> NDArray[np.bool_]:
        """Tell, for each (x, y) in the pixels of a frame of that size, whether it lies in the region."""
        return np.asarray(shapely.dwithin(self.shape, shapely.points(points_xy / [width, height]), 1e-7))

    def box(self, width: int, height: int) -> tuple[int, int, int, int]:
        """Left, top, right and bottom in pixels. It starts on a density cell's corner."""
        left, top, right, bottom = np.multiply(self.shape.bounds, [width, height, width, height]).round(6)
        return int(left) // STRIDE * STRIDE, int(top) // STRIDE * STRIDE, math.ceil(right), math.ceil(bottom)

    def cut(self, pixels: Pixels) -> Pixels:
        """What the network sees of a frame: the region's box, black outside the region."""
        height, width, _ = pixels.shape
        left, top, right, bottom = self.box(width, height)
        return pixels[top:bottom, left:right] * _mask(self, width, height)

    def paste(self, density: Floats, width: int, height: int) -> Floats:
        """A density map of the `cut`, as one of the whole frame that is zero outside the region."""
        grid = Grid(width, height)
        left, top, _, _ = (edge // STRIDE for edge in self.box(width, height))
        whole = np.zeros(grid.shape, np.float32)
        whole[top : top + density.shape[0], left : left + density.shape[1]] = density
        return whole * coverage(self, grid)


def _prepared(region: Region) -> shapely.Geometry:
    """A copy, as threads that share a prepared geometry corrupt it."""
    shape = shapely.from_wkt(region.wkt)
    shapely.prepare(shape)
    return shape


@lru_cache(maxsize=64)
def _mask(region: Region, width: int, height: int) -> NDArray[np.bool_]:
    left, top, right, bottom = region.box(width, height)
    x, y = (np.arange(left, right) + 0.5) / width, (np.arange(top, bottom) + 0.5) / height
    return np.asarray(shapely.intersects_xy(_prepared(region), x[None], y[:, None]))[..., None]


def cells_in(region: Region, grid: Grid) -> NDArray[np.bool_]:
    """Tell for each cell whether its middle lies in the region."""
    x, y = ((edges[1:] + edges[:-1]) / 2 for edges in grid.edges())
    return np.asarray(shapely.intersects_xy(_prepared(region), x[None], y[:, None]))


@lru_cache(maxsize=256)
def coverage(region: Region, grid: Grid) -> Floats:
    """The exact share of each cell that lies in the region, so that regions that tile the frame add up."""
    x, y = grid.edges()
    # Only cells near the outline need measuring.
    near = Image.new("1", grid.shape[::-1])
    for ring in shapely.get_rings(shapely.get_parts(region.shape)):
        corners = shapely.get_coordinates(ring) * [grid.width, grid.height] / grid.cell
        ImageDraw.Draw(near).line(corners.ravel().tolist(), fill=1, width=5, joint="curve")
        for column, row in corners.tolist():
            ImageDraw.Draw(near).rectangle((column - 2, row - 2, column + 2, row + 2), fill=1)
    rows, columns = np.nonzero(np.asarray(near))
    cells = shapely.box(x[columns], y[rows], x[columns + 1], y[rows + 1])
    result = cells_in(region, grid).astype(np.float32)
    result[rows, columns] = shapely.area(shapely.intersection(cells, region.shape)) / shapely.area(cells)
    return result

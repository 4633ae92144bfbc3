"""Pictures of density maps and zones."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
import shapely
from PIL import Image, ImageDraw, ImageOps

from cpnet.maps.grid import Grid
from cpnet.maps.regions import Region, coverage
from cpnet.maps.zone_counts import Zone
from cpnet.media.pictures import Floats, Pixels

LONE_HEAD_PER_CELL = 0.03
SMALLEST_DRAWING = 800
ZONE_COLOURS = ("#00e5ff", "#ffd600", "#76ff03", "#ff4081", "#ff9100", "#b388ff")


def beside_densities(pixels: Pixels, *densities: Floats) -> Image.Image:
    """The image, then each map at the image's size, all on one colour scale."""
    height, width, _ = pixels.shape
    peak = max(float(density.max()) for density in densities) or 1.0
    panels = [pixels]
    for density in densities:
        # The square root keeps lone heads visible beside a crush.
        grey = Image.fromarray((255 * np.sqrt(density / peak)).astype(np.uint8)).resize((width, height))
        panels.append(np.asarray(ImageOps.colorize(grey, "black", "yellow", "crimson")))
    return Image.fromarray(np.hstack(panels))


def overlay(pixels: Pixels, density: Floats, caption: str, longest_side: int) -> Image.Image:
    """The image, glowing where the people are."""
    image = Image.fromarray(pixels)
    image.thumbnail((longest_side, longest_side))
    # The floor keeps the faint noise of an empty scene from being stretched into a crowd.
    heat = np.sqrt(density / max(float(density.max()), LONE_HEAD_PER_CELL))
    grey = Image.fromarray((255 * heat).astype(np.uint8)).resize(image.size, Image.Resampling.BILINEAR)
    image.paste(ImageOps.colorize(grey, "crimson", "yellow"), mask=grey.point(lambda level: min(200, 2 * level)))
    _label(image, (4, 4), caption, "la")
    return image


def dimmed_outside(pixels: Pixels, counted: Region | None) -> Pixels:
    """Dim what is not counted."""
    if not counted:
        return pixels
    shown = 0.25 + 0.75 * coverage(counted, Grid(pixels.shape[1], len(pixels), cell=1))
    return np.asarray(pixels * shown[..., None], np.uint8)


def zones_picture(pixels: Pixels, zones: Sequence[Zone], counted: Region | None) -> Image.Image:
    """The frame with what is not counted dimmed, and each zone outlined and named."""
    height, width, _ = pixels.shape
    image = Image.fromarray(dimmed_outside(pixels, counted))
    image = ImageOps.contain(image, (max(width, SMALLEST_DRAWING), max(height, SMALLEST_DRAWING)))
    for zone, colour in zip(zones, cycle(ZONE_COLOURS)):
        for ring in shapely.get_rings(shapely.get_parts(zone.region.shape)):
            corners = shapely.get_coordinates(ring) * (np.array(image.size) - 1)
            ImageDraw.Draw(image).line(corners.ravel().tolist(), colour, width=3, joint="curve")
    for zone in zones:
        facts = [f"{zone.area_m2:.0f} m2"] if zone.area_m2 else []
        facts += [] if zone.limit is None else [f"limit {zone.limit:.0f}"]
        x, y = shapely.get_coordinates(zone.region.shape.point_on_surface())[0] * image.size
        _label(image, (x, y), "\n".join([zone.name, *facts]), "mm")
    return image


def _label(image: Image.Image, xy: tuple[float, float], text: str, anchor: str) -> None:
    style: dict[str, Any] = {"stroke_width": 2, "stroke_fill": "black", "font_size": max(12, image.width // 50)}
    ImageDraw.Draw(image).text(xy, text, "white", anchor=anchor, align="center", **style)

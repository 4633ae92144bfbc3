"""Pictures of density maps and zones."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import shapely
from PIL import Image, ImageDraw, ImageOps

from cpnet.maps.blurring import with_heads_blurred
from cpnet.maps.grid import Grid
from cpnet.maps.regions import Region, coverage
from cpnet.maps.zone_counts import Zone
from cpnet.media.pictures import Floats, Pixels

LONE_HEAD_PER_CELL = 0.03
GROUND_COLOUR = "#ff9100"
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


def overlay(
    pixels: Pixels, density: Floats, longest_side: int, heads: Floats | None = None, caption: str = ""
) -> Image.Image:
    """The image, glowing where the people are, and blurred where the density `heads` has any."""
    image = Image.fromarray(pixels)
    image.thumbnail((longest_side, longest_side))
    image = image if heads is None else with_heads_blurred(image, heads)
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


def zones_picture(
    frame: Image.Image, zones: Sequence[Zone], counted: Region | None, ground: Sequence[tuple[float, float]]
) -> Image.Image:
    """The frame with what is not counted dimmed, each zone outlined and named, and the ground points lettered."""
    image = Image.fromarray(dimmed_outside(np.asarray(frame), counted))
    draw_zones(image, zones, {})
    for letter, point in zip("ABCD", ground, strict=False):
        x, y = np.multiply(point, image.size).tolist()
        ImageDraw.Draw(image).circle((x, y), max(3, image.width // 200), GROUND_COLOUR, "black")
        _label(image, (x, y - 4), letter, "md")
    return image


def draw_zones(image: Image.Image, zones: Sequence[Zone], counts: Mapping[str, float]) -> None:
    """Outline each zone, and label it with its name, its count or else its area, and its limit."""
    for zone, colour in zip(zones, cycle(ZONE_COLOURS)):
        draw_outline(image, zone.region, colour)
    for zone in zones:
        facts = [f"{zone.area_m2:.0f} m2"] if zone.area_m2 else []
        facts = [f"{counts[zone.name]:.0f} people"] if zone.name in counts else facts
        facts += [] if zone.limit is None else [f"limit {zone.limit:.0f}"]
        x, y = shapely.get_coordinates(zone.region.shape.point_on_surface())[0] * image.size
        _label(image, (x, y), "\n".join([zone.name, *facts]), "mm")


def draw_outline(image: Image.Image, region: Region, colour: str, width: int = 3) -> None:
    """Draw a line around a region."""
    for ring in shapely.get_rings(shapely.get_parts(region.shape)):
        corners = shapely.get_coordinates(ring) * (np.array(image.size) - 1)
        ImageDraw.Draw(image).line(corners.ravel().tolist(), colour, width=width, joint="curve")


def _label(image: Image.Image, xy: tuple[float, float], text: str, anchor: str) -> None:
    style: dict[str, Any] = {"stroke_width": 2, "stroke_fill": "black", "font_size": max(12, image.width // 50)}
    ImageDraw.Draw(image).text(xy, text, "white", anchor=anchor, align="center", **style)

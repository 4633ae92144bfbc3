"""The hash by which a row records the settings that it was counted with. Tables store it, so it must not drift."""

import shapely

from cpnet.cameras.config import Camera, Cameras
from cpnet.cameras.origin import digest
from cpnet.maps.regions import Region


def outline(region: Region | None) -> str | None:
    """Spell a region in one way, at whichever corner its polygon was begun."""
    return str(shapely.to_wkt(shapely.normalize(region.shape), rounding_precision=9)) if region else None


def region_hash(cameras: Cameras, camera: str | None) -> str:
    """Hash the part of its view that a camera counts."""
    return digest(outline(cameras.settings_of(camera).view.counted))


def zones_hash(cameras: Cameras, camera: Camera | None) -> str:
    """Hash a camera's zones; for an archive, which may hold any camera's files, everyone's."""
    if camera is None:
        return digest(sorted((name, zones_hash(cameras, own)) for name, own in cameras.named.items() if own.view.zones))
    return digest([(zone.name, outline(zone.region), round(zone.area_m2 or 0, 6)) for zone in camera.view.zones])


def joined(others: str, zones: str) -> str:
    """The zones have a part of their own, as they can be redrawn without counting again."""
    return f"{others}.{zones}"


def without_zones(settings: str | None) -> str:
    """Take the other part."""
    return (settings or "").partition(".")[0]


def with_zones(settings: str, zones: str) -> str:
    """Replace the zones' part. A hash of results format 1 has none."""
    others, has_zones, _ = settings.partition(".")
    return joined(others, zones) if has_zones else settings

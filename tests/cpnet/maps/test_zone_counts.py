import numpy as np
import pytest
import shapely
from hypothesis import assume, given
from hypothesis import strategies as st

from cpnet.cameras.config import parse_cameras
from cpnet.errors import UsageError
from cpnet.maps.grid import Grid
from cpnet.maps.regions import FRAME, Region, coverage
from cpnet.maps.zone_counts import COARSE, Zone, count_zones, pack_coarse, unpack_coarse

seeds, sides = st.integers(0, 2**32 - 1), st.integers(8, 150)


def random_polygon(rng):
    return shapely.make_valid(shapely.Polygon(rng.uniform(-0.1, 1.1, (5, 2))))


@given(seeds, sides, sides)
def test_coverage_is_each_cells_exact_share(seed, width, height):
    region, grid = Region.of(random_polygon(np.random.default_rng(seed))), Grid(width, height)
    x, y = grid.edges()
    cells = shapely.box(x[None, :-1], y[:-1, None], x[None, 1:], y[1:, None])
    assert np.allclose(
        coverage(region, grid), shapely.area(shapely.intersection(cells, region.shape)) / shapely.area(cells), atol=1e-6
    )


@given(seeds, sides, sides, st.booleans())
def test_zones_that_tile_the_frame_sum_to_its_count_fresh_or_redrawn(seed, width, height, masked):
    rng, grid = np.random.default_rng(seed), Grid(width, height)
    shape = random_polygon(rng) if masked else FRAME
    assume(shape.intersection(FRAME).area > 0.05)
    counted = Region.of(shape) if masked else None
    density = rng.random(grid.shape, np.float32) * (coverage(counted, grid) if masked else 1)
    tiles = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(rng.random((4, 2))), extend_to=FRAME))
    zones = [Zone(str(n), Region.of(tile.intersection(shape))) for n, tile in enumerate(tiles)]
    total = float(density.sum())
    redrawn = unpack_coarse(pack_coarse(density, grid, counted), total, counted)
    for counts in (count_zones(density, grid, zones, counted), count_zones(redrawn, COARSE, zones, counted)):
        assert sum(zone["count"] for zone in counts) == pytest.approx(total, rel=1e-4)


def view(text):
    return parse_cameras(f"cameras:\n  gate:\n    size: [1000, 500]\n    {text}".encode(), "c.yaml").named["gate"].view


def test_a_limit_per_square_metre_follows_the_perspective():
    def seen(east, north):  # A pinhole camera 5 m above the heads, looking level.
        return [500 + 400 * east / north, 100 + 400 * 5 / north]

    references = [(-3, 6), (3, 6), (4, 20), (-4, 20)]
    ground = f"ground: {{pixels: {[seen(*p) for p in references]}, metres: {[list(p) for p in references]}}}"
    far = [seen(*corner) for corner in ((0, 22), (5, 22), (5, 30), (0, 30))]
    (zone,) = view(f"{ground}\n    zones: {{far: {{polygon: {far}, limit: 2.5/m²}}}}").zones
    assert (zone.area_m2, zone.limit) == pytest.approx((40, 100))
    with pytest.raises(UsageError, match="horizon"):
        view(f"{ground}\n    zones: {{sky: {{polygon: [[0, 0], [900, 0], [900, 400]]}}}}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("roi: [[0, 0], [100, 100], [100, 0], [0, 100]]", "line 4: the polygon crosses itself"),
        ("roi: [[0, 0], [1900, 0], [100, 100]]", "line 4: .*check `size`"),
        ("roi: [[0, 0], [0.9, 0], [0.5, 0.5]]", "line 4: .*shares of the frame"),
        ("roi: [[0, 0], [10,5, 3], [100, 100]]", "line 4: expected two numbers"),
        ("rio: []", "line 4: unknown key 'rio'"),
        ("limit: 3/m2", "line 4: .*needs `area_m2`"),
        ("limit: 1.200", "line 4: .*without a separator"),
        ("limit: 1,200", "line 4: '1,200' is not a number"),
        ("zones: {a: {limit: 4}}", "line 4: .*needs a `polygon`"),
        ("exclude: {all: [[0, 0], [1000, 0], [1000, 500], [0, 500]]}", "line 4: .*nothing of the frame"),
        ("limit: 5\ngroups: {north: {cameras: [gat]}}", "line 5: .*did you mean gate"),
    ],
)
def test_a_mistake_in_the_geometry_names_its_line(text, message):
    with pytest.raises(UsageError, match=message):
        view(text)

"""What a frame's correction does to its zones.

They follow in proportion, but for one case. A frame that was counted without a sight may owe its excess to a poster
in another zone. So there a zone is not lowered, except to the frame's own count.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cpnet.profiles.correction import Counts
from cpnet.profiles.profile import sight_in
from pipelines.results.table import Row


def zone_gains(count: ArrayLike, raw: ArrayLike, has_sight: ArrayLike) -> Counts:
    """Return the factors from uncorrected zones to corrected ones, short of the limit of the frame's count."""
    gains = np.divide(count, raw, out=np.ones(np.shape(raw)), where=np.greater(raw, 0))
    return np.where(has_sight, gains, np.maximum(gains, 1))


def spared_zones(row: Row) -> list[dict[str, Any]]:
    """Mend the zones of a row, which were counted on its corrected density."""
    count, raw = row["count"], row["raw_count"]
    if not count or not raw:
        return list(row["zones"])
    spared = float(zone_gains(count, raw, bool(sight_in(row["profile"])))) / (count / raw)
    gains = [max(1.0, min(spared, count / (zone["count"] or count))) for zone in row["zones"]]
    return [
        zone | {key: zone[key] and zone[key] * gain for key in ("count", "per_m2")}
        for zone, gain in zip(row["zones"], gains, strict=True)
    ]

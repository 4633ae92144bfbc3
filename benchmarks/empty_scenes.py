"""Gathers openly licensed photographs without people, from Debian's packages and scikit-image's samples.

    python benchmarks/empty_scenes.py DIR

DIR/train is for training and DIR/held-out for checking. It needs `apt-get` and `dpkg`, and installs nothing.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import skimage

PACKAGES = (
    *("lomiri-wallpapers-16.04", "lomiri-wallpapers-20.04", "mate-backgrounds", "plasma-workspace-wallpapers"),
    *("tuxpaint-data", "opencv-doc", "palapeli-data", "libjxl-testdata", "stellarium-data"),
)
PICTURES = {
    "train": (
        "Dragonfly_by Picture_0B Picture_1A Wine_by aitzgorri_by analogpattern_by friends_by life_by seeding_by "
        "sunset_by Kleiber_by Elephants.jpg Dune.jpg RainDrops.jpg BytheWater ColdRipple ColorfulCups EveningGlow "
        "FallenLeaf Grey OneStandsOut burnt_bark.jpg cliff.jpg corn_maze.jpg mossy_bark.jpg mudstone.jpg rocks.jpg "
        "ocean_splash.jpg redwoods_above.jpg sun_behind_leaves.jpg trees_at_dusk.jpg wool_mill_machine.jpg "
        "lighthouse.jpg sheep.jpg data/aero1.jpg data/aloeL.jpg data/board.jpg data/building.jpg data/stuff.jpg "
        "castle-maintenon.jpg cincinnati-bridge.jpg citrus-fruits.jpg european-honey-bee.jpg "
        "panther-chameleon-female.jpg cvo9xd_keong_macan_srgb8.png tmshre_riaphotographs_srgb8.png "
        "u76c0g_bliznaca_srgb8.png flower/flower.png garching-gl1.png garching-gl2.png garching-gl4.png "
        "garching-ground3.png guereins1.png guereins8.png hurricane1.png hurricane6.png hurricane8.png hurricaneb.png "
        "mars/mars.png ocean7.png trees_512.png abedul.png"
    ),
    "held-out": (
        "Bridge_by Aqua.jpg Blinds.jpg Garden.jpg GreenMeadow.jpg Storm.jpg Wood.jpg Path mossy_log.jpg "
        "ocean_waves.jpg trees_above.jpg"
    ),
}
SAMPLES = "brick coffee coins grass gravel hubble_deep_field ihc motorcycle_left page rocket"


def main(out: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["apt-get", "download", "-qq", *PACKAGES], cwd=folder, check=True)
        for package in Path(folder).glob("*.deb"):
            subprocess.run(["dpkg", "-x", package, folder], check=True)
        pictures = [path for path in Path(folder).rglob("*") if path.is_file()]
        for part, names in PICTURES.items():
            (out / part).mkdir(parents=True, exist_ok=True)
            for name in names.split():
                suffix = Path(name).suffix or ".jpg"
                sizes = [path for path in pictures if f"/{name}" in str(path) and path.suffix == suffix]
                largest = max(sizes, key=lambda path: path.stat().st_size)
                shutil.copyfile(largest, out / part / f"{Path(name).stem}{suffix}")
    for name in SAMPLES.split():
        shutil.copy(next(Path(skimage.__file__).with_name("data").glob(f"{name}.*")), out / "train")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

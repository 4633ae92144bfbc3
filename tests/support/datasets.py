"""Small data sets in the benchmarks' layouts."""

import h5py
import numpy as np
import scipy.io

from pipelines.datasets.synthetic import crowd


def write_pair(image_path, label_path, key, people=20, size=(160, 120), seed=0):
    image, points_xy = crowd(people, size, np.random.default_rng([people, seed]))
    for path in (image_path, label_path):
        path.parent.mkdir(parents=True, exist_ok=True)
    image.save(image_path, quality=95)
    scipy.io.savemat(label_path, {key: points_xy})
    return points_xy


def write_qnrf(root, train, test, size=(160, 120)):
    for seed, (split, images) in enumerate((("Train", train), ("Test", test))):
        for number in range(1, images + 1):
            stem = f"{split}/img_{number:04}"
            write_pair(root / f"{stem}.jpg", root / f"{stem}_ann.mat", "annPoints", 10 * number, size, seed)


def write_mat73(path, **variables):
    """MATLAB's HDF5 form: a 512-byte banner, arrays transposed, and empty ones replaced by their shape."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            file[name] = value.T if value.size else np.array(value.shape, np.uint64)
            if not value.size:
                file[name].attrs["MATLAB_empty"] = 1
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")

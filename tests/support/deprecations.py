"""Makes a deprecated call from our own code an error: in the tests' process, and in every Python that it starts."""

import os

from tests.support.data import REPOSITORY

OURS = ("cpnet", "pipelines", "jobs", "benchmarks", "tests")
# Ray's own class is a DeprecationWarning. MLflow, and often torch, use FutureWarning.
CATEGORIES = ("DeprecationWarning", "PendingDeprecationWarning", "FutureWarning")


def pytest_configure(config):
    ours = rf"({'|'.join(OURS)})(\.|$)"
    for category in CATEGORIES:
        config.addinivalue_line("filterwarnings", f"error::{category}:{ours}")
    config.addinivalue_line("filterwarnings", f"error:.*deprecated:UserWarning:{ours}")
    # This variable takes no patterns.
    paths = [path.relative_to(REPOSITORY) for package in OURS[:2] for path in (REPOSITORY / package).rglob("*.py")]
    modules = [".".join(path.with_suffix("").parts).removesuffix(".__init__") for path in paths]
    os.environ["PYTHONWARNINGS"] = ",".join(f"error::{c}:{module}" for c in CATEGORIES for module in modules)

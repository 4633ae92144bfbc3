import json
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, replace
from io import StringIO
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

for name in [name for name in os.environ if name.startswith(("AWS_", "MLFLOW_", "RAY_", "CPNET_"))]:
    if name != "CPNET_TEST_DATA":
        del os.environ[name]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# The hub's HTTP client overflows on a wait of over 24 days, which some machines set.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 10)), 86400))
# Tests run side by side, and OpenMP threads that wait for a busy core slow everything a hundredfold.
os.environ["OMP_NUM_THREADS"] = "1"
# Or Ray's workers would get almost no time beside another test.
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

from cpnet.examples import select_split  # noqa: E402
from cpnet.training.loop import Trainer, fresh_network  # noqa: E402
from cpnet.training.recipes import TINY  # noqa: E402
from cpnet.weights import encode_weights  # noqa: E402
from pipelines import cli  # noqa: E402
from pipelines.cluster.environment import quieten_libraries  # noqa: E402
from pipelines.datasets import synthetic  # noqa: E402
from pipelines.datasets.preparation import load_labelled  # noqa: E402

# For the tests that import Ray or MLflow themselves, or start their programs.
quieten_libraries()
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"

pytest_plugins = ["tests.support.deprecations", "tests.support.s3"]
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory, worker_id):
    """The same for all workers of this run."""
    own = tmp_path_factory.getbasetemp()
    return own if worker_id == "master" else own.parent


@pytest.fixture(scope="session", autouse=True)
def cpnet_home(tmp_path_factory, shared_folder):
    """Each worker has a registry of its own, but a model is converted only once."""
    home = tmp_path_factory.mktemp("home")
    (shared_folder / "converted").mkdir(exist_ok=True)
    (home / "converted").symlink_to(shared_folder / "converted")
    os.environ["CPNET_HOME"] = str(home)


@pytest.fixture(scope="session")
def toy_data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data") / "toy"
    synthetic.write_dataset(root, train=40, test=8)
    return root


@pytest.fixture(scope="session")
def toy_splits(toy_data):
    examples = load_labelled([str(toy_data)]).examples
    return select_split(examples, "train"), select_split(examples, "val")


@pytest.fixture(scope="session")
def toy_model(toy_splits, shared_folder):
    """A small network, really trained, so that counts differ between pictures."""
    path = shared_folder / "toy.safetensors"
    with FileLock(shared_folder / "toy.lock"):
        if not path.exists():
            recipe = replace(TINY, epochs=25)
            trainer = Trainer(fresh_network(recipe), recipe, *toy_splits)
            steps = sum(1 for _ in trainer.run())
            path.write_bytes(encode_weights(trainer.state.best_weights, recipe.architecture, 2048, {"steps": steps}))
    return path


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture(scope="session")
def run():
    """The command line, in this process."""

    def run(*arguments):
        with redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()) as err, pytest.raises(SystemExit) as exit:
            cli.main(list(map(str, arguments)))
        return Outcome(exit.value.code, out.getvalue(), err.getvalue())

    return run


@pytest.fixture
def count(run, toy_model, tmp_path):
    """Counts into a results folder, and checks that the summary adds up."""

    class Count:
        out = tmp_path / "results"

        def __call__(self, *arguments, status=0):
            outcome = run("count", "--model", toy_model, "--out", self.out, "--engine", "local", "--json", *arguments)
            assert outcome.status == status, outcome.err
            self.notices = outcome.err
            totals = outcome.rows[0] if outcome.out else {}
            if "counted" in totals:
                parts = ("counted", "partial", "failed", "unchanged", "deferred", "passed_over")
                assert totals["files"] == sum(totals[part] for part in parts)
                return {part: totals[part] for part in parts if totals[part]}
            return totals

        def rows(self, *arguments, status=None):
            rows = run("results", self.out, "--json", *arguments).rows
            return [row for row in rows if status in (None, row["status"])]

    return Count()

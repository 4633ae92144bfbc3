"""The places that name a version agree, and deprecated calls do not pass."""

import ast
import importlib.metadata
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from tests.support.data import REPOSITORY

PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
PYTHON = (REPOSITORY / ".python-version").read_text().strip()
# PyAV 19 deprecates this attribute.
DEPRECATED_CALL = "import av, io; av.open(io.BytesIO(), 'w', 'mp4').add_stream('libx264').width"


def test_one_python_runs_the_tests_the_type_checker_and_the_image():
    assert PYTHON == "{}.{}".format(*sys.version_info) == PROJECT["tool"]["mypy"]["python_version"]
    allowed = SpecifierSet(PROJECT["project"]["requires-python"])
    assert list(allowed.filter(f"3.{minor}" for minor in range(30))) == [PYTHON]
    assert (REPOSITORY / "infra/Dockerfile").read_text().startswith(f"FROM python:{PYTHON}-")


def test_each_lower_bound_is_the_release_that_is_tested():
    project = PROJECT["project"]
    for text in (*project["dependencies"], *project["optional-dependencies"]["services"]):
        requirement = Requirement(text)
        (bound,) = (own.version for own in requirement.specifier if own.operator == ">=")
        assert f"{importlib.metadata.version(requirement.name)}.".startswith(f"{bound}."), text


def test_a_deprecated_call_is_an_error_in_our_code_alone():
    with pytest.raises(DeprecationWarning):
        exec(DEPRECATED_CALL, {"__name__": "cpnet.counter"})
    for module, status in (("cpnet.counter", 1), ("elsewhere", 0)):
        script = f"exec({DEPRECATED_CALL!r}, {{'__name__': {module!r}}})"
        assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == status


def test_training_on_a_bare_gpu_machine_needs_only_python_3_12_and_no_orchestration():
    script = "import sys, benchmarks.accuracy; print(*(getattr(m, '__file__', '') for m in list(sys.modules.values())))"
    files = subprocess.check_output([sys.executable, "-c", script], cwd=REPOSITORY, text=True).split()
    ours = [file for file in files if file.startswith(tuple(f"{REPOSITORY}/{p}/" for p in ("cpnet", "pipelines")))]
    assert len(ours) > 30
    assert not [file for file in files if file.endswith(("/ray/__init__.py", "/mlflow/__init__.py", "/av/__init__.py"))]
    # Before 3.14, an annotation cannot name what is defined later.
    lint = ["ruff", "check", "--isolated", "--target-version=py312", "--select=F821,TC004", *ours]
    assert subprocess.run(lint).returncode == 0
    for file in ours:
        ast.parse((REPOSITORY / file).read_text(), file, feature_version=(3, 12))

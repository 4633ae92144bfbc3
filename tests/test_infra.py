"""infra/ is checked without being started: its schemas, its commands, and what it exposes."""

import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from pathlib import PurePath
from unittest import mock
from urllib.parse import urlsplit

import jsonschema
import pytest
import typer
import yaml

from pipelines import cli
from pipelines.cluster.environment import cpnet_home
from tests.support.data import REPOSITORY, real_data

pytestmark = pytest.mark.filterwarnings("ignore:Using extra keyword")  # From Ray Serve, which `ray` imports.

INFRA = REPOSITORY / "infra"
COMPOSE = yaml.safe_load((INFRA / "compose.yaml").read_text())
SERVICES = COMPOSE["services"]
MANIFESTS = {path.stem: yaml.safe_load(path.read_text()) for path in sorted(INFRA.glob("kuberay/*.yaml"))}
CLUSTER = MANIFESTS["cluster"]["spec"]
MANUAL = (REPOSITORY / "docs/deploying.md").read_text()
DOCKERFILE = re.findall(r"^([A-Z]+) (.*)", (INFRA / "Dockerfile").read_text().replace("\\\n", ""), re.MULTILINE)
SECRET = re.compile("TOKEN|PASSWORD|SECRET|ACCESS_KEY")
ENTRYPOINTS = {"chrislusf/seaweedfs": ["weed"]}


def instructions(kind):
    return [text for name, text in DOCKERFILE if name == kind]


def found(tree, key):
    """The values of a key, at any depth."""
    if isinstance(tree, dict):
        return [*([tree[key]] if key in tree else []), *found(list(tree.values()), key)]
    return [value for branch in tree for value in found(branch, key)] if isinstance(tree, list) else []


def closed(schema):
    """Kubernetes drops or refuses fields that a schema does not list, where JSON Schema lets them pass."""
    schema = dict(schema)
    if "properties" in schema:
        schema["properties"] = {name: closed(field) for name, field in schema["properties"].items()}
        schema.setdefault("additionalProperties", False)
    if "items" in schema:
        schema["items"] = closed(schema["items"])
    return schema


def validate_manifest(manifest):
    schema = json.loads(real_data("kuberay", f"{manifest['kind']}.schema.json").read_text())
    jsonschema.Draft7Validator(closed(schema)).validate(manifest)


def validate_compose(compose):
    schema = json.loads(files("check_jsonschema").joinpath("builtin_schemas/vendor/compose-spec.json").read_text())
    jsonschema.validators.validator_for(schema)(schema).validate(compose)


@pytest.mark.parametrize("name", MANIFESTS)
def test_a_manifest_fits_its_schema(name):
    assert MANIFESTS[name]["apiVersion"] == "ray.io/v1"
    validate_manifest(MANIFESTS[name])


def test_the_compose_file_fits_its_schema():
    validate_compose(COMPOSE)
    assert {name for needs in found(SERVICES, "depends_on") for name in needs} <= set(SERVICES)
    assert {mount.split(":")[0] for mounts in found(SERVICES, "volumes") for mount in mounts} == set(COMPOSE["volumes"])


@pytest.mark.parametrize(
    ("file", "right", "wrong"),
    [
        ("kuberay/cluster.yaml", "maxReplicas:", "maxReplica:"),
        ("kuberay/cluster.yaml", "mode: token", "mode: password"),
        ("kuberay/cluster.yaml", "memory: 8Gi", "memory: 8GB"),
        ("kuberay/train.yaml", "entrypoint:", "entryPoint:"),
        ("kuberay/nightly.yaml", "allowPrivilegeEscalation:", "allowEscalation:"),
        ("compose.yaml", "healthcheck:", "health_check:"),
        ("compose.yaml", "service_healthy", "healthy"),
    ],
)
def test_a_wrong_field_is_rejected(file, right, wrong):
    validate = validate_compose if file == "compose.yaml" else validate_manifest
    with pytest.raises(jsonschema.ValidationError):
        validate(yaml.safe_load((INFRA / file).read_text().replace(right, wrong)))


def commands():
    """Every command line in infra/, and the manual's calls of Ray and cpnet."""
    defaults = dict(text.split("=") for text in instructions("ARG"))
    for backend in (defaults["TORCH_BACKEND"], *re.findall(r"TORCH_BACKEND=(\w+)", MANUAL)):
        for text in instructions("RUN"):
            yield from re.sub(r"--mount=\S+", "", text).replace("${TORCH_BACKEND}", backend).split("&&")
    yield from (shlex.join(json.loads(text)) for text in instructions("CMD"))
    for service in SERVICES.values():
        if "command" in service:
            words = ENTRYPOINTS.get(service["image"].split(":")[0], []) + service["command"]
            yield shlex.join(re.sub(r"\$\{\w+:-(.*?)\}", r"\1", word) for word in words)
    yield from (shlex.join(check["test"][1:]) for check in found(SERVICES, "healthcheck"))
    for parameters in found(MANIFESTS, "rayStartParams"):
        yield shlex.join(["ray", "start", *(f"--{name}={value}" for name, value in parameters.items())])
    yield from found(MANIFESTS, "entrypoint")
    yield from re.findall(r"^(?:ray|cpnet) .*", MANUAL.replace("\\\n", ""), re.MULTILINE)


class RefusedError(Exception):
    pass


def parse(command, words):
    """What a click or typer command makes of its arguments, short of running."""
    while hasattr(command, "commands") and words and not words[0].startswith("-"):
        name, *words = words
        if not (command := command.commands.get(name)):
            raise RefusedError(name)
    try:
        return command.make_context("program", list(words)).params
    except typer.Exit:  # --help
        return {}
    except Exception as error:
        raise RefusedError(words) from error


def parse_job(script, words):
    path = REPOSITORY / script
    if not (os.access(path, os.X_OK) and path.read_text().startswith("#!")):
        raise RefusedError(script)
    with mock.patch.object(cli, "_run") as run, pytest.raises(SystemExit):
        runpy.run_path(str(path), run_name="__main__")
    parse(typer.main.get_command(run.call_args.args[0]), words)


@cache
def ask_for_help(program, *words):
    if not (path := shutil.which(program)):
        assert program in ("apt-get", "pg_isready", "useradd", "weed", "wget"), f"{program} is not installed"
        pytest.skip(f"{program} is not on the PATH")
    return subprocess.run([path, *words, "--help"], env={}, capture_output=True, text=True, timeout=60)


def check(line):
    program, *words = shlex.split(line)
    if program == "ray":
        from ray.scripts.scripts import cli as ray

        if job := parse(ray, words).get("entrypoint"):
            check(shlex.join(job))
    elif program == "mlflow":
        from mlflow.cli import cli as mlflow

        parse(mlflow, words)
    elif program == "cpnet":
        parse(typer.main.get_command(cli.app), words)
    elif program.startswith("jobs/"):
        parse_job(program, words)
    elif program == "python" and words[0] == "-c":
        compile(words[1], "command", "exec")
    elif program in ("apt-get", "pip", "uv"):  # These refuse a wrong argument before they come to --help.
        if (answer := ask_for_help(program, *words)).returncode:
            raise RefusedError(answer.stderr)
    elif program in ("pg_isready", "useradd", "weed", "wget"):
        answer = ask_for_help(program, *(words[:1] if program == "weed" else ()))
        known = re.findall(r"(?<!\S)--?\w[\w.-]*", answer.stdout + answer.stderr)
        if unknown := {word.split("=")[0] for word in words if word.startswith("-")} - set(known):
            raise RefusedError(unknown)
    else:
        raise RefusedError(program)


@pytest.mark.parametrize("line", sorted({line.strip() for line in commands()}), ids=lambda line: line[:32])
def test_a_command_exists_and_accepts_its_flags(line):
    check(line)


@pytest.mark.parametrize(
    "line",
    [
        "rey start",
        "ray begin",
        "ray start --cpus=0",
        "ray start --num-cpus=none",
        "ray job submit -- jobs/train.py s3://data --epoch-count 3",
        "mlflow server --allow-hosts=mlflow",
        "cpnet prepare data",
        "jobs/missing.py",
        "jobs/count_nightly.py s3://footage --output s3://counts",
        "uv pip install --torch-backend gpu torch",
        "pip install --no-cache-folder uv",
        "apt-get install --no-recommends wget",
        "weed server -master.telemetri=false",
    ],
)
def test_a_wrong_command_is_rejected(line):
    with pytest.raises(RefusedError):
        check(line)


def test_the_buckets_are_made_and_may_exist(bucket):
    script = SERVICES["buckets"]["command"][-1]
    subprocess.run([sys.executable, "-c", 2 * script], check=True, timeout=120)
    made = {entry["Name"] for entry in bucket.client.list_buckets()["Buckets"]}
    assert set(re.findall(r"s3://(\w+)", json.dumps(SERVICES))) <= made


@pytest.mark.parametrize(
    "name", sorted(set(re.findall(r"CPNET_\w+", json.dumps([DOCKERFILE, COMPOSE, MANIFESTS, MANUAL]))))
)
def test_a_variable_that_is_set_for_cpnet_takes_effect(name, tmp_path, monkeypatch):
    monkeypatch.setenv(name, str(tmp_path))
    options = parse(typer.main.get_command(cli.app), ["train", "data"])
    assert str(tmp_path) in (str(cpnet_home()), *options.values())


def test_mlflow_lets_its_clients_in():
    from mlflow.cli import cli as mlflow
    from mlflow.server.security_utils import is_allowed_host_header

    allowed = parse(mlflow, SERVICES["mlflow"]["command"][1:])["allowed_hosts"].split(",")
    clients = [urlsplit(uri).netloc for uri in found(SERVICES, "MLFLOW_TRACKING_URI")]
    assert all(is_allowed_host_header(allowed, host) for host in (*clients, "127.0.0.1:5000"))
    assert not is_allowed_host_header(allowed, "example.com:5000")


def test_mlflow_asks_for_the_login_that_the_nodes_have(tmp_path, monkeypatch):
    from mlflow.cli import cli as mlflow
    from mlflow.server.auth.config import read_auth_config

    server, node = SERVICES["mlflow"], SERVICES["head"]["environment"]
    options, (config,) = parse(mlflow, server["command"][1:]), server["configs"]
    assert options["app_name"] == "basic-auth"
    assert server["environment"]["MLFLOW_AUTH_CONFIG_PATH"] == config["target"]
    (tmp_path / "login.ini").write_text(COMPOSE["configs"][config["source"]]["content"])
    monkeypatch.setenv("MLFLOW_AUTH_CONFIG_PATH", str(tmp_path / "login.ini"))
    monkeypatch.setenv("MLFLOW_AUTH_ADMIN_PASSWORD", server["environment"]["MLFLOW_AUTH_ADMIN_PASSWORD"])
    login = read_auth_config()
    assert login.database_uri == options["backend_store_uri"]
    assert (login.admin_username, login.admin_password) == (
        node["MLFLOW_TRACKING_USERNAME"],
        node["MLFLOW_TRACKING_PASSWORD"],
    )


def test_rays_objects_fit_in_shared_memory():
    name = "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES"
    script = "from ray._private import utils; print(utils.resolve_object_store_memory(2**40))"
    for node in (SERVICES["head"], SERVICES["worker"]):
        taken = subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {name: node["environment"][name]}
        )
        assert 0 < int(taken) < 0.95 * int(node["shm_size"].removesuffix("gb")) * 2**30


def reaches_the_build(path):
    """As in Docker, the last rule that fits a path or one of its folders decides."""
    places = [PurePath(path), *PurePath(path).parents[:-1]]
    rules = (REPOSITORY / ".dockerignore").read_text().splitlines()
    fitting = [rule for rule in rules if any(place.full_match(rule.removeprefix("!")) for place in places)]
    return not fitting or fitting[-1].startswith("!")


def manual_commands(*start):
    lines = re.findall(rf"^{' '.join(start)} .*", MANUAL.replace("\\\n", ""), re.MULTILINE)
    return [shlex.split(line)[len(start) :] for line in lines]


def test_the_build_is_given_what_it_uses():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
    used = [words[-2] for words in map(str.split, instructions("COPY"))]
    used += re.findall(r"source=([^,]+)", " ".join(instructions("RUN")))
    used += [project["project"]["readme"], *project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]]
    assert all(reaches_the_build(path) and (REPOSITORY / path).exists() for path in used)
    assert not any(map(reaches_the_build, ("infra/.env", ".venv", "cpnet-services/settings.json", "cpnet/__pycache__")))
    extras = re.findall(r"--extra (\S+)", " ".join(instructions("RUN")))
    assert set(extras) <= set(project["project"]["optional-dependencies"])


def test_the_jobs_fit_the_cluster():
    assert CLUSTER["rayVersion"] == version("ray")
    for job in (MANIFESTS["train"]["spec"], MANIFESTS["nightly"]["spec"]["jobTemplate"]):
        assert job["clusterSelector"] == {"ray.io/cluster": MANIFESTS["cluster"]["metadata"]["name"]}
        assert "backoffLimit" not in job, "KubeRay refuses it beside clusterSelector"


def test_the_manual_makes_the_images_settings_and_secrets_that_the_manifests_use():
    assert {words[words.index("-t") + 1] for words in manual_commands("docker", "build")} == set(
        found(MANIFESTS, "image")
    )
    for reference, command in (("configMapRef", ["configmap"]), ("secretRef", ["secret", "generic"])):
        made = {words[0] for words in manual_commands("kubectl", "create", *command)}
        assert made == set(found(found(MANIFESTS, reference), "name")) != set()


def test_no_file_holds_a_secret():
    for environment in found(SERVICES, "environment"):
        for name in filter(SECRET.search, environment):
            assert re.fullmatch(r"\$\{\w+:\?.*\}", environment[name]), name
    assert not SECRET.search(" ".join(instructions("ENV") + instructions("ARG")))
    assert not [entry for env in found(MANIFESTS, "env") for entry in env if SECRET.search(entry["name"])]
    assert not re.search(r"://[^/\s]*:[^/\s]*@", json.dumps([DOCKERFILE, COMPOSE, MANIFESTS])), "a password in a URL"


def test_ray_asks_for_a_token():
    assert CLUSTER["authOptions"]["mode"] == "token"
    assert all(SERVICES[node]["environment"]["RAY_AUTH_MODE"] == "token" for node in ("head", "worker"))


def test_nothing_is_published():
    assert all(port.startswith("127.0.0.1:") for ports in found(SERVICES, "ports") for port in ports)
    assert not found(SERVICES, "network_mode")
    assert {manifest["kind"] for manifest in MANIFESTS.values()} == {"RayCluster", "RayJob", "RayCronJob"}
    assert found(MANIFESTS, "serviceType") == ["ClusterIP"]
    for key in ("enableIngress", "ingressOptions", "headService", "hostNetwork", "hostPort"):
        assert not found(MANIFESTS, key)


def test_cpnet_never_runs_as_root():
    user = int(instructions("USER")[-1])
    pods = [template["spec"] for key in ("template", "submitterPodTemplate") for template in found(MANIFESTS, key)]
    assert user and pods
    assert all(pod["securityContext"]["runAsNonRoot"] and pod["securityContext"]["runAsUser"] == user for pod in pods)
    assert not found(SERVICES, "user")

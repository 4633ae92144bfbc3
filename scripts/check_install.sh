#!/usr/bin/env bash
# Each way of installing, in a new environment outside the checkout, must count a photo and run the demo.
set -euo pipefail
repository="$(cd "$(dirname "$0")/.." && pwd)"
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
export CPNET_HOME="$scratch/home"

"${PYTHON:-python3}" -m pip wheel --quiet --no-deps --wheel-dir wheels "$repository"
for source in wheels/*.whl "git+file://$repository"; do
    "${PYTHON:-python3}" -m venv --clear environment
    environment/bin/pip install --quiet --no-compile --constraint "$repository/constraints.txt" "$source"
    for model in cpnet-lite cpnet; do
        environment/bin/cpnet count "$repository/tests/fixtures/0.1.0/photo.jpg" --model "$model" --json | grep '"ok"'
    done
    environment/bin/cpnet demo demo | grep '^Report: '
    echo "Passed: $source"
done

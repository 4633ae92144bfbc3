#!/usr/bin/env bash
# A wheel and the last commit are each installed as a user would: outside the checkout, with the newest libraries.
# Each must then count, export and run the demo.
set -euo pipefail
repository="$(cd "$(dirname "$0")/.." && pwd)"
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
export PATH="$scratch/environment/bin:$PATH:$repository/.venv/bin"

uv build --quiet --wheel --python "$repository/.venv" --out-dir wheels "$repository"
for source in wheels/*.whl "git+file://$repository"; do
    rm -rf environment
    export CPNET_HOME="$(mktemp -d -p "$scratch")"
    "$repository/scripts/install.sh" environment "$source"
    cpnet demo demo | grep '^Report: '
    for model in cpnet-lite cpnet; do
        cpnet count "$repository/tests/fixtures/0.1.0/photo.jpg" demo/archive --every 2m --model "$model"
        cpnet export "$model" --out model.onnx
        python -c 'import onnx; onnx.checker.check_model("model.onnx", full_check=True)'
    done
    cpnet count "$repository/tests/fixtures/0.1.0/photo.jpg" --model cpnet-large
    echo "Passed: $source"
done

#!/usr/bin/env bash
# A wheel and the last commit are each installed as a user would: outside the checkout, with the newest libraries.
# Both must count with every bundled model. They are built alike, so only the wheel runs the demo and exports.
set -euo pipefail
repository="$(cd "$(dirname "$0")/.." && pwd)"
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
export PATH="$scratch/environment/bin:$PATH:$repository/.venv/bin"

uv build --quiet --wheel --python "$repository/.venv" --out-dir wheels "$repository"
photo="$repository/tests/fixtures/0.1.0/photo.jpg"
export CPNET_HOME="$scratch/home"
for source in "git+file://$repository" wheels/*.whl; do
    rm -rf environment
    "$repository/scripts/install.sh" environment "$source"
    for model in cpnet-lite cpnet cpnet-large; do
        cpnet count "$photo" --model "$model"
    done
    echo "Counted: $source"
done

cpnet demo demo | grep '^Report: '
cpnet count demo/archive --every 2m
for model in cpnet-lite cpnet; do
    cpnet export "$model" --out model.onnx
    python -c 'import onnx; onnx.checker.check_model("model.onnx", full_check=True)'
done

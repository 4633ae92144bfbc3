#!/usr/bin/env bash
# Usage: install.sh DIR ARGUMENT...
# Makes DIR an environment on the project's Python, and passes the arguments to `uv pip install` for it.
# It needs either uv or any Python 3; uv finds the project's Python, or else fetches it.
set -euo pipefail
repository="$(cd "$(dirname "$0")/.." && pwd)"
environment="$1"
shift
python_version="$(cat "$repository/.python-version")"
uv_release="$(grep '^uv==' "$repository/constraints.txt")"
export UV_SYSTEM_CERTS="${UV_SYSTEM_CERTS:-true}"

# In the checkout, pyenv's shims refuse to start anything unless pyenv has the project's Python.
outside() { (cd / && "$@"); }

if [ "$("$environment/bin/uv" --version 2>/dev/null | cut -d' ' -f2)" = "${uv_release#uv==}" ]; then
    found="$environment/bin/uv"
elif outside uv --version >/dev/null 2>&1; then
    found="$(outside uv tool run --quiet --from "$uv_release" sh -c 'command -v uv')"
fi
tools="$(mktemp -d)"
trap 'rm -rf "$tools"' EXIT
uv="$tools/bin/uv"
if [ -n "${found:-}" ]; then
    install -D "$found" "$uv" # The environment that holds it may be replaced below.
elif outside python3 -m venv "$tools" >/dev/null 2>&1; then
    # uv is a plain program, which runs whatever Python installed it. An old pip would not know its wheel.
    "$tools/bin/python" -m pip install --quiet 'pip==21.3.1; python_version < "3.8"'
    "$tools/bin/python" -m pip install --quiet --ignore-requires-python "$uv_release"
elif ! outside python3 -m pip install --quiet --upgrade --target "$tools" "$uv_release"; then
    echo "cannot install uv, for which python3 needs venv or pip; install one of the three" >&2
    exit 1
fi

if [[ "$("$environment/bin/python" --version 2>/dev/null)" != "Python $python_version."* ]]; then
    "$uv" venv --quiet --clear --seed --python "$python_version" "$environment"
fi

# PyTorch's own index has a build for each kind of machine. The one for CPUs is gigabytes smaller than the usual one.
options=(--quiet --python "$environment")
backend=(--torch-backend "${UV_TORCH_BACKEND:-auto}")
if grep '^torch==' "$repository/constraints.txt" |
    UV_HTTP_RETRIES=1 "$uv" pip compile - --no-deps "${options[@]}" "${backend[@]}" >/dev/null 2>&1; then
    options+=("${backend[@]}")
else
    echo "PyTorch's index offers no build for this machine, or cannot be reached; taking the usual one." >&2
fi
# Where Python may not write bytecode, as in many containers, every start would otherwise take seconds longer.
"$uv" pip install --compile-bytecode "${options[@]}" "$@"

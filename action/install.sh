#!/bin/bash
# Installs Valgrind, and instrbench from the action's own checkout beside the project's dependencies.
set -euo pipefail

if [ -n "$INPUT_PYTHON" ]; then
    python=$INPUT_PYTHON
elif [ -n "${VIRTUAL_ENV:-}" ]; then
    python=$VIRTUAL_ENV/bin/python
elif [ -x .venv/bin/python ]; then
    python=.venv/bin/python
else
    python=python3
fi
python=$("$python" -c 'import sys; print(sys.executable)')

has() { "$python" -c "$1" 2>/dev/null; }
if ! has 'import sys; assert sys.version_info >= (3, 11)'; then
    echo "::error::instrbench needs Python 3.11 or newer. Run actions/setup-python before it."
    exit 1
fi

missing=()
version=$("$python" -c 'import sys; print("python%d.%d" % sys.version_info[:2])')
command -v valgrind >/dev/null || missing+=(valgrind)
command -v cc >/dev/null || missing+=(build-essential)
has 'import sysconfig; open(sysconfig.get_path("include") + "/Python.h")' || missing+=("$version-dev")
has 'import ensurepip' || has 'import pip' || missing+=("$version-venv")
if [ ${#missing[@]} -gt 0 ]; then
    sudo=()
    [ "$(id -u)" = 0 ] || sudo=(sudo)
    "${sudo[@]}" apt-get update -q
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qy "${missing[@]}"
fi

# The system's own Python takes no packages. This environment still sees those that it has.
if has 'import sys; assert sys.prefix == sys.base_prefix'; then
    environment=$(mktemp -d "$RUNNER_TEMP/instrbench-venv-XXXXXX")
    "$python" -m venv --system-site-packages --without-pip "$environment"
    python=$environment/bin/python
fi

# uv makes environments without pip.
has 'import pip' || "$python" -m ensurepip >/dev/null
"$python" -m pip install -q --disable-pip-version-check "$GITHUB_ACTION_PATH"
echo "python=$python" >>"$GITHUB_OUTPUT"

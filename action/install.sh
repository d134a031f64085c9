#!/bin/bash
# Installs Valgrind, and instrbench from the action's own checkout beside the project's dependencies.
set -euo pipefail

# The environment that the project's own steps would use.
find_python() {
    local folder=$PWD conda poetry
    [ -z "$INPUT_PYTHON" ] || { echo "$INPUT_PYTHON"; return; }
    [ -z "${VIRTUAL_ENV:-}" ] || { echo "$VIRTUAL_ENV/bin/python"; return; }
    # A member of a uv workspace has its environment in a folder above.
    until [ -x "$folder/.venv/bin/python" ] || [ "$folder" = "$GITHUB_WORKSPACE" ] || [ "$folder" = / ]; do
        folder=$(dirname "$folder")
    done
    [ ! -x "$folder/.venv/bin/python" ] || { echo "$folder/.venv/bin/python"; return; }
    if [ -f poetry.lock ] && poetry=$(poetry env info --executable 2>/dev/null) && [ -x "$poetry" ]; then
        echo "$poetry"
        return
    fi
    # conda is activated by a login shell's profile, which an action's steps do not read.
    conda=$(bash -lc 'echo; echo "${CONDA_PREFIX:-}"' 2>/dev/null | tail -n 1)
    [ -n "$conda" ] && [ -x "$conda/bin/python" ] && echo "$conda/bin/python" || echo python3
}
python=$(find_python)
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
pip=("$python" -m pip --disable-pip-version-check)

# No package that the project has may change its version, or the benchmarks would count another.
pins=$(mktemp "$RUNNER_TEMP/instrbench-pins-XXXXXX")
"${pip[@]}" list --format=freeze --exclude-editable --exclude instrbench >"$pins"
packages=""
if ! "${pip[@]}" install -q --constraint "$pins" "$GITHUB_ACTION_PATH" 2>/dev/null; then
    packages=$(mktemp -d "$RUNNER_TEMP/instrbench-packages-XXXXXX")
    "${pip[@]}" install -q --target "$packages" "$GITHUB_ACTION_PATH"
    # The measured process imports these two from the project's environment.
    rm -r "$packages"/instrbench*
    "${pip[@]}" install -q --no-deps --constraint "$pins" "$GITHUB_ACTION_PATH" cloudpickle
fi
printf 'python=%s\npackages=%s\n' "$python" "$packages" >>"$GITHUB_OUTPUT"

# Sourced with the extras to install. Leaves the shell at the project's root, inside .venv.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# Without bytecode, every start of a worker or a command compiles its libraries again.
unset PYTHONDONTWRITEBYTECODE

if [ ! -x .venv/bin/pip ]; then
    "${PYTHON:-python3}" -m venv .venv
    .venv/bin/pip install --quiet --upgrade pip
fi
source .venv/bin/activate

installed=".venv/installed-$1"
if ! cat pyproject.toml constraints.txt | cmp --silent - "$installed"; then
    echo "Installing unskew[$1] into .venv" >&2
    # uv, for those who have it, takes under half of pip's time.
    if command -v uv >/dev/null; then
        uv pip install --quiet --constraint constraints.txt --editable ".[$1]"
    else
        pip install --quiet --no-compile --constraint constraints.txt --editable ".[$1]"
    fi
    cat pyproject.toml constraints.txt >"$installed"
fi

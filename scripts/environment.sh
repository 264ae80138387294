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
    pip install --quiet --no-compile --constraint constraints.txt --editable ".[$1]"
    cat pyproject.toml constraints.txt >"$installed"
fi

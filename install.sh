#!/bin/sh
# Install partsight into .venv on the Python version in .python-version, whichever version `python3` is.
# Arguments go to `uv pip install`; the default is `.`.
set -eu
cd "$(dirname "$0")"
checkout=$PWD

if [ ! -x .uv/bin/uv ]; then
  # Inside the checkout, pyenv's `python3` fails unless pyenv has the pinned version.
  (cd / && python3 -m venv "$checkout/.uv")
  .uv/bin/python -m pip install --quiet uv
fi
# uv downloads the pinned version if this machine lacks it.
.uv/bin/uv venv --quiet --allow-existing --seed .venv
echo "Installing. Unless the install is editable, compiling the kernels takes a few minutes." >&2
.uv/bin/uv pip install --quiet --compile-bytecode --python .venv "${@:-.}"

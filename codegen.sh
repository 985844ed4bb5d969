#!/bin/sh
# Writes generated/ and the generated pages of docs/ from spec/.
# Usage: ./codegen.sh [OUTPUT_ROOT]   (default: this checkout; PYTHON picks the interpreter)
set -eu
here=$(cd "$(dirname "$0")" && pwd)
if [ -z "${PYTHON:-}" ]; then
    if [ -x "$here/.venv/bin/python" ]; then PYTHON="$here/.venv/bin/python"; else PYTHON=python3; fi
fi
PYTHONPATH="$here" exec "$PYTHON" -m codegen "${1:-$here}"

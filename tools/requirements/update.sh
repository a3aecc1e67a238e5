#!/bin/sh
# Pins the latest release of every package that install-door.sh installs, with hashes. Requires uv.
# Run it after a change to .python-version or to the dependencies in pyproject.toml.
set -eu
cd "$(dirname "$0")"
python_version=$(cat ../../.python-version)

# Usage: compile_pins OUTPUT_FILE [UV_OPTION...], with further requirements on standard input.
compile_pins() {
    output_file=$1
    shift
    # `--resolution highest` overrides `lowest-direct` in pyproject.toml.
    uv pip compile --quiet - "$@" --upgrade --resolution highest --universal \
        --python-version "$python_version" --only-binary :all: --generate-hashes \
        --no-header --no-annotate --output-file "$output_file"
    # Every pin needs an aarch64 wheel for glibc 2.36 (Bookworm) and glibc 2.41 (Trixie).
    # manylinux_2_40 is the highest tag that uv accepts, and glibc 2.41 satisfies it.
    for platform in aarch64-manylinux_2_36 aarch64-manylinux_2_40; do
        uv pip compile --quiet "$output_file" --resolution highest --only-binary :all: \
            --python-version "$python_version" --python-platform "$platform" >/dev/null
    done
}

# uv is installed with the system's python3, and downloads the door's interpreter.
echo uv | compile_pins uv.txt
# hatchling builds the edgeface wheel.
echo hatchling | compile_pins door.txt ../../pyproject.toml --extra door
echo hatchling | compile_pins train.txt ../../pyproject.toml --extra door --extra train \
    --constraint door.txt

#!/bin/sh
# Installs the door's interpreter and pinned packages for aarch64, then compares their decisions
# under qemu-user with the host's. Requires Debian 12 with qemu-user and mmdebstrap, and edgeface
# and uv on the PATH. uv downloads the interpreter, from UV_PYTHON_INSTALL_MIRROR if that is set.
#   aarch64.sh WORK_DIRECTORY PHOTO_DIRECTORY RECORDING...
set -eu
checkout_directory=$(cd "$(dirname "$0")/../.." && pwd)
python_version=$(cat "$checkout_directory/.python-version")
mkdir -p "$1"
work_directory=$(cd "$1" && pwd)
photo_directory=$(cd "$2" && pwd)
sysroot=$work_directory/root
site_packages=$work_directory/site-packages
shift 2
export EDGEFACE_HOME="$work_directory/home"

[ -d "$sysroot" ] || mmdebstrap --variant=extract --architectures=arm64 \
    --include=libc6,libstdc++6,zlib1g,tzdata bookworm "$sysroot"
rm -rf "$EDGEFACE_HOME" "$work_directory/photos"
uv python install --no-config --no-bin --install-dir "$work_directory/python" \
    "cpython-$python_version-linux-aarch64-gnu"
interpreter=$(echo "$work_directory/python/cpython-$python_version".*/bin/python3)
# Raspberry Pi OS Bookworm has glibc 2.36.
install_packages() {
    uv pip install --quiet --no-config --python "$python_version" --target "$site_packages" \
        --python-platform aarch64-manylinux_2_36 --compile-bytecode "$@"
}
install_packages --only-binary :all: --require-hashes \
    -r "$checkout_directory/tools/requirements/door.txt"
install_packages --no-deps --reinstall-package edgeface "$checkout_directory"

# Training writes the site database into the photo directory, so it runs on a copy.
cp -rL "$photo_directory" "$work_directory/photos"
edgeface train "$work_directory/photos" -o "$work_directory/deep.edgeface"
edgeface train "$work_directory/photos" -o "$work_directory/lean.edgeface" --recipe lean

# Usage: write_cpuinfo CPU_PART. onnxruntime parses /proc/cpuinfo at import and crashes on an x86
# file; qemu resolves the path under the -L prefix first.
write_cpuinfo() {
    mkdir -p "$sysroot/proc"
    for cpu_index in $(seq 0 $(($(nproc --all) - 1))); do
        printf 'processor\t: %s\nCPU implementer\t: 0x41\nCPU architecture: 8\n' "$cpu_index"
        printf 'CPU variant\t: 0x0\nCPU part\t: %s\nCPU revision\t: 1\n\n' "$1"
    done >"$sysroot/proc/cpuinfo"
}

run_emulated_module() {
    PYTHONPATH="$site_packages" qemu-aarch64 -cpu "$cpu_model" -L "$sysroot" \
        "$interpreter" -P -m "$@"
}

expected_file=$work_directory/host.jsonl
actual_file=$work_directory/emulated.jsonl
exit_status=0
for bundle in "$work_directory/deep.edgeface" "$work_directory/lean.edgeface"; do
    edgeface replay "$bundle" "$@" --json >"$expected_file"
    # The Cortex-A72 (Pi 4) has no int8 dot-product instructions, so onnxruntime selects other
    # kernels than on the Cortex-A76 (Pi 5).
    for model_and_part in cortex-a72:0xd08 cortex-a76:0xd0b; do
        cpu_model=${model_and_part%:*}
        write_cpuinfo "${model_and_part#*:}"
        run_emulated_module edgeface replay "$bundle" "$@" --json >"$actual_file"
        if [ -s "$expected_file" ] && diff "$expected_file" "$actual_file"; then
            echo "$bundle on $cpu_model: $(wc -l <"$expected_file") identical decisions," \
                "$(grep -c '"unlock"' "$expected_file") of them unlocks"
        else
            echo "$bundle on $cpu_model: FAILED: the decisions differ, or there are none"
            exit_status=1
        fi
    done
done
run_emulated_module edgeface.provision.preflight "$work_directory/nonexistent.toml"
exit $exit_status

#!/bin/sh
# Installs this checkout in /opt/edgeface, or upgrades it there. Then run `sudo edgeface setup`.
#   sudo sh tools/install-door.sh          the door service
#   sudo sh tools/install-door.sh train    also the training packages, which the console requires
#
# Each run builds a new virtual environment beside the active one. It contains its own interpreter,
# of the version in .python-version, and the packages pinned in tools/requirements/. The installer
# activates it after a preflight check, and rolls back if the service then fails to start.
#
# Environment variables, given after sudo (`sudo NAME=VALUE sh tools/install-door.sh`):
#   UV_PYTHON_INSTALL_MIRROR   base URL (https:// or file://) of a python-build-standalone mirror
#   EDGEFACE_PYTHON            an installed interpreter to use instead of downloading one
#   DESTDIR                    root directory of the installation (default /)
# pip installs every package, so pip.conf and the PIP_* variables apply.
set -eu

checkout_directory=$(cd "$(dirname "$0")/.." && pwd)
requirements_directory=$checkout_directory/tools/requirements
python_version=$(cat "$checkout_directory/.python-version")
root_directory=${DESTDIR:-}
install_directory=$root_directory/opt/edgeface
command_symlink=$root_directory/usr/local/bin/edgeface
config_file=$root_directory/etc/edgeface/door.toml
state_directory=$root_directory/var/lib/edgeface
state_backup_directory=$state_directory.before-upgrade
previous_executable=$(readlink "$command_symlink" || true)
interpreter=
new_environment=
is_service_stopped=
is_symlink_switched=

exit_with_error() {
    echo "install-door.sh: $*" >&2
    exit 1
}

check_system() {
    [ "$(id -u)" -eq 0 ] || exit_with_error "root privileges are required: run it with sudo"
    # `uname -m` reports the kernel, and 32-bit Raspberry Pi OS boots a 64-bit one on a Pi 4 or 5.
    [ "$(getconf LONG_BIT)" -eq 64 ] || exit_with_error "this system is 32-bit, and onnxruntime" \
        "has no 32-bit ARM wheel. Install Raspberry Pi OS Lite (64-bit)."
}

select_requirements() {
    case "$*" in
    "") requirements_file=door.txt ;;
    train) requirements_file=train.txt ;;
    *) exit_with_error "expected no argument or 'train', got '$*'" ;;
    esac
    # An upgrade keeps the training packages. The previous interpreter is not executed to detect
    # them, because an upgrade of the operating system may have removed it.
    [ -n "$previous_executable" ] || return 0
    for package in "${previous_executable%/bin/*}"/lib/python*/site-packages/sklearn; do
        [ ! -d "$package" ] || requirements_file=train.txt
    done
}

select_installed_interpreter() {
    # sys.executable resolves wrapper scripts such as pyenv's shims.
    interpreter=$("$EDGEFACE_PYTHON" -I -c \
        'import os, sys; print(os.path.realpath(sys.executable))') ||
        exit_with_error "cannot execute EDGEFACE_PYTHON=$EDGEFACE_PYTHON"
    case ${interpreter#"$root_directory"} in
    /home/* | /root/* | /run/user/* | /tmp/* | /var/tmp/*)
        exit_with_error "EDGEFACE_PYTHON resolves to $interpreter, which the services cannot" \
            "execute: ProtectHome and PrivateTmp hide home and temporary directories"
        ;;
    /opt/edgeface/*)
        exit_with_error "EDGEFACE_PYTHON resolves to $interpreter, which an upgrade removes"
        ;;
    esac
    actual_version=$("$interpreter" -I -c 'import sys; print("%d.%d" % sys.version_info[:2])')
    [ "$actual_version" = "$python_version" ] ||
        exit_with_error "EDGEFACE_PYTHON is Python $actual_version, expected $python_version"
}

# Usage: install_requirements ENVIRONMENT_DIRECTORY REQUIREMENTS_FILE
install_requirements() {
    "$1/bin/pip" install --no-cache-dir --compile --require-hashes --only-binary=:all: \
        -r "$requirements_directory/$2"
}

# The interpreter is inside the environment, so the two are activated, rolled back and removed
# together, and a new patch release never replaces the interpreter of a running service.
download_interpreter() {
    if ! python3 -c 'import ensurepip' 2>/dev/null; then
        apt-get update
        apt-get install -y python3-venv
    fi
    python3 -m venv "$TMPDIR/uv"
    install_requirements "$TMPDIR/uv" uv.txt
    python_directory=$new_environment/python
    # The services cannot write bytecode: ProtectSystem=strict mounts /opt read-only.
    "$TMPDIR/uv/bin/uv" python install --no-config --system-certs --no-bin --compile-bytecode \
        --cache-dir "$TMPDIR/uv-cache" --install-dir "$python_directory" "$python_version" ||
        exit_with_error "uv could not download Python $python_version. Check the network" \
            "connection, or set UV_PYTHON_INSTALL_MIRROR to a mirror of python-build-standalone," \
            "or EDGEFACE_PYTHON to an installed Python $python_version: see docs/first-door.md."
    # uv creates a world-writable lock file, and keeps the archive's file modes.
    chmod -R a+rX,go-w "$python_directory"
    # The pattern matches the patch release's directory, not uv's minor-version symlink to it.
    set -- "$python_directory/cpython-$python_version".*/bin/python3
    interpreter=$1
}

build_environment() {
    new_environment=$(mktemp -d "$install_directory/env-XXXXXX")
    chmod 755 "$new_environment"
    # On Trixie /tmp is a tmpfs, which is too small for the downloads on a Zero 2 W (512 MB).
    export TMPDIR="$new_environment/tmp"
    mkdir "$TMPDIR"
    [ -n "$interpreter" ] || download_interpreter
    "$interpreter" -I -m venv "$new_environment"
    install_requirements "$new_environment" "$requirements_file"
    "$new_environment/bin/pip" install --no-cache-dir --compile --no-index --no-deps \
        --no-build-isolation "$checkout_directory"
    rm -rf "$TMPDIR"
    unset TMPDIR
    "$new_environment/bin/python" -I -m edgeface.provision.preflight "$config_file"
    sync
}

# Usage: switch_symlink EXECUTABLE. The rename makes the switch atomic.
switch_symlink() {
    ln -sfn "$1" "$command_symlink.new"
    mv -Tf "$command_symlink.new" "$command_symlink"
}

run_setup() {
    "$command_symlink" setup --root "${root_directory:-/}"
}

has_active_bundle() {
    "$command_symlink" status --json --config "$config_file" 2>/dev/null | grep -q '"bundle": *{'
}

upgrade_service() {
    had_active_bundle=
    if has_active_bundle; then had_active_bundle=yes; fi
    is_service_stopped=yes
    systemctl stop edgeface
    # The new release may migrate the state to a format that the previous release cannot read.
    rm -rf "$state_backup_directory"
    cp -a "$state_directory" "$state_backup_directory"
    is_symlink_switched=yes
    switch_symlink "$new_environment/bin/edgeface"
    systemctl start edgeface
    [ -z "$had_active_bundle" ] || has_active_bundle ||
        exit_with_error "the new release did not load the active bundle"
    run_setup
}

roll_back_installation() {
    trap '' HUP INT TERM PIPE
    set +e
    if [ -n "$is_symlink_switched" ] && [ -n "$previous_executable" ]; then
        if [ -n "$is_service_stopped" ]; then
            systemctl stop edgeface
            mv -T "$state_directory" "$new_environment/state" &&
                mv -T "$state_backup_directory" "$state_directory"
        fi
        switch_symlink "$previous_executable"
        run_setup
    elif [ -n "$is_symlink_switched" ]; then
        rm -f "$command_symlink"
    elif [ -n "$is_service_stopped" ]; then
        rm -rf "$state_backup_directory"
        systemctl start edgeface
    fi
    [ -z "$new_environment" ] || rm -rf "$new_environment"
    exit_with_error "failed; all changes were rolled back"
}

remove_unused_environments() {
    # The paths after env-* are the environment of release 0.1.0.
    for name in "$install_directory"/env-* bin include lib lib64 pyvenv.cfg; do
        path=$install_directory/${name##*/}
        [ "$path" = "$new_environment" ] || rm -rf "$path"
    done
}

check_system
select_requirements "$@"
[ -z "${EDGEFACE_PYTHON:-}" ] || select_installed_interpreter
umask 022
mkdir -p "$install_directory" "${command_symlink%/*}"
exec 9<"$install_directory"
flock -n 9 || exit_with_error "another installation holds the lock on $install_directory"

trap roll_back_installation EXIT
trap 'exit 1' HUP INT TERM PIPE
build_environment
if [ -e "$root_directory/etc/systemd/system/edgeface.service" ] &&
    [ -d "$root_directory/run/systemd/system" ]; then
    upgrade_service
else
    is_symlink_switched=yes
    switch_symlink "$new_environment/bin/edgeface"
    [ ! -e "$config_file" ] || run_setup
fi
trap - EXIT

rm -rf "$state_backup_directory"
remove_unused_environments
[ -e "$config_file" ] || echo "Next: sudo edgeface setup"

"""Raspberry Pi boot files: drive the lock pin inactive from power-on, and enable memory limits."""

import re

from edgeface.common.boards import GENERIC_PROFILE, get_profile_dir
from edgeface.config.schema import Config
from edgeface.provision.target_system import CONFIG_TXT, PROFILE_MARKER, TargetSystem

CMDLINE_TXT = "/boot/firmware/cmdline.txt"
# Raspberry Pi OS disables the memory cgroup controller, and systemd then ignores MemoryMax.
_MEMORY_CONTROLLER_OPTION = "cgroup_enable=memory"
_BEGIN_MARKER, _END_MARKER = (
    "# begin edgeface (`edgeface setup` rewrites this part)",
    "# end edgeface",
)
_MANAGED_BLOCK_PATTERN = re.compile(
    rf"^{re.escape(_BEGIN_MARKER)}.*?^{_END_MARKER}\r?\n?", re.MULTILINE | re.DOTALL
)


def compute_boot_file_updates(system: TargetSystem, profile: str, config: Config) -> dict[str, str]:
    """Return the new content, by path, of each boot file that does not match `config`."""
    if profile == GENERIC_PROFILE:
        return {}
    content_by_path = {}
    text = system.read_text(CONFIG_TXT)
    # An existing block is still updated, so that it does not keep driving a former relay pin.
    if text is not None and (needs_gpio_boot_settings(config) or _BEGIN_MARKER in text):
        # [all] resets any conditional filter that is in effect at the end of the file.
        profile_marker = PROFILE_MARKER.format(profile)
        fragment = _render_config_fragment(profile, config)
        managed_block = f"{_BEGIN_MARKER}\n{profile_marker}\n[all]\n{fragment}{_END_MARKER}\n"
        if managed_block not in text.replace("\r\n", "\n"):
            content_by_path[CONFIG_TXT] = (
                _MANAGED_BLOCK_PATTERN.sub("", text).rstrip("\r\n") + "\n\n" + managed_block
            )
    if (text := system.read_text(CMDLINE_TXT)) and _MEMORY_CONTROLLER_OPTION not in text.split():
        content_by_path[CMDLINE_TXT] = re.sub(
            r"\A[^\r\n]*", rf"\g<0> {_MEMORY_CONTROLLER_OPTION}", text
        )
    return content_by_path


def needs_gpio_boot_settings(config: Config) -> bool:
    """Return False if a hub drives the lock in `config` and no GPIO pin is configured."""
    return not (config.lock and config.lock.driver == "hub") or bool(config.get_gpio_pins())


def has_persistent_gpio_outputs(system: TargetSystem) -> bool:
    """Return whether the running kernel of `system` was booted without `strict_gpiod`."""
    parameter_paths = system.resolve_path("/sys/module").glob(
        "pinctrl_*/parameters/persist_gpio_outputs"
    )
    # A Pi 5 loads both drivers, and the setting affects only the one for the GPIO header.
    return {path.read_text().strip() for path in parameter_paths} == {"Y"}


def _render_config_fragment(profile: str, config: Config) -> str:
    lock, gpio_line = config.lock, ""
    if lock and lock.driver == "relay":
        gpio_line = f"gpio={lock.pin}=op,{'dh,pu' if lock.active_low else 'dl,pd'}\n"
    return re.sub(
        r"(?m)^gpio=.*\n", gpio_line, (get_profile_dir(profile) / "config.txt").read_text()
    )

"""Runs in Home Assistant's own Python:  run_home_assistant.py CONFIG_DIR BROKER_PORT HTTP_PORT

Starts its core with MQTT and automations, without the front end. Each JSON request line on stdin
gets a JSON response line on stdout. State changes and service calls are appended to
CONFIG_DIR/journal.
"""

import asyncio
import json
import logging
import sys
from pathlib import Path

from homeassistant import auth, bootstrap, config, config_entries, core, core_config, loader
from homeassistant.components import image
from homeassistant.exceptions import HomeAssistantError
from homeassistant.helpers import device_registry
from homeassistant.helpers.json import json_dumps
from homeassistant.setup import async_setup_component


async def start_home_assistant(config_directory, broker_port, http_port):
    hass = core.HomeAssistant(config_directory)
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    hass.auth = await auth.auth_manager_from_config(hass, [], [])
    await core_config.async_process_ha_core_config(hass, {})
    record_events(hass, Path(config_directory, "journal"))
    # The service that the companion app registers for a phone named Pixel.
    hass.services.async_register("notify", "mobile_app_pixel", core.callback(lambda _: None))

    settings = await config.async_hass_config_yaml(hass)
    settings["http"] = {"server_host": "127.0.0.1", "server_port": int(http_port)}
    for domain in ("homeassistant", "http", "mqtt", "automation"):
        assert await async_setup_component(hass, domain, settings), domain
    await hass.async_start()
    if not hass.config_entries.async_entries("mqtt"):
        flows = hass.config_entries.flow
        form = await flows.async_init("mqtt", context={"source": "user"})
        form = await flows.async_configure(form["flow_id"], {"next_step_id": "broker"})
        transport_settings = {"set_client_cert": False, "set_ca_cert": "off", "transport": "tcp"}
        user_input = {
            "broker": "127.0.0.1",
            "port": int(broker_port),
            "other_settings": transport_settings,
        }
        flow_result = await flows.async_configure(form["flow_id"], user_input)
        assert flow_result["type"] == "create_entry", flow_result
    return hass


def record_events(hass, path):
    @core.callback
    def write_event(event):
        with path.open("a") as journal:
            print(json_dumps({"type": event.event_type, **event.data}), file=journal)

    for event_type in ("state_changed", "call_service", "automation_triggered"):
        hass.bus.async_listen(event_type, write_event)


async def raise_action_error(call):
    raise HomeAssistantError(f"simulated failure of {call.domain}.{call.service}")


async def handle_request(hass, request):
    match request:
        case ["states"]:
            return {state.entity_id: state for state in hass.states.async_all()}
        case ["call", action, data]:
            return await hass.services.async_call(*action.split("."), data, blocking=True)
        case ["fail_action", action]:
            return hass.services.async_register(*action.split("."), raise_action_error)
        case ["fire", event_type, data]:
            return hass.bus.async_fire(event_type, data)
        case ["image", entity]:
            return (await image.async_get_image(hass, entity)).content.hex()
        case ["device", name]:
            devices = device_registry.async_get(hass).devices
            return next((device.id for device in devices if device.name == name), None)


async def main():
    logging.basicConfig(level=logging.WARNING)
    hass = await start_home_assistant(*sys.argv[1:])
    while line := await asyncio.to_thread(sys.stdin.readline):
        print(json_dumps(await handle_request(hass, json.loads(line))), flush=True)
    await hass.async_stop()


if __name__ == "__main__":
    asyncio.run(main())

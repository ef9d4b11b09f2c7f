"""A real Home Assistant with both blueprints and a stand-in for its phone app. It runs on its own Python.

It loads only the integrations that the blueprints need. Each line of its input is an order in JSON, and each
line of its output is a notification that reached the phone, or the answer to an order.
"""

import asyncio
import json
import logging
import os
import shutil
import sys
from datetime import timedelta
from pathlib import Path

import aiohttp
from homeassistant import bootstrap, config_entries, core, loader
from homeassistant.auth import auth_manager_from_config
from homeassistant.auth.const import GROUP_ID_ADMIN
from homeassistant.auth.models import TOKEN_TYPE_LONG_LIVED_ACCESS_TOKEN
from homeassistant.components.http import server
from homeassistant.components.network import util as network
from homeassistant.const import __version__
from homeassistant.helpers import aiohttp_client, device_registry
from homeassistant.setup import async_setup_component

BLUEPRINTS = Path(__file__).resolve().parents[2] / "blueprints"
LOOPBACK = "127.0.0.1"
APP = {
    **dict.fromkeys(["app_id", "app_name", "device_id", "device_name", "manufacturer", "model"], "phone"),
    **{"app_version": "1", "os_name": "Android", "os_version": "1", "supports_encryption": False},
    "app_data": {"push_websocket_channel": True},
}


def stay_on_loopback():
    """By itself it listens everywhere, looks for a route to the internet, and resolves names by multicast."""
    server.DEFAULT_BIND[:] = [LOOPBACK]
    network.async_get_source_ip = lambda _: LOOPBACK
    aiohttp_client._async_make_resolver = lambda _: Resolver()


class Resolver(aiohttp.ThreadedResolver):
    async def real_close(self):
        await self.close()


def say(**fields):
    print(json.dumps(fields), flush=True)


async def start(folder, mqtt):
    hass = core.HomeAssistant(folder)
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    hass.auth = await auth_manager_from_config(hass, [], [])
    for domain in ("homeassistant", "http", "mobile_app"):
        assert await async_setup_component(hass, domain, {}), domain
    entry = config_entries.ConfigEntry(
        domain="mqtt",
        title="broker",
        data=mqtt,
        version=2,
        minor_version=1,
        source="user",
        options={},
        unique_id=None,
        discovery_keys={},
        subentries_data=(),
    )
    await hass.config_entries.async_add(entry)
    await hass.async_start()
    return hass


async def register(hass, session):
    """As the app does. Returns its webhook's path, and the socket on which it gets notifications."""
    user = await hass.auth.async_create_user("owner", group_ids=[GROUP_ID_ADMIN])
    refresh = await hass.auth.async_create_refresh_token(
        user, None, "phone", None, TOKEN_TYPE_LONG_LIVED_ACCESS_TOKEN, timedelta(days=1)
    )
    token = hass.auth.async_create_access_token(refresh)
    headers = {"Authorization": f"Bearer {token}"}
    reply = await session.post("/api/mobile_app/registrations", json=APP, headers=headers)
    webhook = (await reply.json())["webhook_id"]
    socket = await session.ws_connect("/api/websocket")
    await socket.receive_json()
    for message in (
        {"type": "auth", "access_token": token},
        {"id": 1, "type": "mobile_app/push_notification_channel", "webhook_id": webhook},
    ):
        await socket.send_json(message)
        await socket.receive_json()
    return f"/api/webhook/{webhook}", socket


async def automate(hass, automations):
    """Each is a blueprint's file and its inputs."""
    await asyncio.to_thread(shutil.copytree, BLUEPRINTS, hass.config.path("blueprints/automation/edgegait"))
    (entry,) = hass.config_entries.async_entries("mobile_app")
    (phone,) = device_registry.async_entries_for_config_entry(device_registry.async_get(hass), entry.entry_id)
    config = [
        {
            "alias": f"number {number}",
            "use_blueprint": {
                "path": f"edgegait/{file}",
                "input": {key: phone.id if key == "phone" else value for key, value in inputs.items()},
            },
        }
        for number, (file, inputs) in enumerate(automations)
    ]
    assert await async_setup_component(hass, "automation", {"automation": config})
    await hass.async_block_till_done()
    assert [each.state for each in hass.states.async_all("automation")] == ["on"] * len(config)


def reading(state):
    """For an automation, when it last ran."""
    return str(state.attributes.get("last_triggered", state.state))


async def forward(socket):
    async for message in socket:
        say(notification=message.json()["event"])


async def main(folder, mqtt, automations):
    stay_on_loopback()
    hass = await start(folder, mqtt)
    async with aiohttp.ClientSession(f"http://{LOOPBACK}:{os.environ['SETUP_PORT']}") as session:
        webhook, socket = await register(hass, session)
        await automate(hass, automations)
        forwarding = asyncio.create_task(forward(socket))
        say(done=__version__)
        while line := await asyncio.to_thread(sys.stdin.readline):
            match json.loads(line):
                case {"fire": event_type, "data": data}:
                    fired = {"event_type": event_type, "event_data": data}
                    await session.post(webhook, json={"type": "fire_event", "data": fired})
                case {"entity": entity, "state": state, "attributes": attributes}:
                    hass.states.async_set(entity, state, attributes)
                case {"reload": domain}:
                    (entry,) = hass.config_entries.async_entries(domain)
                    await hass.config_entries.async_reload(entry.entry_id)
            say(done={each.entity_id: reading(each) for each in hass.states.async_all()})
        forwarding.cancel()
    await hass.async_stop()


logging.basicConfig(level=logging.WARNING)
asyncio.run(main(**json.loads(sys.stdin.readline())))

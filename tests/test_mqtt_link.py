"""Which brokers may be used, and connecting to real ones."""

import logging
import socket
import struct
import subprocess
import traceback
from contextlib import closing

import pytest
from paho.mqtt.client import Client as Paho

from edgegait.admin.client import Client
from edgegait.config.node import MqttSettings
from edgegait.errors import BrokerError
from edgegait.mqtt.broker import broker_from
from edgegait.mqtt.link import Link

SECRET = "s3cret/word"


def echoes(settings):
    with Client(settings, ["echo"]) as client:
        client.publish("echo", b"hello")
        return next(client.messages(30)).payload == b"hello"


@pytest.mark.parametrize("host", ["broker.example", "192.0.2.1", "[2001:db8::1]", "localhost.example"])
def test_another_host_needs_tls_or_explicit_leave(host):
    with pytest.raises(BrokerError, match=r"needs TLS.*allow_unencrypted"):
        broker_from(MqttSettings(f"mqtt://{host}"))
    assert str(broker_from(MqttSettings(f"mqtt://{host}", allow_unencrypted=True))) == f"mqtt://{host}:1883"
    assert str(broker_from(MqttSettings(f"mqtts://{host}"))) == f"mqtts://{host}:8883"


@pytest.mark.parametrize("host", ["localhost", "LocalHost", "127.0.0.1", "[::1]"])
def test_this_host_needs_no_tls(host):
    assert broker_from(MqttSettings(f"mqtt://{host}:1234/")).port == 1234


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({}, "no broker"),
        ({"broker": "localhost:1883"}, "must be mqtt://"),
        ({"broker": "http://localhost"}, "must be mqtt://"),
        ({"broker": "mqtt://"}, "must be mqtt://"),
        ({"broker": "mqtt://localhost:99999"}, "must be mqtt://"),
        ({"broker": "mqtts://a..b"}, "must be mqtt://"),
        ({"broker": f"mqtt://gate:{SECRET}@localhost"}, "must be mqtt://"),
        ({"broker": "mqtt://localhost", "password": SECRET}, "needs mqtt.username"),
        ({"broker": "mqtt://localhost", "ca_file": "ca.pem"}, "write mqtts://"),
        ({"broker": "mqtts://localhost", "ca_file": "missing.pem"}, "ca_file missing.pem"),
        ({"broker": "mqtts://localhost", "cert_file": __file__}, "cert_file"),
        ({"broker": "mqtts://localhost", "key_file": "key.pem"}, "needs mqtt.cert_file"),
    ],
)
def test_bad_settings_are_named_without_the_password(values, cause):
    settings = MqttSettings(**values)
    with pytest.raises(BrokerError, match=cause) as caught:
        broker_from(settings)
    assert "s3cret" not in "".join(traceback.format_exception(caught.value)) + repr(settings)


def test_a_client_says_why_it_cannot_connect(stopped_mosquitto):
    with pytest.raises(BrokerError, match=f"{stopped_mosquitto.url}: Connection refused"):
        echoes(MqttSettings(stopped_mosquitto.url))


def test_a_client_subscribes_again_after_a_restart(mosquitto, eventually):
    with Client(MqttSettings(mosquitto.url), ["news"]) as reader:
        mosquitto.stop()
        mosquitto.start()
        with Client(MqttSettings(mosquitto.url), ["other"]) as writer:
            eventually(lambda: writer.publish("news", b"back") or next(reader.messages(0.05), None))


def test_a_login(stopped_mosquitto, program, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    subprocess.run([program("mosquitto_passwd"), "-b", "-c", tmp_path / "logins", "gate", SECRET], check=True)
    url = stopped_mosquitto.start(f"password_file {tmp_path / 'logins'}").url
    assert echoes(MqttSettings(url, username="gate", password=SECRET))
    assert echoes(MqttSettings(url.replace("//", "//gate:s3cret%2Fword@")))
    with pytest.raises(BrokerError, match="refused the login") as caught:
        echoes(MqttSettings(url.replace("//", "//gate:s3cret@")))
    assert "s3cret" not in caplog.text + str(caught.value)


@pytest.fixture(scope="module")
def pem(program, tmp_path_factory):
    """`pem(name)` is the path of a certificate or key."""
    folder = tmp_path_factory.mktemp("certificates")
    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    authority = ["-addext", "keyUsage=critical,keyCertSign"]
    for name, options in {
        "ca": authority,
        "other-ca": authority,
        "broker": [*signed, "-addext", "subjectAltName=IP:127.0.0.1"],
        "misnamed": [*signed, "-addext", "subjectAltName=DNS:broker.example"],
        "gate": signed,
    }.items():
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
        command = [program("openssl"), "req", "-x509", *key, "-subj", f"/CN={name}", "-out", f"{name}.crt"]
        subprocess.run([*command, *options], cwd=folder, check=True, capture_output=True)
    return lambda name: str(folder / name)


def start_tls(broker, pem, name, *lines):
    broker.start(
        f"cafile {pem('ca.crt')}", f"certfile {pem(name + '.crt')}", f"keyfile {pem(name + '.key')}", *lines
    )
    return broker.url.replace("mqtt:", "mqtts:")


def test_tls_trusts_only_the_given_authority(stopped_mosquitto, pem):
    url = start_tls(stopped_mosquitto, pem, "broker")
    assert echoes(MqttSettings(url, ca_file=pem("ca.crt")))
    for ca_file in (pem("other-ca.crt"), None):
        with pytest.raises(BrokerError, match="certificate verify failed"):
            echoes(MqttSettings(url, ca_file=ca_file))


def test_tls_refuses_another_host_s_certificate(stopped_mosquitto, pem):
    with pytest.raises(BrokerError, match="mismatch"):
        echoes(MqttSettings(start_tls(stopped_mosquitto, pem, "misnamed"), ca_file=pem("ca.crt")))


def test_a_client_certificate(stopped_mosquitto, pem):
    url = start_tls(stopped_mosquitto, pem, "broker", "require_certificate true")
    assert echoes(
        MqttSettings(url, ca_file=pem("ca.crt"), cert_file=pem("gate.crt"), key_file=pem("gate.key"))
    )
    with pytest.raises(BrokerError, match="no link"):
        echoes(MqttSettings(url, ca_file=pem("ca.crt")))


@pytest.mark.parametrize("raises", [False, True], ids=["as installed", "as paho 2.1"])
def test_a_truncated_publish_is_followed_by_a_new_connection(monkeypatch, raises):
    if raises:
        monkeypatch.setattr(Paho, "_handle_publish", lambda _: struct.unpack("!H", b""))
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        settings, problems = MqttSettings(f"mqtt://127.0.0.1:{server.getsockname()[1]}"), []
        link = Link(settings, "gate", ["a"], on_message=id, on_change=int, on_problem=problems.append)
        link.start()
        with closing(link), server.accept()[0] as first:
            first.recv(1024)
            first.sendall(b"\x20\x02\x00\x00" + b"\x30\x01\x00")  # CONNACK, and half of a topic's length
            server.accept()[0].close()
    assert problems

"""What edgegait wrote itself, damaged. A checksum or a seal is made anew, so that the damage gets past it."""

import io
import zipfile
import zlib
from functools import cache
from unittest.mock import patch

import msgspec
from msgspec import Raw, msgpack

from edgegait.admin.credentials import SECRETS, Credentials
from edgegait.config.node import MqttSettings
from edgegait.config.stages import MatchSettings
from edgegait.errors import GalleryError
from edgegait.gallery import backup, codec, replica
from edgegait.gallery.index import GalleryIndex, sample_of
from edgegait.gallery.records import Bundle, Erasure, Label, Sample
from edgegait.gallery.seal import Seal
from edgegait.gallery.store import Gallery
from edgegait.match import load_recogniser
from edgegait.match.parameters import load_parameters
from edgegait.mqtt.link import Message
from edgegait.mqtt.sync_format import FleetKey, Listing, SyncFormat
from fuzzing.target import Target, recogniser, sighting

LABEL = Label("a" * 32, 1, "Ada", ("family",), 2**33)
ERASURE = Erasure("e" * 32, "f" * 32)


@cache
def _bundle():
    sample = sample_of(sighting().walk, recogniser(), "gate")
    return Bundle("000001" + "b" * 26, LABEL.person, "2027-01-01T08:00:00.000Z", (sample,))


def _parts(data):
    try:
        return msgpack.decode(data, type=tuple[Raw, Raw, Raw])
    except (msgspec.DecodeError, RecursionError):
        return (Raw(data),) * 3


def _serve(gallery):
    """What a node does with its gallery. It must be able to name, enrol again and forget whoever is there."""
    try:
        snapshot = GalleryIndex(gallery, recogniser()).refresh()
        ranked = snapshot.index.rank(recogniser().template(sighting().walk))
        assert all(0 <= each.score <= 1 for each in ranked)
        for person in gallery.people():
            msgspec.json.encode(person)
            gallery.enrol(person.name, _bundle().samples, expires=None)
            gallery.forget(person.name)
    except GalleryError as error:
        raise AssertionError("what was taken in cannot be used") from error
    assert not gallery.names()
    if not ranked:
        raise GalleryError("nobody can be named")


def recording(data, folder):
    """The input is a stored walk before it is deflated. No template is cached, so a node derives one."""
    with Gallery(folder / "gallery.db") as gallery:
        stored = _bundle().samples[0].recording[:1] + zlib.compress(data, 1)
        gallery.enrol("Ada", [Sample("gate", each, "another key", b"") for each in (stored, data)])
        _serve(gallery)


def shared(data, folder):
    """A listing, an enrolment and a tombstone, as a node with the fleet's key might seal them."""
    sync_format = SyncFormat("edgegait", FleetKey(1, "k" * 32))
    assert sync_format.unpack(Message("topic", b"EG1\0\0\0\1" + data), Listing) is None
    listing, bundle, erasure = (
        sync_format.unpack(sync_format.pack("topic", part), kind)
        for part, kind in zip(_parts(data), (Listing, Bundle, Erasure), strict=True)
    )
    labels = {listing.label.person: listing.label} if listing else {}
    bundles = [bundle] if bundle and bundle.person in labels else []
    with Gallery(folder / "gallery.db") as gallery:
        replica.merge(gallery, [erasure] if erasure else [], labels, bundles, "fleet")
        _serve(gallery)


def backup_file(data, folder):
    """The input is a backup's parts before they are sealed. The passphrase's slow hash is left out."""
    seal, path = Seal(b"k" * 32), folder / "backup"
    with path.open("wb") as file:
        file.write(backup._MAGIC + bytes(backup._SALT_BYTES))
        for part in _parts(data)[:2]:
            backup._write(file, seal, part)
        file.write(data)  # read as a length and a part, if the contents announce more
    with patch.object(backup, "_seal", return_value=seal), Gallery(folder / "gallery.db") as gallery:
        backup.restore(gallery, path, "")
        _serve(gallery)


@cache
def _arrays():
    with zipfile.ZipFile(io.BytesIO(load_parameters("rendered").to_bytes())) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def parameters(data, folder):
    """The input is an archive, or the name of one array in a good archive and on the next line that array."""
    name, _, array = data.partition(b"\n")
    path = folder / "site.npz"
    path.write_bytes(data)
    if (name := name.decode(errors="replace")) in _arrays():
        with zipfile.ZipFile(path, "w") as archive:
            for each, content in (_arrays() | {name: array}).items():
                archive.writestr(each, content)
    loaded = load_recogniser(MatchSettings(parameters=str(path)))
    template = loaded.template(sighting().walk)
    (best,) = loaded.index([("a", template)]).rank(template)
    assert 0 < loaded.threshold < 1 and 0 <= best.score <= 1


def _parameter_samples():
    small = ("version", "model", "weights", "threshold", "origin", "0.scales", "0.bias")
    return [f"{name}.npy\n".encode() + _arrays()[f"{name}.npy"] for name in small]


def archive(data, folder):
    """The input replaces the end of a good archive, where its directory is."""
    parameters(_archive()[: -len(_archive_end()[0])] + data, folder)


@cache
def _archive():
    return load_parameters("rendered").to_bytes()


def _archive_end():
    return [_archive()[_archive().index(b"PK\1\2") :]]


def fleet_secrets(data, folder):
    (folder / SECRETS).write_bytes(data)
    credentials = Credentials.load(folder)
    credentials.add(["hall"])
    credentials.revoke("hall")
    assert all(".." not in name.split("/") for name, _ in credentials._client_files())
    list(credentials._broker_files(folder))


def _fleet_json():
    credentials = Credentials.create("new", MqttSettings("mqtts://localhost"), "homeassistant")
    credentials.add(["gate"])
    return [msgspec.json.encode(credentials)]


TARGETS = {
    "recording": Target(
        recording, lambda: [zlib.decompress(codec.encode(sighting().walk.recording)[1:])], msgpack
    ),
    "shared": Target(
        shared, lambda: [msgpack.encode([Listing(LABEL, (_bundle().id,)), _bundle(), ERASURE])], msgpack
    ),
    "backup": Target(
        backup_file,
        lambda: [msgpack.encode([backup._Contents([ERASURE], [LABEL], 1), _bundle(), 0])],
        msgpack,
    ),
    "parameters": Target(parameters, _parameter_samples),
    "archive": Target(archive, _archive_end),
    "secrets": Target(fleet_secrets, _fleet_json, msgspec.json),
}

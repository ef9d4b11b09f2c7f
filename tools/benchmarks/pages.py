"""The console's Aim, People and Review pages, with 500 made-up nodes that share 1,000 people.

Each node holds five visits, and answers from this process. Times are of the console's CPU, until it has answered.
The first time, a page asks the nodes, waits up to 80 ms, and is patched when later replies are in.
"""

import threading
from contextlib import contextmanager

import msgspec
from benchmarks.history import announce, id_of, node_of, serving, settle, used_s
from benchmarks.inputs import name_of
from benchmarks.rig import Rig
from benchmarks.timing import peak_mib

from edgegait.admin.client import Client
from edgegait.gallery.people import Enrolment, Person
from edgegait.mqtt.protocol import KnownView, Likely, RecentVisit, RecentVisits, Response, Roll
from edgegait.names import new_id

HEADINGS = "", "First time", "Again", "Target"
SIZE, QUICK_SIZE = (500, 1000), (5, 10)  # nodes and people
VISITS, ENROLMENTS = 5, 3


def person(number):
    own = tuple(Enrolment(new_id(), "2027-01-01T08:00:00.000Z", 4) for _ in range(ENROLMENTS))
    return Person(id_of(number), name_of(number), 4 * ENROLMENTS, own, ("staff",), None, False, (id_of(number),))


def visit(age_s):
    likely = [Likely(id_of(each), name_of(each), 0.5 / (each + 1)) for each in range(5)]
    return RecentVisit(new_id(), new_id(), age_s, 600 - age_s, None, likely, 1, True, "left", (), [], None, None)


@contextmanager
def answering(client, people):
    roll, over = Roll([person(each) for each in range(people)]), threading.Event()
    data = {
        "people": lambda: roll,
        "views": lambda: [KnownView(node_of(0), "to the left", 6)],
        "recent": lambda: RecentVisits(600, [visit(10.0 * each) for each in range(VISITS)]),
    }

    def answer():
        while not over.is_set():
            for message in client.batch(0.1):
                transaction = msgspec.json.decode(message.payload)["transaction"]
                reply = Response("ok", data[message.topic.rpartition("/")[2]](), transaction=transaction)
                client.publish(message.topic.replace("/request/", "/response/"), msgspec.json.encode(reply))

    (thread := threading.Thread(target=answer)).start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def run(inputs):
    nodes, people = QUICK_SIZE if inputs.quick else SIZE
    pages = [
        ("Aim, the list", "/aim", node_of(0)),
        ("Aim, one node", f"/aim/{node_of(1)}", "Zones and masks"),
        ("People", "/people", f"{people} enrolled"),
        ("One person", f"/people/{id_of(people - 1)}", "Their stored walks"),
        ("The enrolment guide", "/people/enrol", node_of(nodes - 1)),
        ("Review", "/review", f">{nodes * VISITS}<"),
    ]
    with Rig() as rig, Client(rig.operator, ["edgegait/node/+/request/+"]) as client:
        announce(client, nodes, people)
        with answering(client, people), serving(rig) as (console, http):
            for label, path, words in pages:
                began_s = used_s(console.pid)
                http.get(path).raise_for_status()
                answered_s = used_s(console.pid)
                settle(console.pid)
                settled_s = used_s(console.pid)
                assert words in http.get(path).text
                yield label, f"{1000 * (answered_s - began_s):.0f} ms", f"{1000 * (used_s(console.pid) - settled_s):.0f} ms", "200 ms"
            yield "Peak resident memory", "", f"{peak_mib(console.pid):.0f} MiB", "150 MiB"

"""SIGKILL at random moments of each change to a gallery, with a second node and a real broker looking on."""

import json
import random
import re
import shutil
import signal
import time
from collections import Counter
from itertools import count, cycle, islice

from drills.board import KEY, WALKS, Testbed, enrol, sample
from local_broker import eventually

from edgegait.gallery import recovery, replica
from edgegait.gallery.store import Gallery
from edgegait.node.rollout import Rollout

POPULATION = 4
FIRST_SPAN_S = 0.03
# Each kind's moments are drawn from a span that settles where one kill in four comes after the answer.
TOO_LATE, TOO_EARLY = 0.9**3, 1 / 0.9


class KillTest:
    """Each step begins a change, has `_kill` cut the board off, and says whether the change was answered."""

    def __init__(self, testbed, seed):
        self._chance, self._numbers = random.Random(seed), count(1)
        self._victim, self._peer = testbed.board("victim", KEY).boot(), testbed.board("peer", KEY).boot()
        self._photo = testbed.folder / "photo" / "gallery.db"
        self._walks = Counter()  # what every gallery must come to hold
        self._erased = set()
        self._version = 0  # of the config, the latest that was reported as applied
        self._span_s = self._left = None
        self.spans_s, self.tally = {}, Counter()

    def go_through(self, step):
        while len(self._walks) < POPULATION:
            enrol(self._peer.path, name := self._new_name())
            self._walks[name] = WALKS
        self.settle()
        self._span_s = self.spans_s.get(step, FIRST_SPAN_S)
        answered = step()
        self.spans_s[step] = self._span_s * (TOO_LATE if answered else TOO_EARLY)
        self.tally["unanswered"] += not answered
        self._victim.boot()

    def settle(self):
        """Both nodes come to hold exactly what they should, and no byte of a name that was erased."""
        for board in (self._victim, self._peer):
            eventually(lambda board=board: board.people() == self._walks)
            eventually(lambda board=board: not _traces(self._erased, board.on_card()))

    def enrol_by_request(self):
        name, operator = self._name_to_enrol(), self._victim.operator
        reply = operator.ask("enroll", person=name, walks=WALKS, anyway=True, transaction=next(self._numbers))
        assert reply["status"] == "progress", reply
        self._victim.node.walk(WALKS)
        self._kill()
        return self._enrolled(name, self._answered("enroll"))

    def enrol_by_another_process(self):
        child = self._victim.spawn(
            enrol, self._victim.path, name := self._name_to_enrol(), [sample()] * WALKS
        )
        self._kill(child)
        return self._enrolled(name, child.wait() == 0)

    def forget_by_request(self):
        request = {"person": (name := self._known_name()), "transaction": next(self._numbers)}
        self._victim.operator.send("forget", json.dumps(request).encode())
        self._kill()
        return self._forgotten(name, self._answered("forget"))

    def forget_by_command(self):
        child = self._victim.command("forget", name := self._known_name())
        self._kill(child)
        return self._forgotten(name, child.wait() == 0)

    def take_in_an_enrolment(self):
        enrol(self._peer.path, name := self._name_to_enrol())
        shared = self._walks + Counter({name: WALKS})
        self._kill()
        self._enrolled(name, False)
        self._walks = shared
        return self._left == self._walks

    def take_in_an_erasure(self):
        name = self._known_name()
        assert self._peer.operator.ask("forget", person=name)["status"] == "ok"
        self._kill()
        self._forgotten(name, False)
        self._walks.pop(name, None)
        self._erased.add(name)
        return not _traces([name], self._victim.on_card())

    def take_a_config(self):
        self._victim.operator.push("node/victim", version := next(self._numbers), _config_of(version))
        self._kill()
        assert self._left == self._walks
        return self._version == version

    def _kill(self, *others):
        time.sleep(self._chance.random() * self._span_s)
        processes = [self._victim.node, *others]
        for each in processes:
            each.signal(signal.SIGKILL)
        assert processes[0].wait() == -signal.SIGKILL, processes[0].output
        assert all(each.wait() in (0, -signal.SIGKILL) for each in others), others[0].output
        self._victim.await_offline()  # the will follows all that the node had sent
        self._inspect()

    def _inspect(self):
        """A copy, so that the next node meets the card as the kill left it."""
        shutil.rmtree(self._photo.parent, ignore_errors=True)
        shutil.copytree(self._victim.path.parent, self._photo.parent)
        self.tally["journal"] += recovery.journal_of(self._photo).exists()
        assert recovery.find_damage(self._photo) is None and not recovery.all_copies(self._photo)
        for reported in self._heard("config"):
            if reported["state"] == "applied":
                self._version = max(self._version, reported["versions"].get("node", 0))
        with Gallery(self._photo) as gallery:
            self._left = Counter({person.name: person.walks for person in gallery.people()})
            assert not self._erased & self._left.keys(), "someone came back"
            assert set(gallery.names().values()) == self._left.keys(), "someone has no walks"
            for enrolment in replica.holdings(gallery).enrolments:
                found = replica.bundle(gallery, enrolment).samples
                assert [each.template for each in found] == [sample().template] * WALKS
            kept = Rollout(self._victim.config, gallery.database).good.get("node")
        assert (kept.version if kept else 0) >= self._version, "an applied config was lost"
        assert kept is None or kept.config == _config_of(kept.version)

    def _enrolled(self, name, answered):
        whole = self._walks + Counter({name: WALKS})
        assert self._left == whole or (self._left == self._walks and not answered)
        self._walks = self._left.copy()
        return answered

    def _forgotten(self, name, answered):
        gone = self._walks - Counter({name: self._walks[name]})
        assert self._left == gone or (self._left == self._walks and not answered)
        assert not (answered and _traces([name], self._victim.on_card()))
        self._walks = self._left.copy()
        self._erased |= {name} - self._left.keys()
        return answered

    def _answered(self, command):
        statuses = {reply["status"] for reply in self._heard(f"response/{command}")}
        assert "error" not in statuses
        return "ok" in statuses

    def _heard(self, leaf):
        unread = self._victim.operator.unread
        return [json.loads(each.payload) for each in unread if each.topic.endswith(f"/victim/{leaf}")]

    def _new_name(self):
        return f"Walker-{next(self._numbers)}."

    def _known_name(self):
        return self._chance.choice(sorted(self._walks))

    def _name_to_enrol(self):
        return self._known_name() if self._chance.random() < 0.3 else self._new_name()


def _config_of(version):
    return {"enroll": {"timeout_s": 1000 + version % 2000}}


def _traces(names, content):
    return {name.encode() for name in names} & set(re.findall(rb"Walker-\d+\.", content))


def killed_in_mid_change(folder, seed, quick):
    kills = 14 if quick else 1000
    with Testbed(folder) as testbed:
        test = KillTest(testbed, seed)
        steps = [
            *(test.enrol_by_request, test.forget_by_request, test.enrol_by_another_process),
            *(test.forget_by_command, test.take_in_an_enrolment, test.take_in_an_erasure),
            test.take_a_config,
        ]
        for step in islice(cycle(steps), kills):
            test.go_through(step)
        test.settle()
    unanswered, journals = test.tally["unanswered"], test.tally["journal"]
    assert quick or (unanswered > kills / 2 and journals > kills / 20), f"the kills missed: {test.tally}"
    return (
        f"{kills:,} kills in enrolment, erasure, sharing and config push; {unanswered} came before the "
        f"change was done, and {journals} inside a write. Nothing answered was lost, and nobody was "
        "half enrolled or came back"
    )


FAULTS = [killed_in_mid_change]

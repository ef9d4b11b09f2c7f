"""The recordings as a home would use them: a few people are enrolled, and then everyone passes one camera."""

import random
from collections import defaultdict
from itertools import groupby

from edgegait.config.load import Config
from edgegait.evaluate.extraction import enrolled_walks, labelled_walks
from edgegait.evaluate.trial import replay, seen_by
from edgegait.gait.camera.model import CameraModel
from edgegait.match.decision import named

HOME = 4
GALLERY_SIZES, GALLERIES = (1, 4, 8), 40
OTHER_DAYS = ("indoors", "clothes", "diagonal")
# ffmpeg's filters, and one in how many frames they keep. The fit imitates none of the last three.
CAMERAS = {
    "squeezed": ("scale=120:120,setsar=4/3", 1),
    "squeezed, unflagged": ("scale=120:120,setsar=1", 1),
    "rolled": ("scale=320:240,rotate=10*PI/180:fillcolor=gray", 1),
    "wall": ("drawbox=y=ih*0.62:w=iw:h=ih:color=gray:t=fill", 1),
    "5 fps": ("fps=5,setpts=N/5/TB", 5),
    "fisheye": ("scale=320:240,lenscorrection=k1=0.35:k2=0.1:i=bilinear:fc=gray", 1),
    "keystone": ("scale=320:240,perspective=0:0:W:0:-0.3*W:H:1.3*W:H", 1),
    "blurred": ("gblur=sigma=1.8", 1),
}


def of(passages, people, *conditions):
    return [each for each in passages if each.entry.who in people and each.entry.condition in conditions]


def dealt(people, count, seed):
    """Homes, in which everyone comes first about as often."""
    rng = random.Random(seed)
    order = rng.sample(sorted(people), len(people))
    firsts = (order[number % len(order)] for number in range(count))
    return [[first, *rng.sample([each for each in order if each != first], HOME - 1)] for first in firsts]


def index_of(recogniser, passages):
    return recogniser.index(
        (entry.who, recogniser.template(walk)) for entry, walk in enrolled_walks(passages, recogniser)
    )


def other_days(passages, recogniser, unseen, home, seed):
    """(row, column, flag) for each walk of the `unseen`. The rest pass only for the camera to learn."""
    everyone = sorted({each.entry.who for each in passages})
    for day in OTHER_DAYS:
        visits = [list(own) for _, own in groupby(of(passages, everyone, day), lambda each: each.entry.who)]
        random.Random(seed).shuffle(visits)
        for part in ("homes", "taught"):
            taught = [visit[0] for visit in visits if part == "taught" and visit[0].entry.who in home]
            index, camera = (
                index_of(recogniser, of(passages, home, "side-a", "side-b") + taught),
                CameraModel(day),
            )
            for visit in visits:
                camera.pause()
                for passage in visit[any(visit[0] is each for each in taught) :]:
                    who, names = (
                        passage.entry.who,
                        set(replay(passage, Config(), recogniser, index, camera)) - {None},
                    )
                    if who in home:
                        yield f"{part}: {day}", "named", names == {who}
                        yield from (
                            (row, "misnamed", bool(names - {who})) for row in (f"{part}: {day}", part)
                        )
                    elif who in unseen:
                        yield from ((row, "strangers named", bool(names)) for row in (f"{part}: {day}", part))


def one_camera(passages, recogniser, unseen, home, seed, row):
    """CASIA-C as a node sees it: the home is enrolled at the camera, so height counts, and all then pass."""
    camera, enrolled = CameraModel("night"), []
    for passage in of(passages, home, "normal-a"):
        seen = [each.walk for each in seen_by(camera, passage.sightings(ended=True), Config()) if each.walk]
        enrolled += [(passage.entry.who, recogniser.template(walk)) for walk in seen]
    index, passing = recogniser.index(enrolled), of(passages, unseen, "normal-b", "slow", "fast", "bag")
    for passage in random.Random(seed).sample(passing, len(passing)):
        who, names = passage.entry.who, set(replay(passage, Config(), recogniser, index, camera)) - {None}
        if who in home:
            yield from (
                (row, "named", names == {who}),
                (row, "misnamed", bool(names - {who})),
            )
        else:
            yield row, "strangers named", bool(names)


def new_site(passages, recogniser, split, name):
    """Whole walks against random galleries of each size, at a camera that has learned nothing."""
    walks = [
        (entry, recogniser.template(walk))
        for entry, walk in labelled_walks(passages)
        if entry.dataset == split.dataset
    ]
    people, rng = sorted({entry.who for entry, _ in walks}), random.Random(0)
    for size in GALLERY_SIZES:
        for some in (rng.sample(people, size) for _ in range(GALLERIES)):
            index = recogniser.index(
                (e.who, template) for e, template in walks if split.enrols(e) and e.who in some
            )
            for entry, template in walks:
                if split.probes(entry):
                    person = named(index.rank(template), recogniser.threshold)
                    if entry.who in some:
                        yield name, f"named, of {size}", person == entry.who
                    else:
                        yield name, f"strangers, of {size}", person is not None


def odd_cameras(passages, filtered, recogniser, unseen, home):
    """The first of the home is enrolled at the odd camera, which has no history, and the rest elsewhere."""
    for camera, seen in filtered.items():
        index = index_of(recogniser, of(seen, home[:1], "side-a") + of(passages, home[1:], "side-a"))
        for passage in of(seen, unseen, "side-b"):
            who, names = passage.entry.who, set(replay(passage, Config(), recogniser, index)) - {None}
            if who in home:
                yield (
                    camera,
                    "named, enrolled " + ("there" if who == home[0] else "elsewhere"),
                    names == {who},
                )
            yield camera, "wrong names", bool(names - {who})


def tally(flags):
    """{row: {column: percent}}"""
    found = defaultdict(lambda: defaultdict(list))
    for row, column, flag in flags:
        found[row][column].append(flag)
    return {
        row: {name: 100 * sum(each) / len(each) for name, each in columns.items()}
        for row, columns in found.items()
    }

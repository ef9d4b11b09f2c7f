"""What a camera and its view do to a node in a year. The walkers are rendered."""

import itertools
import random
import time

import cv2
import numpy as np
from drills.footage import ENROLLED, FPS, STRANGER, Gauge, Reel, nobody, passing
from drills.watch import Watch, network_camera
from local_broker import eventually

from edgegait import sim
from edgegait.capture.cameras import NetworkCamera
from edgegait.capture.live import FROZEN_S
from edgegait.config.stages import CameraSettings
from edgegait.errors import SourceError
from edgegait.vision.tracker import MAX_TRACKS
from edgegait.vision.watcher import Watcher

ADA, BOB = ENROLLED.values()
MID_WALK = 60  # a frame
LAPSE_S = 0.9  # skipped after a frame, where hours must pass


def _film(folder, pictures):
    """A stream with times, as a server's answer."""
    writer = cv2.VideoWriter(str(folder / "film.mkv"), cv2.VideoWriter.fourcc(*"mp4v"), FPS, (320, 240))
    for picture in pictures:
        writer.write(picture)
    writer.release()
    return "video/x-matroska", (folder / "film.mkv").read_bytes()


def _watch_network(watch, answers, before_connecting, timeout_s):
    numbers = itertools.count()

    def connect():
        number = next(numbers)
        if number == len(answers):
            watch.close()
            raise SourceError("the drill is over")
        before_connecting(number)
        return NetworkCamera(CameraSettings(source=address, timeout_s=timeout_s))

    with network_camera(answers) as address:
        watch.run(connect)


def the_camera_hangs(folder, seed, quick):
    """A network camera stops in the middle of a walk, and leaves its connection open."""
    kind, first = _film(folder, passing(ADA))
    answers = [(kind, first[: len(first) * 2 // 3], True), (*_film(folder, passing(BOB)), False)]
    watch = Watch(folder)
    _watch_network(watch, answers, lambda number: number and eventually(watch.alerted), 1 if quick else 5)
    assert (watch.faults, watch.names) == (["lost"], ["Ada", "Bob"]), (watch.faults, watch.events)
    return "One `lost` alert; the walkers before and after it were named"


def the_camera_reconnects(folder, seed, quick):
    """Network streams of two kinds that end, are cut anywhere, or hold no video."""
    count, rng = 40 if quick else 1000, random.Random(seed)
    jpegs = (cv2.imencode(".jpg", picture)[1].tobytes() for picture in nobody(0.2))
    part = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n"
    mjpeg = "multipart/x-mixed-replace; boundary=frame", b"".join(part % (len(each), each) for each in jpegs)
    streams = [mjpeg, _film(folder, nobody(0.2)), ("text/html", b"<p>Starting</p>")]
    answers = [(*_film(folder, passing(ADA)), False)]
    for kind, body in itertools.islice(itertools.cycle(streams), count):
        answers.append((kind, body[: rng.randrange(len(body))] if rng.random() < 0.3 else body, False))
    answers.append((*_film(folder, passing(BOB)), False))
    watch, gauge = Watch(folder), Gauge(quick)
    _watch_network(watch, answers, lambda number: number > 20 and gauge.read(), 30)
    assert watch.events == ["Ada", "Bob"], watch.events
    assert len(watch.faults) <= 1, watch.faults
    return f"{count:,} reconnections over HTTP: {gauge.flat()}; the next walker was named"


def the_picture_changes_size(folder, seed, quick):
    sizes = [(640, 480), (427, 321), (1280, 960), (320, 240)] * (1 if quick else 5)
    random.Random(seed).shuffle(sizes)
    walkers = list(itertools.islice(itertools.cycle(ENROLLED), 2 if quick else len(sizes) - 1))

    def script():
        for name, (old, new) in zip(walkers, itertools.pairwise(sizes), strict=False):
            for number, picture in enumerate(passing(ENROLLED[name])):
                yield cv2.resize(picture, old if number < MID_WALK else new)

    watch = Watch(folder).play(script())
    assert (watch.faults, watch.names) == ([], walkers), (watch.faults, watch.events)
    return f"{len(walkers)} changes in the middle of a walk: each walker was named, and there was no alert"


def the_camera_repeats_frames(folder, seed, quick):
    """First each frame three times; then one frame for minutes, with a walker in it."""
    watch = Watch(folder)

    def script():
        yield from (picture for picture in passing(BOB)[::3] for _ in range(3))
        yield from passing(ADA)[:MID_WALK]
        for _ in range(round(2 * FROZEN_S)):
            if watch.state == "lost":
                eventually(watch.alerted)
            yield from (passing(ADA)[MID_WALK], LAPSE_S)
        yield from nobody(2)
        yield from passing(BOB)

    watch.play(script())
    assert (watch.faults, watch.names) == (["lost"], ["Bob", "Ada", "Bob"]), (watch.faults, watch.events)
    assert len(watch.events) == 3, watch.events
    return (
        f"A walker in tripled frames was named; a frozen picture gave one `lost` alert after {FROZEN_S:g} s"
    )


def night_falls(folder, seed, quick):
    """The light falls to a hundredth as the noise rises. People pass at dusk, in the dark and after dawn."""
    dusk_s, night_s = (600, 200) if quick else (2400, 8 * 3600)
    rng = np.random.default_rng(seed)
    noise = rng.standard_normal((16, 240, 320, 3), np.float32)
    noises = itertools.cycle(noise)

    def lit(picture, light):
        return cv2.addWeighted(picture, light, next(noises), 6 * (1 - light) ** 4, 0, dtype=cv2.CV_8U)

    def lapse(start, end, seconds):
        for picture, light in zip(nobody(seconds / FPS), np.geomspace(start, end, seconds), strict=True):
            yield from (lit(picture, light), LAPSE_S)

    def script():
        yield from lapse(1, 0.2, dusk_s // 2)
        yield from (lit(picture, 0.2) for picture in passing(ADA))
        yield from lapse(0.2, 0.01, dusk_s // 2)
        yield from (lit(picture, 0.01) for picture in passing(STRANGER))
        yield from lapse(0.01, 0.01, night_s)
        yield from lapse(0.01, 1, dusk_s)
        yield from passing(BOB)

    watch = Watch(folder).play(script())
    assert watch.faults == [], watch.faults
    assert watch.events == ["Ada", "Bob"], watch.events
    return "No false walk and no alert from dusk to dawn; named in a fifth of the light, and after dawn"


def camera_times_jump(folder, seed, quick):
    rng = random.Random(seed)
    jumps_s = [3600, -3600] if quick else [sign * 10**power for power in range(1, 10) for sign in (1, -1)]
    walkers = list(itertools.islice(itertools.cycle(ENROLLED), len(jumps_s)))

    def script():
        for name, jump_s in zip(walkers, jumps_s, strict=True):
            pictures, moment = passing(ENROLLED[name]), rng.randrange(30, 70)
            yield from (*pictures[:moment], jump_s, *pictures[moment:])

    watch = Watch(folder).play(script())
    assert (watch.faults, watch.names) == ([], walkers), (watch.faults, watch.events)
    return f"{len(jumps_s)} jumps, both ways, each in a walk: {len(watch.events)} events, all rightly named"


def a_crowd_fills_the_view(folder, seed, quick):
    """Strangers at all distances, and their mirror images, who come round again and again."""
    people, laps = (14, 3) if quick else (40, 30)
    rng = np.random.default_rng(seed)
    camera = sim.Camera(distance_m=14, elevation_deg=35, fov_deg=50)
    walkers = []
    for person in range(100, 100 + people):
        x, y, way = rng.uniform(-7, 7), rng.uniform(-6, 8), rng.choice([-12, 12])
        walkers.append(sim.Walker(sim.Person.from_seed(person), (x, y), (x + way, y + rng.uniform(-2, 2))))
    scene = sim.Scene(walkers, camera, sim.Backdrop(wall_m=12), fps=FPS / 2, duration_s=2.5 if quick else 8)
    first = next(sim.Scene([], camera, scene.backdrop, duration_s=1).frames())
    empty, *crowd = (np.hstack([frame.image, frame.image[:, ::-1]]) for frame in (first, *scene.frames()))
    watch, gauge, tracks, costs_s = Watch(folder), Gauge(quick), [], []

    def script():
        for lap in range(laps):
            yield from [empty] * FPS
            for number, picture in enumerate(crowd):
                began_s = time.process_time()
                yield from (picture, 1 / FPS)
                costs_s.append(time.process_time() - began_s)
                if lap and number % 10 == 0:
                    gauge.read()
                    watch.alerted()
        yield from nobody(3)
        yield from passing(ADA)

    watch.play(script())
    watcher = Watcher(watch.config.vision)
    for frame in Reel([empty, *crowd]).frames():
        tracks.append(len(watcher.feed(frame)))
    assert max(tracks) == MAX_TRACKS, max(tracks)
    assert quick or np.mean(costs_s) < 1 / FPS, np.mean(costs_s)
    assert [event for event in watch.events if event in ENROLLED] == ["Ada"], watch.events
    return (
        f"{2 * people} strangers: at most {MAX_TRACKS} tracks, {1e3 * np.mean(costs_s):.0f} ms a frame, "
        f"{len(watch.events) - 1} events with no name in any; {gauge.flat()}"
    )


def someone_stands_for_an_hour(folder, seed, quick):
    """They stand, by turns quite still and swaying by up to 7 cm, and then walk off."""
    spells, rng = 2 if quick else 180, random.Random(seed)
    scene = sim.crossing(sim.Person.from_seed(ADA), pauses=[(0.5, 2)])
    pictures, masks = [frame.image for frame in scene.frames()], [frame.image for frame in scene.masks()]
    still = [
        n for n in range(MID_WALK, len(masks) - 1) if masks[n].any() and (masks[n] == masks[n + 1]).all()
    ]
    rows, columns = np.nonzero(masks[stop := still[len(still) // 2]])
    up = (rows.max() - rows) / np.ptp(rows)
    watch, gauge = Watch(folder), Gauge(quick)

    def script():
        yield from pictures[:stop]
        for spell in range(spells):
            sway_px, period_s = rng.uniform(1.5, 4) if spell % 2 else 0, rng.choice([2.5, 4, 10])
            for number, picture in enumerate(map(np.copy, nobody(20))):
                shift = np.rint(up * sway_px * np.sin(2 * np.pi * number / FPS / period_s)).astype(int)
                picture[rows, columns + shift] = pictures[still[number % len(still)]][rows, columns]
                if spell and number % 50 == 0:
                    gauge.read()
                yield picture
        yield from pictures[stop:]
        yield from passing(BOB)

    watch.play(script())
    others = [event for event in watch.events if event not in ENROLLED]
    assert [event for event in watch.events if event in ENROLLED] == ["Ada", "Ada", "Bob"], watch.events
    assert len(others) <= spells // 20 and "unknown" not in others, others
    assert watch.faults == [], watch.faults
    return f"Named on coming and on going, with {len(others)} `unusable` events; no ghost; {gauge.flat()}"


FAULTS = [
    the_camera_hangs,
    the_camera_reconnects,
    the_picture_changes_size,
    the_camera_repeats_frames,
    night_falls,
    camera_times_jump,
    a_crowd_fills_the_view,
    someone_stands_for_an_hour,
]

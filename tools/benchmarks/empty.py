"""What a frame costs when nobody is in view, beside OpenCV's MOG2 chain, with the default settings."""

from benchmarks.timing import least_seconds, mog2_chain

from edgegait import sim
from edgegait.config.load import Config
from edgegait.gait.finder import WalkFinder

HEADINGS = "An empty rendered scene, 320x240", "Times the MOG2 chain", "Target"
SCENES = {
    "grey": (sim.Conditions(grey=True), "20x"),
    "colour": (sim.Conditions(), "20x"),
    "colour, noisy, with drifting exposure": (sim.Conditions(noise=4, exposure_drift=0.03), "20x"),
    "colour, shaking": (sim.Conditions(shake_px=1), ""),
}


def run(inputs):
    for name, (conditions, target) in SCENES.items():
        frames = list(sim.Scene([], conditions=conditions, duration_s=4 if inputs.quick else 20).frames())
        yield name.capitalize(), _beside_mog2(frames), target


def _beside_mog2(frames):
    def watch():
        finder = WalkFinder(Config().vision, Config().gait)
        assert not [each for frame in frames for each in finder.feed(frame)]

    theirs, ours = least_seconds(lambda: mog2_chain(frame.image for frame in frames), watch, rounds=3)
    return (
        f"{theirs / ours:.1f}x ({1e3 * ours / len(frames):.3f} against {1e3 * theirs / len(frames):.2f} ms)"
    )

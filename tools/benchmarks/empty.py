"""From decoded frames to no events when nobody is in view, beside OpenCV's MOG2 chain."""

from benchmarks.frames import engine, frame_ms
from benchmarks.timing import Headline

from edgegait import sim
from edgegait.api import Images

HEADINGS = "An empty rendered scene, 320x240", "Times the MOG2 chain's speed", "Target"
SCENES = {
    "Grey": (sim.Conditions(grey=True), "20x"),
    "Colour": (sim.Conditions(), "20x"),
    "Colour, noisy, with drifting exposure": (sim.Conditions(noise=4, exposure_drift=0.03), "20x"),
    "Colour, shaking": (sim.Conditions(shake_px=1), ""),
}


def run(inputs):
    ratios = []
    with engine(inputs) as default:
        for name, (conditions, target) in SCENES.items():
            scene = sim.Scene([], conditions=conditions, duration_s=4 if inputs.quick else 20)
            images = [frame.image for frame in scene.frames()]
            assert not list(default.identify(Images(images, scene.fps))), f"{name}: there was an event"
            theirs, ours = frame_ms(inputs, images, scene.fps, default)
            ratios.append(theirs / ours)
            yield name, f"{theirs / ours:.1f}x ({ours:.3f} against {theirs:.2f} ms)", target
    yield Headline(
        "The same, nobody in view",
        f"{min(ratios):.0f} to {max(ratios):.0f} times, on rendered scenes. Every other frame is looked at",
    )

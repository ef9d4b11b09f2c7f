"""The page of `edgegait inspect`."""

import math
from collections.abc import Callable, Mapping

import cv2
import numpy as np
from matplotlib.ticker import MaxNLocator

from edgegait.config.load import Config
from edgegait.evaluate.inspection import Inspection, Warp
from edgegait.evaluate.pages import ACCENT, SECOND, inline, inline_plot, joints, new_plot, render
from edgegait.gait.quality import STEP_SLACK
from edgegait.gait.walk import ROWS, Walk
from edgegait.match.parameters import CYCLE_LANES
from edgegait.match.score import BAND
from edgegait.match.template import SPREAD

WARPED_CANDIDATES = 3
STRIP_FRAMES = 20
LEGS = slice(ROWS * 55 // 100, None)
WIDTH_UNITS = 16  # in a cell
UNRELATED_FRAMES = 1.5 * SPREAD * CYCLE_LANES  # a distance; all plots share one scale, so that they compare


def inspection_page(
    found: Inspection,
    source: str,
    config: Config,
    threshold: float,
    names: Mapping[str, str],
    warp: Callable[[Walk, str], Warp | None],
) -> str:
    """`names` are by person id, and `warp` lays a walk onto a person's nearest."""
    return render(
        "inspection.html",
        found=found,
        source=source,
        gait=config.gait,
        step_slack=STEP_SLACK,
        method=config.match.method,
        threshold=threshold,
        names=names,
        warped=WARPED_CANDIDATES,
        inline=inline,
        strip=_strip,
        widths=_widths,
        joints=joints,
        warping=lambda walk, person: (laid := warp(walk, person)) and _warping(laid),
    )


def _strip(walk: Walk) -> str:
    """The normalised silhouettes of about one cycle, from the middle of the walk."""
    phases = walk.rhythm.phases
    wanted = phases.mean() + np.linspace(-1, 1, STRIP_FRAMES)
    frames = np.unique(np.abs(phases - wanted[:, None]).argmin(1))
    row = np.full((ROWS, STRIP_FRAMES * walk.silhouettes.shape[2]), 255, np.uint8)
    row[:, : len(frames) * walk.silhouettes.shape[2]] -= np.hstack(list(walk.silhouettes[frames]))
    return inline(cv2.imencode(".png", row)[1].tobytes(), "png")


def _widths(walk: Walk) -> str:
    """The thesis's temporal width plot, over the sum that the half-cycles are cut from."""
    frames = np.array([silhouette.frame for silhouette in walk.recording.silhouettes])
    widths = walk.widths[:, :2].sum(1) / WIDTH_UNITS
    phases = walk.rhythm.phases
    cuts = np.interp(np.arange(math.ceil(phases[0]), math.floor(phases[-1]) + 1), phases, frames)
    figure, (plot, legs) = new_plot(11, 3.6, rows=2)
    plot.pcolormesh(frames, np.arange(ROWS), widths.T, cmap="gray", shading="nearest")
    plot.set(ylim=(ROWS, 0), yticks=[0, ROWS], yticklabels=["head", "feet"], ylabel="Width of each row")
    legs.plot(frames, widths[:, LEGS].mean(1), ".-", color=ACCENT)
    legs.set(xlabel="Frame", ylabel="Legs, mean cells")
    legs.xaxis.set_major_locator(MaxNLocator(integer=True))
    for panel in (plot, legs):
        for cut in cuts:
            panel.axvline(cut, color=SECOND, linestyle="--")
    return inline_plot(figure)


def _warping(warp: Warp) -> str:
    figure, (plot,) = new_plot(3.4, 3.2)
    phases = np.arange(len(warp.path))
    plot.imshow(warp.distances.T, origin="lower", cmap="Blues_r", vmin=0, vmax=UNRELATED_FRAMES)
    plot.plot(phases, warp.path, "o-", color=SECOND, markersize=4)
    for side in (-1, 1):
        plot.plot(phases, phases + side * (BAND + 0.5), ":", color="black", linewidth=1)
    plot.set(xlabel="Phase of this walk", ylabel="Phase of the enrolled walk", ylim=plot.get_xlim())
    plot.set(xticks=phases[::4], yticks=phases[::4])
    return inline_plot(figure)

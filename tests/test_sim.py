from dataclasses import replace
from itertools import islice

import cv2
import numpy as np
import pytest

from edgegait.sim import (
    JOINTS,
    Backdrop,
    Camera,
    Conditions,
    Light,
    Outfit,
    Person,
    Scene,
    Walker,
    crossing,
    walk_across,
    write_video,
)
from edgegait.sim.body import Body

ADA = Person.from_seed(1)
CLEAN = Conditions(noise=0)


def joint(joints, name):
    return joints[..., JOINTS.index(name), :]


def stroll(seed, **options):
    walker = Walker(Person.from_seed(seed), (0, 0), (8, 0), **options)
    return walker, walker.poses(np.arange(0, walker.end_s, 0.01))


def masks(scene):
    return np.array([frame.image for frame in scene.masks()]) > 0


def middle(scene):
    return scene.shot(len(scene) // 2)


def overlap(a, b):
    return (a & b).sum() / (a | b).sum()


def test_the_same_arguments_give_the_same_frames_and_another_take_does_not():
    first, again, other = (middle(crossing(Person.from_seed(1), take=take)) for take in (0, 0, 1))
    assert np.array_equal(first.frame.image, again.frame.image)
    assert not np.array_equal(first.mask, other.mask)


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("azimuth_deg", [0, 30])
def test_a_crossing_runs_from_edge_to_edge_between_empty_frames(direction, azimuth_deg):
    frames = masks(crossing(ADA, direction=direction, azimuth_deg=azimuth_deg))
    columns = frames.any(axis=1)[:, ::direction]
    seen = np.flatnonzero(columns.any(axis=1))
    assert 0.5 <= seen[0] / 25 < 1.3
    assert 0.7 <= (len(frames) - seen[-1]) / 25 < 1.5
    assert columns[seen[0], 0] and not columns[seen[0], 12:].any()
    assert columns[seen[-1], -1] and not columns[seen[-1], :-12].any()


def test_a_frontal_walker_grows_in_the_middle_of_the_picture():
    frames = masks(crossing(ADA, azimuth_deg=90, fps=5))
    heights = frames.any(axis=2).sum(axis=1)
    assert heights.max() > 3 * heights[heights > 0][0]
    assert abs(np.nonzero(frames)[2].mean() - 160) < 4


def test_another_size_and_rate_show_the_same_walk():
    small, large = masks(crossing(ADA, fps=10)), masks(crossing(ADA, fps=20, size=(640, 480)))
    for index in (20, 27, 35):
        halved = large[2 * index].reshape(240, 2, 320, 2).mean(axis=(1, 3))
        assert np.abs(halved - small[index]).sum() < 0.08 * halved.sum()
        assert halved.sum() == pytest.approx(small[index].sum(), rel=0.03)


@pytest.mark.parametrize("seed", range(6))
def test_passes_share_a_backdrop_that_the_default_outfit_stands_out_from(seed):
    empty = crossing(ADA, conditions=CLEAN).shot(0).frame.image
    shot = middle(crossing(Person.from_seed(seed), take=seed, conditions=CLEAN))
    changed = cv2.cvtColor(cv2.absdiff(shot.frame.image, empty), cv2.COLOR_BGR2GRAY) > 50
    assert overlap(changed, shot.mask > 0) > 0.85


def test_the_three_iterators_agree():
    scene = crossing(ADA, fps=4, conditions=Conditions(shake_px=1, exposure_drift=0.1, blur_px=0.7))
    for frame, mask, shot in zip(scene.frames(), scene.masks(), scene.shots(), strict=True):
        assert frame.time_s == mask.time_s == frame.index / 4
        assert np.array_equal(frame.image, shot.frame.image)
        assert np.array_equal(mask.image, shot.mask)


@pytest.mark.parametrize(("azimuth_deg", "elevation_deg"), [(0, 0), (50, 25), (90, 10)])
def test_joints_project_inside_the_mask(azimuth_deg, elevation_deg):
    shot = middle(crossing(ADA, azimuth_deg=azimuth_deg, elevation_deg=elevation_deg, size=(640, 480)))
    x, y = np.rint(shot.truths[0].joints_px).astype(int).T
    assert cv2.dilate(shot.mask, np.ones((3, 3), np.uint8))[y, x].all()


def test_the_mask_is_as_tall_as_the_pinhole_model_says():
    scene = crossing(ADA, pauses=[(0.5, 2.0)], elevation_deg=0, size=(640, 480))
    expected_px = scene.camera.focal_px * ADA.build.height_m / scene.camera.distance_m
    assert middle(scene).mask.any(axis=1).sum() == pytest.approx(expected_px, rel=0.025)


@pytest.mark.parametrize("speed", [0.3, 1.0, 1.6])
@pytest.mark.parametrize("seed", range(8))
def test_feet_neither_slide_nor_sink_and_bones_keep_their_length(seed, speed):
    walker, poses = stroll(seed, speed=speed, pauses=[(0.5, 1.0)])
    ball = joint(poses.joints_m, "left_ball")
    planted = (poses.phase % 1 > 0.17) & (poses.phase % 1 < 0.47)
    assert np.abs(np.diff(ball, axis=0)[planted[1:] & planted[:-1]]).max() < 1e-5

    body = Body(walker.person.build, walker.worn)
    upwards = poses.axes_m[:, body.bones, 2]
    centres = poses.joints_m[:, body.bones, 2] + (upwards * body.centres).sum(axis=-1)
    lowest_m = (centres - np.linalg.norm(upwards * body.radii, axis=-1)).min(axis=1)
    assert np.abs(lowest_m).max() < 0.015

    for upper, lower in (("left_hip", "left_knee"), ("right_knee", "right_ankle")):
        lengths = np.linalg.norm(joint(poses.joints_m, upper) - joint(poses.joints_m, lower), axis=1)
        assert np.ptp(lengths) < 1e-6


def test_the_average_walk_has_an_adults_speed_and_joint_curves():
    curves, speeds = [], []
    for seed in range(30):
        walker, poses = stroll(seed)
        cycle = np.ceil(poses.phase[0]) + np.arange(100) / 100
        curves.append([np.interp(cycle, poses.phase, angle) for angle in poses.angles_deg[:, 0].T])
        speeds.append(8 / walker.end_s)
    hip, knee, ankle = np.mean(curves, axis=0)
    assert 1.2 < np.mean(speeds) < 1.45 and 0.08 < np.std(speeds) < 0.2
    assert 20 < hip[0] < 30 and -22 < hip.min() < -10 and 45 <= hip.argmin() <= 57
    assert knee[0] < 12 and 13 < knee[15] < 22 and knee[38] < 11
    assert 55 < knee.max() < 68 and 68 <= knee.argmax() <= 77
    assert -25 < ankle.min() < -12 and 58 <= ankle.argmin() <= 68


def test_the_knee_angle_is_the_one_between_the_joints():
    _, poses = stroll(2)
    hip, knee, ankle = (joint(poses.joints_m, f"right_{name}") for name in ("hip", "knee", "ankle"))
    thigh, shank = (np.degrees(np.arctan2(v[:, 0], -v[:, 2])) for v in (knee - hip, ankle - knee))
    assert poses.angles_deg[:, 1, 1] == pytest.approx(thigh - shank)


def test_an_arm_swings_against_the_leg_on_its_side():
    _, poses = stroll(3)
    ahead = poses.joints_m - joint(poses.joints_m, "pelvis")[:, None]
    assert np.corrcoef(joint(ahead, "left_wrist")[:, 0], joint(ahead, "left_ankle")[:, 0])[0, 1] < -0.7


def test_hurrying_lengthens_the_stride_and_quickens_the_step():
    slow, fast = (stroll(4, speed=speed)[0] for speed in (0.8, 1.2))
    assert fast.gait.stride > 1.15 * slow.gait.stride
    assert fast.gait.period_s < slow.gait.period_s / 1.15
    assert slow.end_s / fast.end_s == pytest.approx(1.5, rel=0.03)


def test_people_differ_more_than_one_persons_walks():
    walks = [[stroll(seed, take=take)[0].gait for take in range(4)] for seed in range(12)]
    strides = np.array([[gait.stride for gait in takes] for takes in walks])
    within, between = strides.std(axis=1, ddof=1).mean(), strides.mean(axis=1).std()
    assert 2 * within < between < 8 * within


def test_a_pause_stands_the_walker_still_on_both_feet():
    _, poses = stroll(5, pauses=[(0.5, 2.0)])
    still = np.flatnonzero(np.diff(joint(poses.joints_m, "pelvis")[:, 0]) == 0)
    assert len(still) == pytest.approx(200, abs=2)
    left, right = (joint(poses.joints_m[still[0]], f"{side}_ankle") for side in ("left", "right"))
    assert left[[0, 2]] == pytest.approx(right[[0, 2]], abs=0.005)
    assert left[0] == pytest.approx(4, abs=0.5)


@pytest.mark.parametrize(
    "change",
    [
        {"coat": "short"},
        {"coat": "long"},
        {"coat": "hooded"},
        {"hat": "brimmed"},
        {"bag": "backpack"},
        {"bag": "shoulder"},
        {"bag": "hand"},
    ],
)
def test_what_is_worn_or_carried_adds_to_the_silhouette(change):
    plain, dressed = (masks(crossing(ADA, fps=5, outfit=o)) for o in (None, replace(ADA.outfit, **change)))
    assert dressed.sum() > plain.sum()
    assert overlap(plain, dressed) > 0.65


@pytest.mark.parametrize("seed", range(12))
def test_any_outfit_keeps_the_walker_in_one_piece(seed):
    outfit = Outfit.anything(seed)
    scene = crossing(Person.from_seed(seed), outfit=outfit, azimuth_deg=30 * seed, size=(640, 480), fps=2)
    _, _, stats, _ = cv2.connectedComponentsWithStats(middle(scene).mask)
    areas = stats[1:, cv2.CC_STAT_AREA]
    assert areas.max() > 0.99 * areas.sum()


def test_shadows_darken_floor_and_wall_but_stay_out_of_the_mask():
    backdrop = Backdrop(wall_m=0.8)
    lit, shaded = (
        middle(crossing(ADA, backdrop=backdrop, light=Light(shadow), conditions=CLEAN)) for shadow in (0, 0.5)
    )
    darker = (lit.frame.image.astype(int) - shaded.frame.image).mean(axis=2) > 30
    wall = backdrop.render(Camera())[1] > 0
    assert np.array_equal(lit.mask, shaded.mask)
    assert (darker & wall).sum() > 200 and (darker & ~wall).sum() > 30


def test_shake_moves_the_backdrop_and_the_walker_together():
    backdrop = Backdrop.from_seed(2)
    steady, shaken = (
        middle(crossing(ADA, backdrop=backdrop, conditions=Conditions(0, shake_px=px, grey=True)))
        for px in (0, 3)
    )
    shift = (shaken.truths[0].joints_px - steady.truths[0].joints_px).mean(axis=0)
    measured, _ = cv2.phaseCorrelate(*(shot.frame.image.astype(np.float32) for shot in (steady, shaken)))
    assert np.linalg.norm(shift) > 1
    assert measured == pytest.approx(shift, abs=0.4)


def test_a_nearer_walker_hides_a_farther_one():
    camera = Camera()
    near = walk_across(ADA, camera)
    far = walk_across(Person.from_seed(2), camera, direction=-1, behind_m=1.0, start_s=0.8)
    both = [shot for shot in Scene([near, far], camera, fps=12).shots() if len(shot.truths) == 2]
    for shot in both:
        behind, ahead = shot.truths
        assert (behind.walker, ahead.walker) == (1, 0)
        assert not (behind.mask & ahead.mask).any()
        assert np.array_equal(behind.mask | ahead.mask, shot.mask)
    areas = [np.count_nonzero(shot.truths[0].mask) for shot in both[8:-8]]
    assert min(areas) < 0.7 * np.median(areas)


def test_a_scene_may_be_empty():
    scene = Scene([], duration_s=0.4)
    assert len(scene) == 10 and not masks(scene).any()


@pytest.mark.parametrize("options", [{"speed": 3.0}, {"direction": 0}])
def test_an_impossible_walk_is_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        crossing(ADA, **options)


@pytest.mark.parametrize(("suffix", "tolerance"), [(".mp4", 4), (".avi", 4), (".mkv", 0)])
def test_a_written_video_plays_back(tmp_path, suffix, tolerance):
    frames = list(islice(crossing(ADA).frames(), 60, 66))
    path = tmp_path / f"walk{suffix}"
    assert write_video(path, frames, 20) == 6
    video = cv2.VideoCapture(str(path))
    assert video.get(cv2.CAP_PROP_FPS) == 20
    for frame in frames:
        assert cv2.absdiff(video.read()[1], frame.image).mean() <= tolerance
    assert not video.read()[0]


def test_a_video_that_cannot_be_written_says_why(tmp_path):
    with pytest.raises(ValueError, match="must end in"):
        write_video(tmp_path / "walk.gif", crossing(ADA).masks())
    with pytest.raises(ValueError, match="no frames"):
        write_video(tmp_path / "walk.mp4", [])
    with pytest.raises(OSError, match="cannot be written"):
        write_video(tmp_path / "missing" / "walk.mp4", crossing(ADA).masks())

"""A linear model of body shape for each sex: Anny's meshes, conditioned on ANSUR II's measurements."""

from pathlib import Path
from typing import Any

import anny
import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from edgegait.types import F64, I32
from population import rig
from population.rig import ARM, BONES, CHEST, FOOT, FOREARM, HEAD, NECK, RIGHT, SHIN, THIGH, TOES, sections

SAMPLES, COMPONENTS, INFLUENCES = 700, 40, 3
CIVILIAN_SPREAD = 1.15  # soldiers are selected for fitness
TOLERANCE = 0.3  # of a measurement's spread: a tape and a mesh never measure quite the same thing
AXES = np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 1.0]])  # from Anny's

JOINTS = ["root", "spine04", "spine02", "neck01", "head"] + [
    f"{name}.{side}"
    for side in "LR"
    for name in ("upperarm01", "lowerarm01", "upperleg01", "lowerleg01", "foot", "toe3-1")
]
MERGED = {
    0: ("root", "pelvis", "spine05"),
    1: ("spine04", "spine03"),
    CHEST: ("spine02", "spine01", "clavicle", "shoulder"),
    NECK: ("neck",),
    HEAD: ("head", "eye"),
    ARM: ("upperarm",),
    FOREARM: ("lowerarm", "wrist", "meta", "finger"),
    THIGH: ("upperleg",),
    SHIN: ("lowerleg",),
    FOOT: ("foot",),
    TOES: ("toe",),
}
# The spread of each of Anny's local changes whose name holds these words; the first that fits counts.
CHANGES = {
    **dict.fromkeys(("trans", "eye", "ear-", "mouth", "cheek", "hand", "bulge", "navel", "valgus"), 0.0),
    **dict.fromkeys(("nose-scale", "chin", "forehead", "head-", "neck", "buttocks", "measure"), 0.35),
    **dict.fromkeys(("torso", "hip", "stomach", "pelvis", "foot-scale", "legs-height"), 0.25),
    **dict.fromkeys(("arm-", "leg-", "breast"), 0.15),
}


def bake_bodies(folder: Path) -> dict[str, NDArray[Any]]:
    mesh = anny.Anny(
        topology="notoes_collapse10pc", local_changes="default", phenotypes="all", skinning_method="lbs"
    )
    faces = mesh.faces.numpy().astype(np.int32)
    weights = merged_weights(mesh)
    edges, part = rig.edges_of(faces)[0], weights.argmax(1)
    bones = np.argsort(-weights, axis=1)[:, :INFLUENCES]
    kept = np.take_along_axis(weights, bones, 1)
    models = []
    for sex, name in enumerate(("male", "female")):
        shapes = np.array([stand(*body, weights) for body in draw(mesh, sex)])
        table = np.genfromtxt(folder / f"{name}.csv", delimiter=",", names=True)
        models.append(condition(shapes, [measure(shape, edges, part) for shape in shapes], table))
    means, bases, statures = (np.array(each) for each in zip(*models, strict=True))
    return {
        "faces": faces,
        "bones": bones.astype(np.int32),
        "weights": (kept / kept.sum(1, keepdims=True)).astype(np.float32),
        "shape_mean": means.astype(np.float32),
        "shape_basis": bases.astype(np.float16),
        "log_stature": statures,
    }


def merged_weights(mesh: Any) -> F64:
    ours = [next(b for b, names in MERGED.items() if label.startswith(names)) for label in mesh.bone_labels]
    ours = [b + RIGHT * (b >= ARM and n.endswith(".R")) for b, n in zip(ours, mesh.bone_labels, strict=True)]
    bones = np.array(ours)[mesh.vertex_bone_indices.numpy()]
    weights = np.zeros((len(bones), BONES))
    np.add.at(weights, (np.arange(len(bones))[:, None], bones), mesh.vertex_bone_weights.numpy())
    return weights


def draw(mesh: Any, sex: int) -> list[tuple[F64, F64, F64]]:
    """Adults of many builds: the vertices, the joints and the two wrists of each."""
    rng = np.random.default_rng(sex)
    ranges = {"gender": (0.8 * sex, 0.8 * sex + 0.2), "age": (0.62, 0.95), "height": (0.3, 0.55)}
    ranges |= {"muscle": (0.1, 0.8), "weight": (0.15, 1), "cupsize": (0.3, 0.75)}
    phenotypes = {n: rng.uniform(*ranges.get(n, (0.1, 0.9)), SAMPLES) for n in mesh.phenotype_labels}
    both_sides: dict[str, F64] = {}
    changes = {}
    for label in mesh.local_change_labels:
        spread = next((spread for words, spread in CHANGES.items() if words in label), 0.0)
        name = label.removeprefix("l-").removeprefix("r-")
        changes[label] = both_sides.setdefault(name, rng.normal(0, spread, SAMPLES))
    dtype = mesh.template_vertices.dtype
    with torch.no_grad():
        bodies = mesh(
            phenotype_kwargs={name: torch.tensor(value, dtype=dtype) for name, value in phenotypes.items()},
            local_changes_kwargs={name: torch.tensor(value, dtype=dtype) for name, value in changes.items()},
        )
    chosen = [mesh.bone_labels.index(name) for name in (*JOINTS, "wrist.L", "wrist.R")]
    heads = bodies["rest_bone_heads"].numpy()[:, chosen] @ AXES
    return list(zip(bodies["rest_vertices"].numpy() @ AXES, heads[:, :BONES], heads[:, BONES:], strict=True))


def stand(vertices: F64, joints: F64, wrists: F64, weights: F64) -> F64:
    """The vertices and then the joints, with the limbs hanging straight, in statures."""
    joints[0] = (joints[THIGH] + joints[THIGH + RIGHT]) / 2
    turns = np.tile(np.eye(3), (BONES, 1, 1))
    for side, wrist in zip((0, RIGHT), wrists, strict=True):
        upper, lower = joints[FOREARM + side] - joints[ARM + side], wrist - joints[FOREARM + side]
        for bone, along in ((ARM, upper), (FOREARM, lower)):
            pairs = [[0, 0, -1], [0, -1, 0]], [along, np.cross(upper, lower)]
            turns[bone + side] = Rotation.align_vectors(*pairs, weights=[np.inf, 1])[0].as_matrix()
        for bone in (THIGH + side, SHIN + side):
            turns[bone] = Rotation.align_vectors([0, 0, -1], joints[bone + 1] - joints[bone])[0].as_matrix()
    moved = joints.copy()
    for bone, parent in enumerate(rig.PARENTS):
        moved[bone] = moved[parent] + turns[parent] @ (joints[bone] - joints[parent])
    posed = (
        ((vertices - joints[:, None]) @ turns.transpose(0, 2, 1) + moved[:, None]) * weights.T[..., None]
    ).sum(0)
    for side, wrist in zip((0, RIGHT), wrists, strict=True):  # Anny spreads its fingers; a walker curls them
        centre = moved[FOREARM + side] - [0, 0, np.linalg.norm(wrist - joints[FOREARM + side])]
        hand = (weights[:, FOREARM + side] > 0.5) & (posed[:, 2] < centre[2])
        beyond = centre[2] - posed[hand, 2:]
        posed[hand] = centre + (posed[hand] - centre) / (1 + beyond * [4, 4, 1.6])
    shape = np.vstack([posed, moved]) - [moved[0, 0], 0, posed[:, 2].min()]
    return np.asarray(shape / shape[:, 2].max())


def measure(shape: F64, edges: I32, part: I32) -> dict[str, float]:
    """ANSUR's measurements, as nearly as a mesh gives them."""
    vertices, z = shape[:-BONES], shape[-BONES:, 2]

    def spans(bones: list[int], *heights: float) -> F64:
        reach = sections(vertices, edges[np.isin(part[edges], bones).any(1)], np.array(heights))
        return np.asarray((reach[:, 1::2] - reach[:, ::2]).max(0))

    trunk, leg, nape = [0, 1, CHEST, THIGH, THIGH + RIGHT], [THIGH, SHIN], z[NECK] - z[0]
    chest, waist = spans(trunk, z[0] + 0.66 * nape), spans(trunk, z[0] + 0.25 * nape)
    hips, head = spans(trunk, z[0], z[0] - 0.02), spans([HEAD], 0.945, 0.955)
    return {
        "chestdepth": chest[0],
        "waistdepth": waist[0],
        "waistbreadth": waist[1],
        "buttockdepth": hips[0],
        "hipbreadth": hips[1],
        "headlength": head[0],
        "footlength": np.ptp(vertices[np.isin(part, [FOOT, TOES]), 0]),
        "thighcircumference": spans(leg, z[0] - 0.075).mean() * np.pi,
        "calfcircumference": spans(leg, z[SHIN] - 0.06, z[SHIN] - 0.08).mean() * np.pi,
        "lateralfemoralepicondyleheight": z[SHIN],
        "trochanterionheight": z[0],
        # Of the rest only the variation counts, as their landmarks lie elsewhere than the mesh's.
        "~chestbreadth": chest[1],
        "~headbreadth": head[1],
        "~bideltoidbreadth": np.ptp(vertices[vertices[:, 2] > z[ARM] - 0.05, 1]),
        "~neckcircumference": spans([NECK, HEAD], z[NECK] + 0.005)[1] * np.pi,
        "~bicepscircumferenceflexed": spans([ARM], (z[ARM] + z[FOREARM]) / 2).mean() * np.pi,
        "~acromialheight": z[ARM],
        "~cervicaleheight": z[NECK],
        "~tragiontopofhead": 1 - z[HEAD],
        "~acromionradialelength": z[ARM] - z[FOREARM],
        "~forearmhandlength": z[FOREARM] - vertices[part == FOREARM, 2].min(),
    }


def condition(shapes: F64, measured: list[dict[str, float]], table: Any) -> tuple[F64, F64, F64]:
    """Give a mesh to each person of the table, by Gaussian conditioning, and take principal components."""
    rng = np.random.default_rng(0)
    ours = np.array([list(each.values()) for each in measured])
    theirs = np.column_stack([table[name.lstrip("~")] / table["stature"] for name in measured[0]])
    centre = np.where([name[0] == "~" for name in measured[0]], ours.mean(0), theirs.mean(0))
    wanted = centre + CIVILIAN_SPREAD * (theirs - theirs.mean(0))
    flat = shapes.reshape(SAMPLES, -1)
    noise = np.diag((TOLERANCE * theirs.std(0)) ** 2)
    gain = np.linalg.solve(np.cov(ours.T) + noise, (ours - ours.mean(0)).T @ (flat - flat.mean(0)) / SAMPLES)
    starts = rng.integers(SAMPLES, size=1500)
    people = flat[starts] + (wanted[: len(starts)] - ours[starts]) @ gain
    scores, sizes, axes = np.linalg.svd(people - people.mean(0), full_matrices=False)
    basis = axes[:COMPONENTS] * sizes[:COMPONENTS, None] / np.sqrt(len(people))
    stature = np.log(table["stature"][: len(people)] / 1000)
    slopes = scores[:, :COMPONENTS].T @ (stature - stature.mean()) / np.sqrt(len(people))
    rest = np.sqrt(stature.var() - slopes @ slopes)
    return people.mean(0), basis, np.array([stature.mean(), rest, *slopes])

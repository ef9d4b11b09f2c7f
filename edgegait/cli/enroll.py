"""`edgegait enroll`."""

from collections import Counter
from pathlib import Path

import click

from edgegait.capture.source import open_clip
from edgegait.cli import options, progress
from edgegait.cli.process import note
from edgegait.cli.walks import sightings
from edgegait.cli.wording import counted
from edgegait.errors import EnrolmentError
from edgegait.gait.walk import Reason
from edgegait.gallery.names import clean_name
from edgegait.gallery.store import Expiry, Gallery, Sample, Tags
from edgegait.match import load_recogniser
from edgegait.node.roster import Roster

NOBODY_SEEN = "no walker was seen: hold the camera still, and film one person from head to feet as they pass"


@click.command("enroll")
@click.argument("person")
@options.paths
@options.db
@options.masks
@options.fps
@options.tags
@options.expires
def command(person: str, paths: tuple[str, ...], masks: bool, tags: Tags, expires: Expiry) -> None:
    """Store every usable walk in the PATHs, videos or folders of images, as PERSON's.

    The walks are stored together or not at all, and add to any that PERSON has. A walk with someone else
    in view is left out, since it could be theirs.
    """
    config = options.config()
    name = clean_name(person)
    clips = [open_clip(path, config.camera.fps) for path in paths]
    clips = list({Path(clip.name).resolve(): clip for clip in clips}.values())
    samples: list[Sample] = []
    remarks = []
    faults: Counter[str] = Counter()

    with Gallery(config.gallery.path) as gallery:
        gallery.check_enrolment(name, tags, expires)
        roster = Roster(gallery, load_recogniser(config.match))
        with progress.reading(clips) as frames:
            for clip in clips:
                ended = (each for each in sightings(frames(clip), config, masks=masks) if each.ended)
                left_out: Counter[str] = Counter()
                before = len(samples)
                for sighting in ended:
                    if sighting.walk and sighting.alone:
                        samples.append(roster.sample(sighting.walk, camera=clip.name))
                    else:
                        left_out[(sighting.reason or Reason.SEVERAL_PEOPLE).advice] += 1
                faults += left_out
                remarks += [f"{clip.name}: {count} left out, as {why}" for why, count in left_out.items()]
                if not left_out and len(samples) == before:
                    remarks.append(f"{clip.name}: {NOBODY_SEEN}")
        if not samples:
            causes = "; ".join(why for why, _ in faults.most_common()) or NOBODY_SEEN
            raise EnrolmentError(f"nothing was enrolled, as {causes}")
        enrolled = gallery.enrol(name, samples, tags=tags, expires=expires)

    for remark in remarks:
        note(remark)
    print(
        f"Enrolled {counted(len(samples), 'walk')} for {enrolled.name}, who now has {enrolled.walks} "
        f"(enrolment {enrolled.enrolments[-1].id})."
    )

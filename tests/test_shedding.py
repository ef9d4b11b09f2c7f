"""What a node that cannot keep up leaves undone."""

import numpy as np
from walking import crossing

from edgegait.config.load import Config
from edgegait.pipeline.pipeline import Pipeline
from edgegait.pipeline.shedding import ORDER, Load


def shed_after(load, start_s, seconds, share):
    for time_s in np.arange(start_s, start_s + seconds, 0.08):
        load.add(time_s, 0.08 * share)
    return load.shed


def test_work_is_shed_in_order_and_taken_up_again_slowly():
    load = Load()
    assert shed_after(load, 0, 60, 0.7) == ()
    assert shed_after(load, 60, 3, 1.0) == ("further_outlines",)
    assert shed_after(load, 63, 10, 1.0) == ORDER
    assert shed_after(load, 73, 60, 0.5) == ORDER
    assert shed_after(load, 133, 25, 0.1) == ORDER[:2]
    assert shed_after(load, 158, 45, 0.1) == ()


def test_a_node_that_is_always_half_busy_takes_all_work_up_again_after_an_overload():
    load = Load()
    assert shed_after(load, 0, 10, 1.0) == ORDER
    assert shed_after(load, 10, 320, 0.5) == ORDER[:2]
    assert shed_after(load, 330, 620, 0.5) == ()


def test_one_stall_is_no_overload():
    load = Load()
    load.add(0, 30)
    assert shed_after(load, 0.08, 3, 0.1) == ()


def test_with_all_of_it_shed_a_walk_is_still_usable_from_every_third_frame():
    pipeline = Pipeline(Config())
    pipeline.shed = ORDER
    *_, last = pipeline.scan(crossing().frames())
    assert set(np.diff([each.frame for each in last.walk.recording.silhouettes])) == {3}

"""The quick forms of the camera drills and the soak. Each asserts its own promises."""

import pytest
from drills import camera, soak


@pytest.mark.parametrize("fault", camera.FAULTS + soak.FAULTS)
def test_a_node_comes_through(fault, program, tmp_path):
    program("mosquitto")
    assert fault(tmp_path, 1, True)

"""The drills of kills, the card and the broker, at their small sizes."""

import pytest
from drills import broker, card, kills

# A build of the kernels takes long, and test_native.py has one for a damaged cache.
FAULTS = [
    each for each in (*kills.FAULTS, *card.FAULTS, *broker.FAULTS) if each is not card.kernel_cache_damaged
]


@pytest.mark.parametrize("fault", FAULTS)
def test_the_node_keeps_its_promises(fault, tmp_path, program):
    program("mosquitto")
    assert fault(tmp_path, 1, True)

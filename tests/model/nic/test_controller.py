"""What the base classes ask of a user's controller."""

import pytest

from mrcnic_model.congestion.controller import RateController
from mrcnic_model.lib.settings import UNUSED_QP, Fields


def test_a_first_rate_that_no_requester_would_hear_of_is_refused():
    class Capped(RateController):
        def start(self):
            self.rate = 10_000

    with pytest.raises(TypeError, match="Capped must set its rate in react"):
        Capped(0, UNUSED_QP, Fields(enabled=1), 0)

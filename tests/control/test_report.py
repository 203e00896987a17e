"""What an operator is shown of signals that are not plain."""

import numpy as np

from kernloop import Loop
from tests.control.rig import Bench, Lags, config_for


def test_a_slow_sensors_last_reading_is_shown_until_it_is_lost():
    loop, shown = Loop(config_for(Lags(), output={"hold_time": 5}, mode="manual")), []
    for y in [42.0] + [np.nan] * 7:
        loop.step([y])
        shown += loop.report()["y"]
    assert shown == [42] * 6 + [None] * 2


def test_an_output_of_weight_0_has_no_tracking_error():
    main, inner = config_for(plant := Lags([[0.8], [0.5]]))["outputs"]
    bench = Bench(plant, outputs=[main, inner | {"weight": 0}])
    bench.run(200, [55, 0])
    main, inner = bench.loop.report()["indices"]["tracking_error"]["recent_rms"]
    assert main < 5 and inner is None

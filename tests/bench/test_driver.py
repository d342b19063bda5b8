import shutil

import pytest

from tests.bench.bodies import encode, orders
from tests.bench.loads import Load
from tests.bench.servers import Rowgate
from tests.bench.wrk import Driver


@pytest.mark.skipif(not shutil.which("wrk"), reason="needs wrk")
def test_the_check_after_a_load_is_exact_to_one_row():
    load = Load(rows=2, connections=4)
    with Rowgate(load.config()) as server:
        driver = Driver(server, load)
        run = driver.run(0.2)
        assert run.acknowledged == run.sent
        driver.check()
        assert server.send(encode(orders(0, 1)), load.media_type).status == 200
        with pytest.raises(AssertionError, match="rows and their sum"):
            driver.check()

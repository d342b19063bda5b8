"""Other shapes of rows and events, each small, at its usual size and at ten times that."""

from dataclasses import replace
from statistics import median

from tests.bench.bodies import ARROW, JSON, ORDER_COLUMNS, event, order
from tests.bench.figures import Options, summary
from tests.bench.loads import Load
from tests.bench.servers import Rowgate
from tests.bench.wrk import measure

WIDE = {f"{kind}_{n}": kind for kind in ("int64", "float64", "string") for n in range(31)}
OPTIONAL = {name: f"{kind}?" for name, kind in ORDER_COLUMNS.items()}
DECIMALS = {f"price_{n}": "decimal(38,9)" for n in range(5)}
NAME_COUNT = 990  # a space holds 1,000 views and a view 1,000 columns, rowgate's own included


def wide_order(number, chance):
    spell = {"int64": int, "float64": lambda value: value / 8, "string": hex}
    extra = {name: spell[kind](chance.getrandbits(20)) for name, kind in WIDE.items()}
    return order(number, chance) | extra


def long_order(number, chance):
    return order(number, chance) | {"status": chance.randbytes(5000).hex()}


def partial_order(number, chance):
    fields = order(number, chance).items()
    return {name: value for name, value in fields if name == "quantity" or chance.getrandbits(1)}


def decimal_order(number, chance):
    bits = chance.getrandbits
    return order(number, chance) | {name: f"{bits(60)}.{bits(29):09}" for name in DECIMALS}


def composite_order(number, chance):
    parts = {"customer_id": f"c{number % 999}", "product_id": f"p{number % 99}"}
    return order(number, chance) | parts


def sometimes_garbage(number, chance):
    return event(number, chance) if chance.random() >= 0.1 else {"event": f"Not A Name {number}"}


def event_with_nonce(number, chance):
    return event(number, chance) | {"event": "click", "nonce": f"n{number}"}


def one_of_many_names(number, chance):
    if number % NAME_COUNT == 0:
        return {"event": "click", "properties": {"quantity": 1}}
    return {"event": f"name_{number % NAME_COUNT}", "properties": {"x": chance.getrandbits(9)}}


def sparse_event(_number, chance):
    fields = {f"field_{chance.randrange(NAME_COUNT)}": chance.getrandbits(9) for _ in range(5)}
    return {"event": "click", "properties": fields | {"quantity": 1}}


ROWS = Load(10_000, 8)
SHAPES = {
    "NDJSON": ROWS,
    "JSON array": replace(ROWS, media_type=JSON),
    "Arrow": replace(ROWS, media_type=ARROW),
    "gzip": replace(ROWS, compression="gzip"),
    "zstd": replace(ROWS, compression="zstd"),
    "100 columns": Load(1000, 8, wide_order, columns=ORDER_COLUMNS | WIDE),
    "10 kB strings": Load(100, 8, long_order),
    "optional columns": replace(ROWS, make_row=partial_order, columns=OPTIONAL),
    "decimal columns": replace(ROWS, make_row=decimal_order, columns=ORDER_COLUMNS | DECIMALS),
    "single key": replace(ROWS, key=("order_id",)),
    "composite key": Load(
        10_000, 8, composite_order, key=("customer_id", "product_id", "order_id")
    ),
}
EVENTS = Load(10_000, 8, event, events=True)
EVENT_SHAPES = {
    "three shapes": EVENTS,
    "fire and forget": replace(EVENTS, fire_and_forget=True),
    "10% garbage": replace(EVENTS, make_row=sometimes_garbage),
    "nonces that replace": replace(
        EVENTS, make_row=event_with_nonce, key=("nonce",), views=("click",)
    ),
    f"{NAME_COUNT} names": replace(EVENTS, make_row=one_of_many_names, views=("click",)),
    f"{NAME_COUNT} sparse columns": replace(EVENTS, make_row=sparse_event, views=("click",)),
}


def shapes(options: Options):
    """Formats, compression, wide and long rows, keys, and 200 tables at once."""
    lines = _in_three_sizes(SHAPES)
    lines |= {f"200 tables, {rows:,}": Load(rows, 32, table_count=200) for rows in (1, 100, 1000)}
    baselines = {}
    for row in _measure(lines, options):
        shape, size = row["load"].split(", ")
        if shape == "NDJSON":
            baselines[size] = row["rows/s"]
        if size in baselines and shape in ("JSON array", "Arrow", "gzip", "zstd"):
            row["NDJSON is faster by"] = baselines[size] / row["rows/s"]
        yield row


def events(options: Options):
    """Events in batches of every size, with garbage, nonces, many names and many columns."""
    singles = {
        f"{name}, 1": replace(EVENT_SHAPES[name], rows=1, connections=32)
        for name in ("three shapes", "fire and forget")
    }
    return _measure(singles | _in_three_sizes(EVENT_SHAPES), options)


def _in_three_sizes(loads):
    return {
        f"{name}, {rows:,}": replace(load, rows=rows, connections=connections)
        for name, load in loads.items()
        for rows, connections in ((load.rows // 100, 32), (load.rows, 8), (load.rows * 10, 2))
    }


def _measure(lines, options):
    for name, template in options.chosen(lines).items():
        load, runs = replace(template), []
        for _ in range(options.rounds):
            with Rowgate(load.config()) as server:
                runs.append(measure(server, load, options.seconds))
        megabytes = median(len(body) for body, _ in load.pool) / 1e6
        sent = {"MB/s sent": megabytes * median(run.per_second for run in runs)}
        yield {"load": name, "connections": load.connections} | sent | summary(runs, load.rows)

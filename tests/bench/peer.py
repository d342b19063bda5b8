"""A stand-in for a ClickHouse server: its engine (chdb) behind the least HTTP that will do.

Requests that wait together become one insert, on one of two lanes, and are answered once it has
returned. No request waits for a timer. Run as `python -m tests.bench.peer PORT FORMAT CREATE`.
"""

import asyncio
import struct
import sys
import threading

import chdb
import httptools
import uvloop

LANES = 2
INLINE_BYTES_MAX = 64 << 10  # up to here a plain statement is quicker than a streamed insert
SETTINGS = """
    set async_insert = 0, deduplicate_insert = 'disable', input_format_parallel_parsing = 0,
        max_insert_threads = 1, date_time_input_format = 'best_effort', log_queries = 0
"""


def connect():
    connection = chdb.connect("clickhouse")
    connection.query(SETTINGS)
    return connection


def insert(connection, data_format, bodies):
    if data_format == "ArrowStream":
        # One stream: the first body's schema, then every body's batches without its end marker.
        schema_bytes = 8 + struct.unpack_from("<i", bodies[0], 4)[0]
        bodies = [bodies[0][:schema_bytes], *(body[schema_bytes:-8] for body in bodies)]
    elif sum(map(len, bodies)) <= INLINE_BYTES_MAX:
        connection.query(f"insert into rows format {data_format}\n{b''.join(bodies).decode()}")
        return
    with connection.send_insert("insert into rows", data_format) as inserter:
        for body in bodies:
            inserter.append(body)
        inserter.finish()


class Lanes:
    def __init__(self, data_format):
        self._format, self._loop = data_format, asyncio.get_running_loop()
        self._waiting, self._arrived = [], threading.Condition()
        for _ in range(LANES):
            threading.Thread(target=self._run, args=(connect(),), daemon=True).start()

    def submit(self, client, body):
        with self._arrived:
            self._waiting.append((client, body))
            self._arrived.notify()

    def _run(self, connection):
        while True:
            with self._arrived:
                self._arrived.wait_for(lambda: self._waiting)
                clients, bodies = zip(*self._waiting, strict=True)
                self._waiting = []
            try:
                insert(connection, self._format, bodies)
                reply = response(200)
            except RuntimeError as error:
                print(error, flush=True)
                reply = response(500)
            self._loop.call_soon_threadsafe(self._answer, clients, reply)

    def _answer(self, clients, reply):
        for client in clients:
            if not client.is_closing():
                client.write(reply)


def response(status, body=b""):
    return b"HTTP/1.1 %d \r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body)


class Front(asyncio.Protocol):
    def __init__(self, lanes, queries):
        self._lanes, self._queries = lanes, queries
        self._parser, self._url, self._pieces = httptools.HttpRequestParser(self), b"", []

    def connection_made(self, transport):
        self._client = transport

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_url(self, piece):
        self._url += piece

    def on_body(self, piece):
        self._pieces.append(piece)

    def on_message_complete(self):
        url, body, self._url, self._pieces = self._url, b"".join(self._pieces), b"", []
        if url == b"/readyz":
            self._client.write(response(200))
        elif url == b"/query":
            self._client.write(response(200, self._queries.query(body.decode()).bytes()))
        else:
            self._lanes.submit(self._client, body)


async def serve(port, data_format, create):
    queries = connect()
    queries.query(create)
    lanes, loop = Lanes(data_format), asyncio.get_running_loop()
    server = await loop.create_server(lambda: Front(lanes, queries), "127.0.0.1", int(port))
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(*sys.argv[1:]))

import re

import pytest

from store.catalog import MIB, Limits, QueryLimits, Rate, Settings, SpaceConfig
from store.config import options
from store.config.load import load_config
from store.errors import ConfigError
from store.schema import Column, Schema
from tests.docs.configuration import PAGE, SECTIONS, refreshed
from tests.harness import STARTER_CONFIG, sha256

TABLES = """
tables.orders = { key = ["id"], columns = { id = "string" } }
tables.readings.columns = { value = "float64" }
spaces.app = {}
"""
CREDENTIAL = f'{TABLES}[credentials.a]\ntoken_sha256 = "{sha256("a")}"\n'
TABLE = '[tables.t]\ncolumns = { a = "string", b = "int64?" }\n'


@pytest.fixture
def load(tmp_path):
    def load(text):
        path = tmp_path / "rowgate.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(path)

    return load


def test_the_manuals_example_means_what_it_says(load, monkeypatch):
    monkeypatch.setenv("BACKEND_TOKEN", "secret\n")
    catalog = load(re.search(r"```toml\n(.*?)```", PAGE.read_text(), re.DOTALL)[1])

    assert catalog.settings == Settings()
    assert catalog.tables["orders"].schema == Schema(
        (
            Column("order_id", "string", required=True),
            Column("amount", "decimal(12,2)", required=True),
            Column("note", "string", required=False),
        ),
        key=("order_id",),
    )
    assert catalog.expiries_s() == {"tables/readings": 90 * 86400}
    assert catalog.spaces == {"my-app": SpaceConfig(storage_limit_bytes=1 << 30)}
    backend, browser = catalog.credentials.values()
    assert backend.token_sha256 == sha256("secret")
    assert backend.tables == {"orders", "readings"}
    assert backend.operations == {"write", "delete", "read"}
    assert browser.public and browser.operations == {"write"}
    assert browser.limits == Limits(body_bytes=64 * 1024, batch_rows=100, rate=Rate(500, 1))


def test_the_manual_lists_the_current_settings():
    page = PAGE.read_text()
    assert re.findall(r"generated: (\w+)", page) == list(SECTIONS)
    assert page == refreshed(page), "run `make docs`"


def test_every_field_of_the_catalogs_settings_can_be_set():
    for struct, known in (
        (Settings, options.FILE),
        (Limits, options.LIMITS),
        (QueryLimits, options.QUERY),
    ):
        assert set(struct.__struct_fields__) <= {option.field for option in known.values()}


def test_a_byte_order_mark_and_crlf_change_nothing(load):
    assert load("\ufeff" + STARTER_CONFIG.replace("\n", "\r\n")) == load(STARTER_CONFIG)


def test_an_empty_file_lets_nobody_in(load):
    catalog = load("")
    assert not catalog.credentials and not catalog.settings.open_to_localhost


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("200ms", 0.2), ("1.5s", 1.5), ("10 min", 600), ("1h 30m", 5400), ("2w", 14 * 86400)],
)
def test_durations(load, text, seconds):
    assert load(f'purge_after = "{text}"').settings.purge_after_s == seconds


@pytest.mark.parametrize(
    ("value", "count"),
    [('"64KiB"', 65536), ('"1.5 MiB"', 3 << 19), ('"2kb"', 2000), ('"10B"', 10), ("4096", 4096)],
)
def test_sizes(load, value, count):
    assert load(f"limits.body = {value}").settings.limits.body_bytes == count


def test_credentials_inherit_the_servers_limits_one_by_one(load):
    catalog = load(f'limits = {{ body = "2MiB", rate = "9/m" }}\n{CREDENTIAL}limits.batch_rows = 5')
    assert catalog.credentials["a"].limits == Limits(2 * MIB, 5, Rate(9, 60))


def test_a_public_credential_gets_a_small_body_and_no_upsert_table(load):
    credential = load(f'{CREDENTIAL}public = true\ntables = ["*"]').credentials["a"]
    assert credential.tables == {"readings"}
    assert credential.limits.body_bytes == MIB


def test_origins_are_spelled_as_browsers_send_them(load):
    origins = '["HTTPS://Shop.Example.com:443/", "http://[::1]:8080"]'
    credential = load(f"{CREDENTIAL}public = true\norigins = {origins}").credentials["a"]
    assert credential.origins == {"https://shop.example.com", "http://[::1]:8080"}


def test_the_country_database_is_found_from_the_config_file(load, tmp_path):
    settings = load('country_database = "geo.mmdb"').settings
    assert settings.country_database == str(tmp_path / "geo.mmdb")


MISTAKES = [
    ('epoch_intervall = "1s"', 'epoch_intervall: unknown setting; did you mean "epoch_interval"?'),
    ("epoch_interval = 200", 'epoch_interval: expected a duration from "1ms" to "1h", got 200'),
    ('epoch_interval = "0s"', "epoch_interval: expected a duration"),
    ('limits.body = "1TiB"', "limits.body: expected a size"),
    ("limits.body = true", "limits.body: expected a size"),
    ('limits.rate = "0/s"', "limits.rate: expected a count"),
    ("public_slots = 65", "public_slots: expected a whole number from 1 to 64"),
    ('open_to_localhost = "false"', "open_to_localhost: expected true or false"),
    ('trusted_proxies = ["10.0.0.1/8"]', "trusted_proxies: expected a list of addresses"),
    ("[spaces.a]\nopen_to_localhost = true", "spaces.a.open_to_localhost: unknown setting; move"),
    ('spaces.a.upgrade_url = "javascript:1"', "spaces.a.upgrade_url: expected an http"),
    ("[[tables]]", "tables: expected a section"),
    ("[tables.a-b]", 'tables: "a-b" is not a valid name'),
    ('[spaces."../a"]', 'spaces: "../a" is not a valid name'),
    ('[spaces."a\\n"]', "is not a valid name"),
    (f"[spaces.{'a' * 129}]", "is not a valid name"),
    ("[spaces.app]\n[spaces.App]", '"app" and "App" differ only in case'),
    ("".join(f"[spaces.s{n}]\n" for n in range(1001)), "spaces: has 1001 entries"),
    ("[tables.t]", "tables.t: has no columns"),
    ('tables.t.columns._id = "string"', 'tables.t.columns: "_id" is not a valid name'),
    ('tables.t.columns.a = "int"', 'tables.t.columns.a: "int" is not a type; choose from string'),
    ('tables.t.columns.a = "decimal(39,2)"', "tables.t.columns.a: write a decimal as"),
    ('tables.t.columns.a = "decimal(2,3)"', "tables.t.columns.a: write a decimal as"),
    (f'{TABLE}key = "a"', "tables.t.key: expected a list"),
    (f"{TABLE}key = []", "tables.t.key: name one or more"),
    (f'{TABLE}key = ["a", "a"]', "each once"),
    (f'{TABLE}key = ["A"]', 'tables.t.key: no column "A"; did you mean "a"?'),
    (f'{TABLE}key = ["b"]', '"b" may not be optional'),
    (f'{TABLE}key = ["a"]\nexpire_after = "1d"', "only append tables expire"),
    ("[credentials.a]", "credentials.a: needs either token_sha256 or token_env"),
    (f'{CREDENTIAL}token_env = "A"', "needs either"),
    ('credentials.a.token_env = "NOT_SET_ANYWHERE"', "NOT_SET_ANYWHERE is unset or empty"),
    (f'credentials.a.token_sha256 = "{sha256("")}"', "is the hash of no token"),
    (f'{CREDENTIAL}[credentials.b]\ntoken_sha256 = "{sha256("a").upper()}"', "the same token"),
    (f"open_to_localhost = true\n{CREDENTIAL}", "cannot be combined with credentials"),
    (f'{CREDENTIAL}tables = ["order"]', '"order" is not in this file; did you mean "orders"?'),
    (f'{CREDENTIAL}operations = ["writes"]', '"writes" is unknown; did you mean "write"?'),
    (f'{CREDENTIAL}origins = ["https://a.example"]', "only public credentials"),
    (f'{CREDENTIAL}public = true\norigins = ["https://a.example/x"]', "expected a list of origins"),
    (f'{CREDENTIAL}public = true\ntables = ["*", "orders"]', '"orders" is an upsert table'),
    (f'{CREDENTIAL}public = true\noperations = ["write", "read"]', "may only write"),
    ("a = ", "is not valid TOML"),
    ("a = " + "[" * 5000, "is not valid TOML"),
    ("# config".encode("utf-16"), "is not UTF-8"),
    (b"#" * (options.FILE_BYTES_MAX + 1), "is larger than 8 MiB"),
]


@pytest.mark.parametrize(("text", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(ConfigError, match=rf"rowgate\.toml: .*{re.escape(message)}"):
        load(text)


@pytest.mark.parametrize(
    "line",
    [
        'credentials.a.token = "hunter-2"',
        'credentials.a.token_sha256 = "hunter-2"',
        'credentials.a.token_env = "hunter-2"',
        'credentials.a.token_env = "rg_hunter"',
        'credentials.a = "hunter-2"',
        'storage = "s3://key:hunter-2@bucket/prefix"',
    ],
)
def test_a_secret_in_the_wrong_place_is_not_repeated(load, line):
    with pytest.raises(ConfigError) as raised:
        load(line)
    assert "hunter" not in str(raised.value)

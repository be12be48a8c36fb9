import inspect
import random
import re
from datetime import timedelta

import pytest

from tablewatch import ConfigError, Policy, TablewatchError
from tablewatch._fleet.config import load_config
from tablewatch._fleet.config.file import MOST_BYTES
from tablewatch._fleet.config.settings import FLAGS, WATCH_KEYS
from tests.support import cli
from tests.support.delta import Log
from tests.support.mangling import mangle_bytes

FULL = """\
state = "state.db"
interval = "5s"
sink = "file:out/events.jsonl"
kinds = ["data", "metadata"]
storage_options = { region = "eu-west-1", allow_http = true }

[[watch]]
table = "Bestellübersicht 2026"
quiet-period = "1m30s"
ignored_operations = ["OPTIMIZE"]
baseline = 7

[[watch]]
table = "s3://lake/${AREA:-sales}/*"
exclude = ["*_tmp"]
interval = 60

[watch.storage_options]
region = "us-east-2"

[[group]]
name = "ventes"
tables = ["orders", "../customers"]
when = "all"
min_gap = "5m"
"""


@pytest.fixture
def load(tmp_path):
    def load(content, **flags):
        path = tmp_path / "tablewatch.toml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_config(str(path), flags)

    return load


def test_entries_override_flags_which_override_the_top_level(load):
    table, pattern = load(FULL, interval="7s", on_gap="fail").entries.values()
    assert table.settings["interval"] == timedelta(seconds=7)
    assert pattern.settings["interval"] == timedelta(seconds=60)
    assert table.policy == Policy(
        quiet_period=90, ignored_operations=["optimize"], baseline="7", on_gap="fail"
    )
    assert pattern.policy == Policy(kinds=["data", "metadata"], on_gap="fail")
    assert pattern.settings["storage_options"] == {"region": "us-east-2", "allow_http": "true"}


def test_paths_are_relative_to_the_file(load, tmp_path):
    config = load(FULL)
    assert config.settings["state"] == str(tmp_path / "state.db")
    assert config.settings["sink"] == (tmp_path / "out/events.jsonl").as_uri()
    assert ("default", (tmp_path / "Bestellübersicht 2026").as_uri()) in config.entries
    assert [member.source.url for member in config.groups["ventes"].members] == [
        (tmp_path / "orders").as_uri(),
        (tmp_path.parent / "customers").as_uri(),
    ]


def test_a_file_saved_on_windows_works_like_a_clean_one(tmp_path):
    table = Log(tmp_path / "données/ventes été")
    path = tmp_path / "données/réglages.toml"
    path.write_bytes('\ufeffstate = "état.db"\r\n[[watch]]\r\ntable = "ventes été"\r\n'.encode())
    (event,) = cli.json_lines("watch", "--once", "--config", path, cwd="/")
    assert event["table"] == table.path.as_uri()
    assert path.with_name("état.db").exists()


def test_variables_are_filled_in_once_and_stay_text(load, monkeypatch):
    monkeypatch.setenv("ODD", 'a"\n${HOME}')
    monkeypatch.setenv("LIMIT", "50")
    settings = load(
        'ignored_writers = ["${ODD}", "$${ODD}", "$5"]\nscan_limit = "${LIMIT}"'
    ).settings
    assert settings["ignored_writers"] == ('a"\n${HOME}', "${ODD}", "$5")
    assert settings["scan_limit"] == 50


def test_a_secret_option_is_hidden_from_later_errors(load):
    load('options = { token = "hunter2-hunter2" }')
    assert "hunter2" not in str(TablewatchError("the server said: bad hunter2-hunter2"))


WATCH = '[[watch]]\ntable = "a"\n'
GROUP = '[[group]]\nname = "g"\ntables = ["a"]\n'


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            'intervall = "5s"',
            "line 1, intervall: there is no such key here. Did you mean interval?",
        ),
        (f'{WATCH}\n[[watch]]\ntabel = "b"', "line 5, [[watch]] 2, tabel: *Did you mean table?"),
        ('[[watches]]\ntable = "a"', "line 1, watches: *Did you mean watch?"),
        ('[watch]\ntable = "a"', "line 1, watch: *Did you mean [[watch]]?"),
        ('table = "a"', "Put it under a line [[watch]]"),
        (f'{WATCH}state = "s.db"', "line 3, [[watch]] 1, state: *move it above"),
        (f'{WATCH}interval = "10 secs"', 'line 3, [[watch]] 1, interval: *Did you mean "10s"?'),
        ('min_gap = "1 hour 30min"', 'Did you mean "1h30m"?'),
        ('min_gap = "2 months"', "is not a duration. Write it like"),
        ("interval = 0", "above zero"),
        ("interval = true", "true is not a duration"),
        ("interval = 00:05:00", "00:05:00 is not a duration"),
        ("interval = 5s", "not TOML*line 1"),
        ('interval =\xa0"5s"', "line 1*Retype the no-break space"),
        ("interval = \u201c5s\u201d", "Retype the left double quotation mark"),
        ('every_commit = "no"', "Did you mean false, without quotes?"),
        ('on_gap = "Fail"', 'Did you mean "fail"?'),
        ('kinds = ["maintainance"]', 'Did you mean "maintenance"?'),
        ("sink = 3", "line 1, sink: 3 is not text"),
        ('sink = "events.jsonl"', "line 1, sink: *no scheme"),
        ('sink = "${NO_SUCH_HOOK}"', "line 1, sink: *NO_SUCH_HOOK is not set"),
        ('sink = "${oops"', "starts no variable"),
        ("min_gap = 1\nmin-gap = 2", "given twice"),
        ('[[watch]]\nname = "x"', "line 1, [[watch]] 1: it names no table"),
        (f"{WATCH}every_commit = true\nmin_gap = 5", "[[watch]] 1: every_commit cannot be"),
        (f"{WATCH}{WATCH}min_gap = 5", "line 3, [[watch]] 2: *already watched"),
        ('[[watch]]\ntable = "s3://*/orders"', "bucket's name"),
        (GROUP * 2, "[[group]] 2: there are two groups"),
        (GROUP.replace('"a"', '"a*"'), "cannot be patterns"),
        ('[[group]]\nname = "g"', "needs a name and tables"),
        ('name = "é"'.encode("cp1252"), "line 1 is not UTF-8"),
        (WATCH.encode("utf-16"), "Save the file as UTF-8"),
    ],
)
def test_a_mistake_is_named_with_its_place(load, content, message):
    with pytest.raises(ConfigError, match=".*".join(map(re.escape, message.split("*")))) as caught:
        load(content)
    assert "tablewatch.toml" in str(caught.value)


@pytest.mark.parametrize("content", ['[[watch]]\ntabel = "orders"', "", None])
def test_a_bad_config_exits_with_2_and_touches_nothing(fleet, content):
    if content is not None:
        fleet.path.write_text(content)
    done = cli.run("watch", "--config", fleet.path, "--state", fleet.state, status=2)
    assert len(done.stderr.splitlines()) == 1
    assert not fleet.state.exists()


def test_every_policy_field_is_a_flag_and_a_key():
    fields = set(inspect.signature(Policy).parameters) - {"timers"}
    assert fields <= FLAGS.keys() & WATCH_KEYS.keys()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param("#" * (MOST_BYTES + 1), "larger than 8 MB", id="size"),
        pytest.param("kinds = " + "[" * 100_000, "nested", id="open lists"),
        pytest.param("options = " + "{a=" * 17 + "1" + "}" * 17, "nested", id="tables"),
        pytest.param("a." * 500_000 + "b = 1", "nested", id="dotted key"),
        pytest.param("[" + "'a'." * 500_000 + "b]", "nested", id="dotted header"),
        pytest.param("options = {" + "a." * 500_000 + "b = 1}", "nested", id="inline key"),
        pytest.param("baseline = " + "9" * 100_000, "not TOML", id="digits"),
        pytest.param("baseline = 0x" + "f" * 100_000, "too large", id="hex digits"),
        pytest.param(f'interval = "{"9" * 16_000}x"', "not a duration", id="duration"),
        pytest.param(f'name = "{"x" * 16_385}"', "longer than 16,384", id="text"),
    ],
)
@pytest.mark.timeout(30)
def test_a_file_past_the_limits_is_refused(load, content, message):
    with pytest.raises(ConfigError, match=message):
        load(content)


def test_thousands_of_entries_are_within_the_limits(load):
    entries = "".join(f'[[watch]]\ntable = "s3://lake/table_{n}"\n' for n in range(5000))
    assert len(load(entries).entries) == 5000


ODD_VALUES = [
    *["true", "-1", "0", "1e400", "nan", "1979-05-27", "07:32:00", "[]", "[[]]", "[1, 'a']", "{}"],
    *["{a = {b = [1]}}", '""', '" "', r'"\u0000"', r'"\u001b[2J"', '"${"', '"${}"', '"*"', '"**"'],
    *['"s3://"', '"x://y/*"', '"file://host/*"', '"~nobody/x"', '"command:\'"', '"iceberg://c/*"'],
]


def mangled(chance):
    lines = FULL.splitlines()
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(lines))
        key, other = lines[at].partition("=")[0], chance.choice([*WATCH_KEYS, *FLAGS, "watch"])
        value = chance.choice(ODD_VALUES)
        swaps = [[], [f"{key}= {value}"], [f"{other} = {value}"], [chance.choice(lines), lines[at]]]
        lines[at : at + 1] = chance.choice(swaps)
    content = "\n".join(lines).encode()
    return mangle_bytes(content, chance) if chance.random() < 0.3 else content


def test_a_mangled_file_loads_or_gets_a_named_error(load):
    loaded = 0
    for seed in range(800):
        try:
            load(mangled(random.Random(seed)))
            loaded += 1
        except TablewatchError as error:
            line = str(error)
        else:
            continue
        assert line.isprintable(), seed
        assert "tablewatch.toml" in line, (seed, line)
    assert 40 < loaded < 760


def test_a_flag_that_is_no_key_is_sent_to_the_command_line(load):
    with pytest.raises(ConfigError, match="Give --once on the command line"):
        load("once = true")


@pytest.mark.parametrize(
    "arguments",
    [
        ["watch", "orders", "--once", "--format", "detla"],
        ["watch", "orders", "--once", "--state", "postgress://db/x"],
        ["history", "hdfs://host/orders"],
        ["checkpoint", "reset", "orders", "--name", "caf\udce9"],
    ],
)
def test_a_name_that_nothing_has_is_wrong_usage(tmp_path, arguments):
    Log(tmp_path / "orders")
    cli.run(*arguments, status=2, cwd=tmp_path, env={"XDG_STATE_HOME": str(tmp_path)})

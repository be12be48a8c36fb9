"""Loading plugins, and the precedence of refiners."""

import pytest

from tablewatch import PluginError, Table, TableError
from tablewatch.plugin import (
    CommitClassifier,
    Continuity,
    Format,
    Kind,
    Plugins,
    RecreationDetector,
    Verdict,
    hookimpl,
)
from tests.support import cli
from tests.support.watching import poll


def plugin(name, **hooks):
    def supply(part):
        return hookimpl(lambda self: part)

    return type(name, (), {f"tablewatch_{hook}": supply(part) for hook, part in hooks.items()})()


def refiner(name, kind):
    def classify(commit):
        return Verdict(kind, name) if commit.operation == "WRITE" else None

    return plugin(name, commit_classifier=CommitClassifier("delta", classify))


@pytest.mark.parametrize(
    ("refiners", "reason"),
    [
        ({"a": Kind.NOOP}, "a"),
        ({"b": Kind.NOOP, "a": Kind.MAINTENANCE}, "a"),
        ({"a": Kind.NOOP, "b": Kind.DATA, "c": Kind.NOOP}, "b"),
    ],
)
def test_refiners_outrank_the_format_and_data_outranks_the_rest(log, refiners, reason):
    log.write()
    log.optimize()
    plugins = Plugins(*(refiner(*each) for each in refiners.items()))
    write, optimize = Table(log.path, plugins=plugins).history(2).commits
    assert (write.kind, write.reason) == (refiners[reason], reason)
    assert optimize.kind == "maintenance"


def test_a_detector_can_be_supplied_alone(log, watching):
    def detect(since, history):
        return Continuity.ROLLBACK if len(history.commits) == 2 else None

    plugins = Plugins(plugin("mine", recreation_detector=RecreationDetector("delta", detect)))
    watch = watching(Table(log.path, plugins=plugins))
    poll(watch)
    log.write()
    assert poll(watch) == ["new_version 0->1"]
    log.write(2)
    assert poll(watch) == ["rollback 1->3"]


def test_a_classifier_that_raises_is_an_error_and_not_a_quiet_poll(log, watching):
    poll(watching())
    log.write()
    faulty = plugin("faulty", commit_classifier=CommitClassifier("delta", lambda commit: 1 / 0))
    with pytest.raises(TableError, match=r"orders: .*ZeroDivisionError"):
        poll(watching(Table(log.path, plugins=Plugins(faulty))))
    assert poll(watching()) == ["new_version 0->1"]


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"commit_clasifier": None}, "Did you mean tablewatch_commit_classifier?"),
        ({"history_reader": "delta"}, "returned a str"),
        ({"history_reader": Format("delta", open=None)}, "already supplies the history reader"),
        ({"history_reader": Format("x", None, schemes=("iceberg",))}, "the scheme iceberg"),
        ({}, "supplies nothing"),
    ],
)
def test_a_faulty_plugin_is_named_and_left_out(log, caplog, hooks, message):
    plugins = Plugins(plugin("faulty", **hooks))
    assert "faulty" in caplog.text
    assert message in caplog.text
    assert Table(log.path, plugins=plugins).history().head.version == "0"


def test_a_format_that_fails_to_recognize_stops_no_other(log):
    greedy = Format("greedy", open=None, recognizes=lambda storage: 1 / 0, priority=99)
    assert Table(log.path, plugins=Plugins(plugin("p", history_reader=greedy))).format == "delta"


def test_an_entry_point_that_cannot_be_imported_stops_no_other(log, tmp_path):
    (tmp_path / "broken-1.dist-info").mkdir()
    (tmp_path / "broken-1.dist-info/METADATA").write_text("Name: broken\nVersion: 1\n")
    (tmp_path / "broken-1.dist-info/entry_points.txt").write_text("[tablewatch]\naaa = not_there\n")
    env = {"PYTHONPATH": str(tmp_path)}
    done = cli.run("watch", "--once", log.path, env=env)
    assert "enrollment" in done.stdout
    assert "aaa" in done.stderr
    [listed] = cli.json_lines("plugins", env=env)
    assert [each["name"] for each in listed if each["error"]] == ["aaa"]


@pytest.mark.parametrize(
    ("marker", "package"),
    [
        ("_delta_log/0.json", "tablewatch-delta"),
        (".hoodie/hoodie.properties", "tablewatch-hudi"),
        ("metadata/v1.metadata.json", "tablewatch-iceberg"),
    ],
)
def test_a_format_without_its_plugin_names_the_package(tmp_path, marker, package):
    (tmp_path / marker).parent.mkdir()
    (tmp_path / marker).touch()
    with pytest.raises(PluginError, match=f"{tmp_path.name}: .*Install {package} "):
        Table(tmp_path, plugins=Plugins(installed=False)).history()


def test_a_plugin_that_lacks_a_part_is_not_to_be_installed_again():
    with pytest.raises(PluginError, match=r"target writer for 'hudi'\. Use one of: delta, ice"):
        Plugins().part("target_writer", "hudi")


def test_a_scheme_without_its_plugin_names_the_package():
    with pytest.raises(PluginError, match="Install tablewatch-iceberg "):
        Table("iceberg://lake/sales.orders", plugins=Plugins(installed=False))

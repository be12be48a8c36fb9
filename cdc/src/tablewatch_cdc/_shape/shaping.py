"""Shapes records with `--set` and `--where`, and makes columns of the fields that options name.

It works on Arrow batches, so the same DuckDB gives the same answers on every engine. Each value is
computed when it is first asked for. So a `--set` that nothing uses never runs, and one that
`--where` does not use runs only on the records that pass.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property, reduce

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from tablewatch import ConfigError
from tablewatch_cdc._engines.base import FILE, ROW
from tablewatch_cdc._engines.duckdb_dialect import DuckDBDialect
from tablewatch_cdc._model.errors import RefusedError
from tablewatch_cdc._model.feeds import DMS_OP, OPERATION, UNCHANGED
from tablewatch_cdc._model.options import Options, lowered
from tablewatch_cdc._model.schemas import IMPLIED, names_to_show
from tablewatch_cdc._model.types import canonical, stored, type_of
from tablewatch_cdc._shape.shaping_fields import as_declared, field, splits, with_field
from tablewatch_cdc._shape.shaping_plan import Plan, is_used
from tablewatch_cdc._shape.shaping_sql import CHANGING, Expression, is_clock, sandbox

_SQL = DuckDBDialect()
_UNKNOWN, _ABSENT = "__tw_unknown:", "__tw_absent"


class RecordError(RefusedError):
    """The SQL fails for one record."""

    #: Its `FILE` and `ROW`, if it has them.
    record: tuple[int, int] | None = None


class Shaper:
    """For the records of one batch. It can be pickled."""

    def __init__(self, plan: Plan, options: Options, source: pa.Schema, known: pa.Schema) -> None:
        """`known` has the names of earlier batches. One that these records lack is null."""
        self.plan, self.options, self.source, self.known = plan, options, source, known
        with ExitStack() as stack:
            empty = {each.name: pa.nulls(0, each.type) for each in source}
            columns = _Records(self, empty, 0, _Sandbox(stack), is_trial=True).shaped()
        own = {each.name for each in source if IMPLIED not in (each.metadata or {})}
        own |= {name for name, _ in plan.steps if not self._is_field(name, columns)}
        #: Like a delivery's.
        self.schema = pa.schema(
            pa.field(
                name,
                values.type if self.gives(name) else pa.null(),
                metadata=None if name in own or name == UNCHANGED else {IMPLIED: b""},
            )
            for name, values in columns.items()
        )

    def gives(self, name: str) -> bool:
        return self.options.needs(name)

    def run(self, wanted: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """`wanted` may also have columns that a delivery loads beside those of its schema."""
        with ExitStack() as stack:
            db = _Sandbox(stack)
            for batch in batches:
                given = dict(zip(batch.schema.names, batch.columns, strict=True))
                for each in self.source:
                    values = given.get(each.name, pa.nulls(len(batch)))
                    given[each.name] = as_declared(values, each.type)
                records = _Records(self, given, len(batch), db, is_trial=False)
                columns = records.shaped()
                yield pa.record_batch([columns[f.name].cast(f.type) for f in wanted], schema=wanted)

    def _is_field(self, name: str, columns: dict[str, pa.Array]) -> bool:
        roots = {head for head, rest in splits(name) if rest}
        return name not in self.source.names and not roots.isdisjoint(lowered(columns))


class _Sandbox:
    """It is started only if there is SQL to run."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack

    @cached_property
    def _db(self) -> duckdb.DuckDBPyConnection:
        return self._stack.enter_context(sandbox())

    def select(self, sql: str, rows: pa.RecordBatch, where: str = "true") -> list[pa.Array]:
        self._db.register("__tw_records", rows)
        query = self._db.sql(f"SELECT {sql} FROM __tw_records WHERE {where}")
        table = pa.RecordBatchReader.from_stream(query).read_all()
        return [each.combine_chunks() for each in table.columns]


class _Records:
    """Some records, and what has been computed of them so far."""

    def __init__(
        self, shaper: Shaper, given: dict[str, pa.Array], count: int, db: _Sandbox, is_trial: bool
    ) -> None:
        """A trial has no records. It finds the types, and the mistakes that SQL has for all."""
        self._shaper, self._plan, self._options = shaper, shaper.plan, shaper.options
        self._given, self._count, self._db, self._is_trial = given, count, db, is_trial
        self._spelled = {name.lower(): name for name in given}
        #: For a step: its values, and which records leave it unchanged.
        self._results: dict[int, list[pa.Array]] = {}
        self._keys = self._plan.reads(self._options.keys)

    def shaped(self) -> dict[str, pa.Array]:
        plan, options = self._plan, self._options
        for each in sorted(plan.filters, key=self._is_derived):
            self._filter(each)
        columns, spelled = dict(self._given), dict(self._spelled)
        for name in [*(name for name, _ in plan.steps), *plan.paths]:
            values = self._value(name, None) if is_used(name, options) else self._nulls()
            columns[spelled.setdefault(name.lower(), name)] = values
        changed = {name: columns[spelled[name.lower()]] for name, _ in plan.steps}
        for name, values in (changed | dict.fromkeys(options.except_columns)).items():
            roots = [(head, rest) for head, rest in splits(name) if head in spelled and rest]
            if roots and name.lower() not in self._spelled:
                root, rest = spelled[roots[0][0]], name[-len(roots[0][1]) :]
                if values is None and not is_used(name, options):
                    self._check_field(name, columns[root], rest)
                columns[root] = with_field(columns[root], rest, values)
        # A later batch may lack a field that SQL reads, and must tell that from a misspelt one.
        for each in [*plan.filters, *(expression for _, expression in plan.steps)]:
            for name in each.inputs:
                if "." in name and name.lower() not in spelled:
                    columns[spelled.setdefault(name.lower(), name)] = self._nulls()
        if plan.steps and (UNCHANGED in columns or options.unchanged_when is not None):
            columns[UNCHANGED] = self._unchanged_columns(spelled)
        return columns

    def _value(self, name: str, before: int | None, reader: Expression | None = None) -> pa.Array:
        """A column or field, as it is after the first so many steps."""
        found = None
        for head, rest in splits(name):
            if (step := self._plan.step_of(head, before)) is not None:
                found = field(self._step(step)[0], rest)
                break
            if head in self._spelled:
                found = field(self._given[self._spelled[head]], rest)
                break
        if found is None and name.lower() not in lowered(self._shaper.known.names):
            raise self._missing(name, reader)
        return self._nulls() if found is None else found

    def _check_field(self, name: str, root: pa.Array, rest: str) -> None:
        if field(root, rest) is None and name.lower() not in lowered(self._shaper.known.names):
            raise self._missing(name, None)

    def _missing(self, name: str, reader: Expression | None) -> ConfigError:
        if reader and is_clock(name):
            return ConfigError(f"{reader.shown} may not use {name}, which changes", CHANGING)
        names = names_to_show(self._shaper.source)
        for head, _ in splits(name):
            if pa.types.is_struct(type := type_of(self._shaper.source, head)):
                names = [f"{head}.{each.name}" for each in type]
        return ConfigError(
            f"the source has no column {name!r}" + (f" for {reader.shown}" if reader else ""),
            f"It has: {', '.join(names[:50])}.",
        )

    def _step(self, step: int) -> list[pa.Array]:
        if step not in self._results:
            name, expression = self._plan.steps[step]
            rows, marks = self._inputs(expression, step)
            is_unchanged = "false"
            if marks:
                varying = [each for each in expression.inputs if not self._is_key(each, step)]
                every = " AND ".join(marks.get(each, "false") for each in varying or [""])
                if OPERATION in self._given and len(varying) < len(expression.inputs):
                    # An insert leaves values out only if it is a row that changed its key.
                    every += f" AND {OPERATION} <> 'c'"
                is_unchanged = f"CASE WHEN {_ABSENT} THEN false WHEN {every} THEN true"
                is_unchanged += f" {_unknown(marks)} ELSE false END"
            value = f"CASE WHEN NOT ({_ABSENT} OR {is_unchanged}) THEN {expression.sql} END"
            values, unchanged = self._run(expression, f"{value}, {is_unchanged}", rows, name)
            inputs = [rows.column(each) for each in expression.inputs]
            if inputs and all(pa.types.is_null(each.type) for each in inputs):
                values = self._blank(expression, values)
            self._results[step] = [self._held(values, expression, name), unchanged]
        return self._results[step]

    def _blank(self, expression: Expression, values: pa.Array) -> pa.Array:
        """Null of columns that have no type yet has none either, whatever DuckDB takes it for."""
        one = pa.record_batch(dict.fromkeys(expression.inputs, pa.nulls(1)))
        try:
            is_null = self._db.select(expression.sql, one)[0].null_count
        except duckdb.Error:
            return values
        return self._nulls() if is_null else values

    def _held(self, values: pa.Array, expression: Expression, name: str) -> pa.Array:
        cure = "Cast it to another type, then run again."
        try:
            return values.cast(canonical(values.type))
        except TypeError:
            problem = f"{expression.shown} gives a {values.type}, which a target cannot hold"
            raise ConfigError(problem, cure) from None
        except pa.ArrowInvalid as error:
            problem = f"the column {name!r} does not fit {stored(canonical(values.type))} ({error})"
            raise RefusedError(problem, cure) from None

    def _filter(self, expression: Expression) -> None:
        rows, marks = self._inputs(expression, None)
        passes = f"CASE WHEN {_ABSENT} THEN true {_unknown(marks)}"
        passes += f" WHEN {expression.sql} THEN true ELSE false END"
        (mask,) = self._run(expression, passes, rows, ", ".join(expression.inputs))
        if mask.true_count < self._count:
            self._count = mask.true_count
            self._given = {name: each.filter(mask) for name, each in self._given.items()}
            for results in self._results.values():
                results[:] = [each.filter(mask) for each in results]

    def _inputs(
        self, expression: Expression, before: int | None
    ) -> tuple[pa.RecordBatch, dict[str, str]]:
        """What it reads, and for each input that a record may leave unchanged, whether it does."""
        columns = {name: self._value(name, before, expression) for name in expression.inputs}
        marks, placeholder = {}, self._options.unchanged_when
        for name in expression.inputs:
            tests = []
            steps = [self._plan.step_of(head, before) for head, _ in splits(name)]
            if steps := [each for each in steps if each is not None]:
                if UNCHANGED in self._given or placeholder is not None:
                    tests.append(mark := f"__tw_unchanged{len(columns)}")
                    columns[mark] = self._step(steps[0])[1]
            elif UNCHANGED in self._given:
                heads = ", ".join(_SQL.text(head) for head, _ in splits(name))
                tests.append(f"list_has_any([lower(x) FOR x IN {UNCHANGED}], [{heads}])")
            type = columns[name].type
            is_plain = not (pa.types.is_nested(type) or pa.types.is_null(type))
            if placeholder is not None and before is not None and is_plain:
                typed = f"TRY_CAST({_SQL.text(placeholder)} AS {_SQL.type(canonical(type))})"
                tests.append(f"{_SQL.quote(name)} = {typed}")
            if tests and not self._is_key(name, before):
                marks[name] = f"coalesce({' OR '.join(tests)}, false)"
        own = {name: self._given[name] for name in (OPERATION, UNCHANGED) if name in self._given}
        own[_ABSENT] = self._absent(expression, before)
        return pa.record_batch({"__tw_one": self._nulls(), **columns, **own}), marks

    def _absent(self, expression: Expression, before: int | None) -> pa.Array:
        """The records that are deletes or truncates, and lack what the SQL reads."""
        envelope = {f.name.lower() for f in self._shaper.source if IMPLIED in (f.metadata or {})}
        of_row = {
            name
            for name in self._plan.reads(expression.inputs, before)
            if envelope.isdisjoint(head for head, _ in splits(name)) or name.startswith("after.")
        }
        values = of_row - self._keys
        if of_row and OPERATION in self._given:
            # Debezium invents values for what a delete lacks, so none of them can be trusted.
            return pc.is_in(self._given[OPERATION], pa.array(["t", "d"] if values else ["t"]))
        if values and self._options.feed == "dms" and DMS_OP in self._given:
            nulls = (self._value(name, 0, expression).is_null() for name in values)
            deletes = pc.equal(self._given[DMS_OP], "D").fill_null(False)
            return reduce(pc.and_, nulls, deletes)
        return pa.repeat(False, self._count)

    def _unchanged_columns(self, spelled: dict[str, str]) -> pa.Array:
        """The source's, with each step's own in place of what it replaces."""
        names = [spelled[name.lower()] for name, _ in self._plan.steps]
        given = self._given.get(UNCHANGED, pa.nulls(self._count, pa.list_(pa.string())))
        marks = {f"m{step}": results[1] for step, results in self._results.items()}
        own = [f"CASE WHEN m{step} THEN {_SQL.text(names[step])} END" for step in self._results]
        others = f"[x FOR x IN given IF x NOT IN ({', '.join(map(_SQL.text, names))})]"
        listed = f"list_concat({others}, [x FOR x IN [{', '.join(own)}] IF x IS NOT NULL])"
        (found,) = self._db.select(listed, pa.record_batch({"given": given, **marks}))
        return found.cast(pa.list_(pa.string()))

    def _run(
        self, expression: Expression, sql: str, rows: pa.RecordBatch, column: str
    ) -> list[pa.Array]:
        try:
            # As a condition, it cannot hold an aggregate or UNNEST, which change the rows' number.
            where = f"{expression.sql} IS NULL" if self._is_trial else "true"
            return self._db.select(sql, rows, where)
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            if self._is_trial:
                reason = _reason(error).replace("WHERE clause", "it")
                raise ConfigError(
                    f"{expression.shown} fails ({reason})",
                    "It sees one record. Check it against the columns' types: text needs a CAST "
                    "before it is used as a number or a time.",
                ) from None
            raise self._blamed(expression, sql, rows, column, error) from None

    def _blamed(
        self, expression: Expression, sql: str, rows: pa.RecordBatch, column: str, error: Exception
    ) -> RecordError:
        """The error of the first record that fails, which halving finds."""
        low, high = 0, len(rows)
        while high - low > 1:
            middle = (low + high) // 2
            try:
                self._db.select(sql, rows.slice(low, middle - low))
                low = middle
            except (duckdb.Error, pa.ArrowException, OSError) as earlier:
                high, error = middle, earlier
        problem = f"column {column!r}: {expression.shown} fails ({_reason(error)})"
        advice = "Fix the record or the SQL, then run again. TRY(...) gives null where SQL fails."
        if _UNKNOWN in _reason(error):
            name = _reason(error).partition(_UNKNOWN)[2]
            problem = f"column {name!r}: {expression.shown} needs it, and the record omits it"
            advice = (
                "It is marked as unchanged, so only a --set whose other columns are unchanged too "
                "can use it. Change the SQL, or have the source send whole rows, then run again."
            )
        found = RecordError(problem, advice)
        if FILE in self._given:
            found.record = self._given[FILE][low].as_py(), self._given[ROW][low].as_py()
        return found

    def _is_key(self, name: str, before: int | None) -> bool:
        return self._plan.reads([name], before) <= self._keys

    def _is_derived(self, expression: Expression) -> bool:
        heads = (head for name in expression.inputs for head, _ in splits(name))
        return any(self._plan.step_of(head) is not None for head in heads)

    def _nulls(self) -> pa.Array:
        return pa.nulls(self._count)


def _unknown(marks: dict[str, str]) -> str:
    """Branches of a CASE that fail for a record which leaves one of these inputs unchanged."""
    return " ".join(
        f"WHEN {mark} THEN error({_SQL.text(_UNKNOWN + name)})" for name, mark in marks.items()
    )


def _reason(error: Exception) -> str:
    return str(error).partition("\n")[0].split(" Error: ", 1)[-1][:300]

"""A SQL warehouse: the Thrift service that the connector calls."""

import json
import re
import time
import uuid

import pyarrow as pa
from databricks.sql.thrift_api.TCLIService import TCLIService
from databricks.sql.thrift_api.TCLIService import ttypes as t
from thrift.protocol.TBinaryProtocol import TBinaryProtocol
from thrift.transport.TTransport import TMemoryBuffer

from tests.databricks.loopback.tables import SqlError

OK = t.TStatus(t.TStatusCode.SUCCESS_STATUS)
_PART = r"`((?:[^`]|``)+)`"
_NAME = rf"({_PART}\.{_PART}\.{_PART})".replace("`((", "`(?:(")
_STATEMENTS = {
    "detail": rf"DESCRIBE DETAIL {_NAME}",
    "history": rf"DESCRIBE HISTORY {_NAME} LIMIT (\d+)",
    "rows": rf"SELECT \* FROM {_NAME} VERSION AS OF (\d+)",
    "changes": r"SELECT \* FROM table_changes\('((?:[^'\\]|\\.)*)', (\d+), (\d+)\)",
}
_PAGE_ROWS = 20_000


class Warehouse:
    def __init__(self, tables):
        self.tables = tables
        self.queries = []
        self.sessions = set()
        self.sessions_opened = 0
        self.cancelled = 0
        #: Called with each statement before it is answered. It may raise `SqlError`.
        self.before_query = lambda statement: None
        #: Changes a result before it is sent.
        self.reshape = lambda rows: rows
        #: While this is set, statements are queued, as on a warehouse that is starting.
        self.starting = False
        #: Sends maps, arrays and structs as JSON, as older runtimes do.
        self.nested_as_json = False
        self._operations = {}

    def answer(self, request):
        reply = TMemoryBuffer()
        protocols = TBinaryProtocol(TMemoryBuffer(request)), TBinaryProtocol(reply)
        TCLIService.Processor(self).process(*protocols)
        return reply.getvalue()

    def OpenSession(self, request):
        handle = _handle()
        self.sessions.add(handle.guid)
        self.sessions_opened += 1
        version = t.TProtocolVersion.SPARK_CLI_SERVICE_PROTOCOL_V7
        return t.TOpenSessionResp(
            status=OK, serverProtocolVersion=version, sessionHandle=t.TSessionHandle(handle)
        )

    def CloseSession(self, request):
        self.sessions.discard(request.sessionHandle.sessionId.guid)
        return t.TCloseSessionResp(OK)

    def ExecuteStatement(self, request):
        if request.sessionHandle.sessionId.guid not in self.sessions:
            status = t.TStatus(t.TStatusCode.ERROR_STATUS, errorMessage="Invalid SessionHandle")
            return t.TExecuteStatementResp(status)
        self.queries.append(request.statement)
        handle = t.TOperationHandle(_handle(), t.TOperationType.EXECUTE_STATEMENT, True)
        try:
            self.before_query(request.statement)
            result = self._run(request.statement)
        except SqlError as error:
            result = error
        self._operations[handle.operationId.guid] = result
        asked = t.TGetOperationStatusReq(handle)
        direct = t.TSparkDirectResults(operationStatus=self.GetOperationStatus(asked))
        if direct.operationStatus.operationState == t.TOperationState.FINISHED_STATE:
            direct.resultSetMetadata = self.GetResultSetMetadata(asked)
            direct.resultSet = self.FetchResults(asked)
            if not direct.resultSet.hasMoreRows:
                direct.closeOperation = self.CloseOperation(asked)
        return t.TExecuteStatementResp(OK, handle, directResults=direct)

    def GetOperationStatus(self, request):
        result = self._operations.get(request.operationHandle.operationId.guid)
        state, message = t.TOperationState.FINISHED_STATE, None
        if result is None:
            state = t.TOperationState.CANCELED_STATE
        elif self.starting:
            time.sleep(0.05)
            state = t.TOperationState.PENDING_STATE
        elif isinstance(result, SqlError):
            state, message = t.TOperationState.ERROR_STATE, str(result)
        return t.TGetOperationStatusResp(OK, operationState=state, displayMessage=message)

    def GetResultSetMetadata(self, request):
        rows = self._operations.get(request.operationHandle.operationId.guid)
        if rows is None:
            status = t.TStatus(t.TStatusCode.ERROR_STATUS, errorMessage="It was cancelled")
            return t.TGetResultSetMetadataResp(status)
        # The connector takes types from the Arrow schema.
        text = t.TTypeDesc([t.TTypeEntry(t.TPrimitiveTypeEntry(t.TTypeId.STRING_TYPE))])
        columns = [t.TColumnDesc(name, text, at) for at, name in enumerate(rows.column_names)]
        return t.TGetResultSetMetadataResp(
            OK,
            t.TTableSchema(columns),
            resultFormat=t.TSparkRowSetType.ARROW_BASED_SET,
            lz4Compressed=False,
            arrowSchema=rows.schema.serialize().to_pybytes(),
        )

    def FetchResults(self, request):
        key = request.operationHandle.operationId.guid
        if key not in self._operations:
            status = t.TStatus(t.TStatusCode.ERROR_STATUS, errorMessage="Invalid OperationHandle")
            return t.TFetchResultsResp(status)
        rows = self._operations[key]
        start = int(rows.schema.metadata[b"sent"])
        page = rows.slice(start, _PAGE_ROWS)
        self._operations[key] = rows.replace_schema_metadata({"sent": str(start + len(page))})
        batches = [
            t.TSparkArrowBatch(each.serialize().to_pybytes(), len(each))
            for each in page.to_batches()
        ]
        results = t.TRowSet(startRowOffset=start, rows=[], arrowBatches=batches)
        more, metadata = start + len(page) < len(rows), self.GetResultSetMetadata(request)
        return t.TFetchResultsResp(OK, more, results, resultSetMetadata=metadata)

    def CancelOperation(self, request):
        self.cancelled += 1
        self.CloseOperation(request)
        return t.TCancelOperationResp(OK)

    def CloseOperation(self, request):
        self._operations.pop(request.operationHandle.operationId.guid, None)
        return t.TCloseOperationResp(OK)

    def lose_results(self):
        self._operations.clear()

    def _run(self, statement):
        query = statement.removesuffix(" LIMIT 0")
        for method, pattern in _STATEMENTS.items():
            if match := re.fullmatch(pattern, query, re.DOTALL):
                name, *numbers = match.groups()
                name = re.sub(r"\\(.)", r"\1", name) if method == "changes" else name
                rows = self.reshape(getattr(self._table(name, method), method)(*map(int, numbers)))
                if self.nested_as_json:
                    rows = pa.table({name: _as_json(rows[name]) for name in rows.column_names})
                rows = rows if query == statement else rows.slice(0, 0)
                return rows.replace_schema_metadata({"sent": "0"})
        raise SqlError("[PARSE_SYNTAX_ERROR] Syntax error. SQLSTATE: 42601")

    def _table(self, name, method):
        table = self.tables.get(tuple(each.replace("``", "`") for each in re.findall(_PART, name)))
        if table is None or not table.exists:
            raise SqlError(f"[TABLE_OR_VIEW_NOT_FOUND] {name} cannot be found. SQLSTATE: 42P01")
        if not table.readable:
            raise SqlError(
                "[INSUFFICIENT_PERMISSIONS] Insufficient privileges:\n"
                "User does not have SELECT on Table. SQLSTATE: 42501"
            )
        if table.type.endswith("VIEW"):
            raise SqlError("[EXPECT_TABLE_NOT_VIEW.NO_ALTERNATIVE] It is a view. SQLSTATE: 42809")
        if table.format != "DELTA" and method != "detail":
            raise SqlError("[DELTA_ONLY_OPERATION] Only for Delta tables. SQLSTATE: 0AKDD")
        return table


def _handle():
    return t.THandleIdentifier(uuid.uuid4().bytes, uuid.uuid4().bytes)


def _as_json(column):
    if not pa.types.is_nested(column.type):
        return column
    values = column.to_pylist(maps_as_pydicts="strict")
    return pa.array([None if each is None else json.dumps(each) for each in values], pa.string())

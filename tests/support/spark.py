"""Spark on loopback, with Delta and Iceberg from Maven Central, tuned for tiny tables."""

import atexit
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from datetime import UTC
from functools import cache

from tests.support.servers import tool_folder

ARTIFACTS = [
    "io.delta:delta-kernel-api:4.4.1",
    "io.delta:delta-spark_4.1_2.13:4.4.1",
    "io.delta:delta-storage:4.4.1",
    "io.unitycatalog:unitycatalog-client:0.6.0",
    "org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0",
    "org.xerial:sqlite-jdbc:3.49.1.0",
]
_EXTENSIONS = [
    "io.delta.sql.DeltaSparkSessionExtension",
    "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
]
_LOOPBACK = {
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.master.rest.enabled": "false",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}
# On a few rows, compiling and planning take longer than running.
_QUICK_JVM = (
    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:ReservedCodeCacheSize=256m"
    " -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)
_TINY = {
    "spark.databricks.delta.snapshotPartitions": "1",
    "spark.default.parallelism": "1",
    "spark.driver.extraJavaOptions": _QUICK_JVM,
    "spark.executor.extraJavaOptions": _QUICK_JVM,
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.artifact.isolation.enabled": "false",
    "spark.sql.codegen.cache.maxEntries": "2000",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.maxPlanStringLength": "100",
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.sources.parallelPartitionDiscovery.parallelism": "1",
    "spark.sql.ui.explainMode": "simple",
    "spark.sql.ui.retainedExecutions": "1",
}
_catalog_numbers = itertools.count()


def jars():
    """The paths of the jars, fetched on first use."""
    paths = []
    with tool_folder("spark-jars") as folder:
        for artifact in ARTIFACTS:
            _, name, version = artifact.split(":")
            path = folder / f"{name}-{version}.jar"
            if not path.exists():
                if not shutil.which("mvn"):
                    raise RuntimeError(f"Install Maven and Java 17: this test needs {artifact}")
                with tempfile.TemporaryDirectory(dir=folder.parent) as download:
                    copy = [f"-Dartifact={artifact}", f"-DoutputDirectory={download}"]
                    subprocess.run(["mvn", "-q", "-B", "dependency:copy", *copy], check=True)
                    folder.mkdir(exist_ok=True)
                    os.rename(os.path.join(download, path.name), path)
            paths.append(str(path))
    return paths


def spark_session(executors=0, *, tiny=True, memory="2g"):
    """This process's one session, started on first use. Do not stop it.

    `executors` above zero runs that many executor processes; asking for another number replaces
    the session, so call this in each test. The first call fixes `memory` and the JVM's tuning.
    """
    from pyspark.find_spark_home import _find_spark_home
    from pyspark.sql import SparkSession

    master = f"local-cluster[{executors},1,1024]" if executors else "local[2]"
    if session := SparkSession.getActiveSession():
        if session.sparkContext.master == master:
            return session
        session.stop()
    os.environ.update(
        PYSPARK_PYTHON=sys.executable,
        SPARK_HOME=_find_spark_home(),
        SPARK_LOCAL_HOSTNAME="127.0.0.1",
        SPARK_LOCAL_IP="127.0.0.1",
        SPARK_SCALA_VERSION="2.13",
    )
    class_path = os.pathsep.join(jars())
    settings = {
        "spark.driver.extraClassPath": class_path,
        "spark.driver.memory": memory,
        "spark.executor.extraClassPath": class_path,
        "spark.local.dir": _scratch(),
        "spark.log.level": "ERROR",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.sql.extensions": ",".join(_EXTENSIONS),
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.warehouse.dir": os.path.join(_scratch(), "warehouse"),
    }
    settings |= _LOOPBACK | (_TINY if tiny else {})
    session = SparkSession.builder.master(master).config(map=settings).getOrCreate()
    # Left to the JVM's exit, executors are stopped out of order, with pages of errors.
    atexit.register(session.stop)
    return session


def iceberg_catalog(spark, warehouse, *, database=None, name=None):
    """Add an Iceberg catalog to the session and return its name.

    Its tables are the folders `warehouse/<namespace>/<table>`. Given a SQLite `database`, it is
    the catalog that pyiceberg opens under the same name with the URI `sqlite:///<database>`.
    """
    name = name or f"lake{next(_catalog_numbers)}"
    properties = {"type": "hadoop", "warehouse": str(warehouse), "cache-enabled": "false"}
    if database:
        properties |= {"type": "jdbc", "uri": f"jdbc:sqlite:{database}"}
        properties |= {"jdbc.schema-version": "V1"}
    spark.conf.set(f"spark.sql.catalog.{name}", "org.apache.iceberg.spark.SparkCatalog")
    for key, value in properties.items():
        spark.conf.set(f"spark.sql.catalog.{name}.{key}", value)
    return name


def rows_of(frame):
    """A frame's rows as pyarrow's `to_pylist` gives them. `toArrow` can hang if its job fails."""
    return [_plain(row, frame.schema) for row in frame.collect()]


def _plain(value, type):
    match None if value is None else type.typeName():
        case "struct":
            return {field.name: _plain(value[field.name], field.dataType) for field in type}
        case "array":
            return [_plain(each, type.elementType) for each in value]
        case "map":
            return sorted((key, _plain(each, type.valueType)) for key, each in value.items())
        case "timestamp":
            return value.astimezone(UTC)
    return value


@cache
def _scratch():
    folder = tempfile.mkdtemp(prefix="tablewatch-spark-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder

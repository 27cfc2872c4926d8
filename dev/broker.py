"""Run Apache Kafka on loopback, for development and tests: `python dev/broker.py [PORT]`."""

import base64
import fcntl
import hashlib
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

POM = Path(__file__).resolve().with_name("pom.xml")
CACHE = POM.parents[1] / ".cache" / "kafka"
JAVA_MIN = 17
START_SECONDS_MAX = 90

PROPERTIES = """\
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:{controller_port}
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller_port}
advertised.listeners=PLAINTEXT://127.0.0.1:{port}
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
log.dirs={data}
offsets.topic.replication.factor=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
broker.session.timeout.ms=3000
broker.heartbeat.interval.ms=500
"""


def missing_tool() -> str | None:
    """Why a broker cannot run here, if it cannot."""
    for program, name in (("java", f"Java {JAVA_MIN}"), ("mvn", "Maven")):
        if shutil.which(program) is None:
            return f"Kafka needs {name}, and there is no `{program}` on the PATH"
    banner = subprocess.run(["java", "-version"], capture_output=True, text=True).stderr
    version = re.search(r'version "(\d+)', banner)
    if version is None or int(version[1]) < JAVA_MIN:
        return f"Kafka needs Java {JAVA_MIN} or later, and `java -version` says {banner.strip()!r}"
    return None


def fetch_jars() -> Path:
    jars = CACHE / f"jars-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Tests run in several processes.
        if jars.is_dir():
            return jars
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            pom = shutil.copy(POM, scratch)
            goal = ["dependency:copy-dependencies", f"-DoutputDirectory={scratch}/jars"]
            subprocess.run(["mvn", "--batch-mode", "--quiet", "--file", pom, *goal], check=True)
            Path(scratch, "jars").rename(jars)
    return jars


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Broker:
    def __init__(self, folder: Path, port: int | None = None) -> None:
        self.port = port or free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.log = folder / "broker.log"
        self._config = folder / "server.properties"
        self._data = folder / "data"
        self._java = ["java", "-Xmx768m", "-cp", f"{fetch_jars()}/*"]
        folder.mkdir(parents=True, exist_ok=True)
        self._config.write_text(
            PROPERTIES.format(port=self.port, controller_port=free_port(), data=self._data)
        )

    def start(self) -> None:
        with self.log.open("w") as log:
            if not (self._data / "meta.properties").exists():
                cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
                tool = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster}"]
                command = [*self._java, *tool, "--config", str(self._config)]
                subprocess.run(command, stdout=log, stderr=log, check=True)
            command = [*self._java, "kafka.Kafka", str(self._config)]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        deadline = time.monotonic() + START_SECONDS_MAX
        while "Kafka Server started" not in self.log.read_text(errors="replace"):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"Kafka did not start on {self.address}: see {self.log}")
            time.sleep(0.1)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


def main() -> None:
    if reason := missing_tool():
        sys.exit(reason)
    broker = Broker(CACHE / "broker", int(sys.argv[1]) if len(sys.argv) > 1 else 9092)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        broker.start()
    except RuntimeError as error:
        sys.exit(str(error))
    print(f"Kafka is at {broker.address}, with its data in {broker.log.parent}.", flush=True)
    print("Ctrl-C stops it.", flush=True)
    try:
        sys.exit(broker.process.wait())
    except KeyboardInterrupt:
        broker.process.terminate()
        broker.process.wait()


if __name__ == "__main__":
    main()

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
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

POM = Path(__file__).resolve().with_name("pom.xml")
CACHE = POM.parents[1] / ".cache" / "kafka"
JAVA_MIN = 25
START_SECONDS_MAX = 180

# A small heap and only the quick compiler, so that three can start together on two cores.
JAVA_OPTIONS = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]

PROPERTIES = """\
process.roles=broker,controller
node.id={node}
controller.quorum.voters={voters}
controller.listener.names=CONTROLLER
listeners=CLIENT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller_port}
advertised.listeners=CLIENT://127.0.0.1:{port}
inter.broker.listener.name=CLIENT
listener.security.protocol.map=CLIENT:{protocol},CONTROLLER:PLAINTEXT
log.dirs={data}
log.cleaner.dedupe.buffer.size=2097152
offsets.topic.replication.factor=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
broker.session.timeout.ms=3000
broker.heartbeat.interval.ms=500
initial.broker.registration.timeout.ms=180000
"""

SECURE_PROPERTIES = """\
ssl.keystore.type=PEM
ssl.keystore.location={keystore}
ssl.truststore.type=PEM
ssl.truststore.location={certificate}
sasl.enabled.mechanisms=SCRAM-SHA-256,SCRAM-SHA-512,PLAIN,OAUTHBEARER
sasl.mechanism.inter.broker.protocol=SCRAM-SHA-512
listener.name.client.scram-sha-256.sasl.jaas.config={login}
listener.name.client.scram-sha-512.sasl.jaas.config={login}
listener.name.client.plain.sasl.jaas.config=\\
    org.apache.kafka.common.security.plain.PlainLoginModule required \\
    user_{user}="{password}" user_guest="{password}";
listener.name.client.oauthbearer.sasl.jaas.config=\\
    org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \\
    unsecuredLoginStringClaim_sub="{user}";
listener.name.client.oauthbearer.connections.max.reauth.ms=1000
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:{user};User:ANONYMOUS
create.topic.policy.class.name=TopicPolicy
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


class Quorum:
    """What the nodes of one cluster share."""

    def __init__(self, size: int) -> None:
        self.id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        self.ports = {node: free_port() for node in range(1, size + 1)}
        self.voters = ",".join(f"{node}@127.0.0.1:{port}" for node, port in self.ports.items())


class Broker:
    protocol = "PLAINTEXT"

    def __init__(
        self, folder: Path, port: int | None = None, quorum: Quorum | None = None, node: int = 1
    ) -> None:
        quorum = quorum or Quorum(1)
        self.port = port or free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.log = folder / "broker.log"
        self.process: subprocess.Popen[bytes] | None = None
        self._config = folder / "server.properties"
        self._data = folder / "data"
        self._java = ["java", *JAVA_OPTIONS, "-cp", f"{fetch_jars()}/*"]
        self._format_options = [f"--cluster-id={quorum.id}", "--config", str(self._config)]
        folder.mkdir(parents=True, exist_ok=True)
        self._config.write_text(
            PROPERTIES.format(
                node=node,
                voters=quorum.voters,
                port=self.port,
                controller_port=quorum.ports[node],
                protocol=self.protocol,
                data=self._data,
            )
        )

    def start(self) -> None:
        with self.log.open("w") as log:
            if not (self._data / "meta.properties").exists():
                command = [*self._java, "kafka.tools.StorageTool", "format", *self._format_options]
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
        if self.process is not None:
            self.process.kill()
            self.process.wait()


class SecureBroker(Broker):
    """Like a managed cluster, it has TLS, logins, ACLs and the rules of TopicPolicy.java.

    The user may do anything. `guest` has the same password for PLAIN, and no rights.
    Tokens need no signature, and a login with one lasts a second.
    """

    protocol = "SASL_SSL"

    def __init__(
        self, folder: Path, certificate: Path, key: Path, user: str, password: str
    ) -> None:
        super().__init__(folder)
        keystore = folder / "keystore.pem"
        keystore.write_text(key.read_text() + certificate.read_text())
        module = "org.apache.kafka.common.security.scram.ScramLoginModule"
        login = f'{module} required username="{user}" password="{password}";'
        files = {"keystore": keystore, "certificate": certificate}
        with self._config.open("a") as config:
            config.write(
                SECURE_PROPERTIES.format(**files, login=login, user=user, password=password)
            )
        policy = POM.with_name("TopicPolicy.java")
        subprocess.run(["javac", "-proc:none", *self._java[-2:], "-d", folder, policy], check=True)
        self._java[-1] += f":{folder}"
        for bits in (256, 512):
            self._format_options += ["-S", f"SCRAM-SHA-{bits}=[name={user},password={password}]"]


class Cluster:
    """Three nodes, each a broker and a controller, so any one of them can be lost."""

    def __init__(self, folder: Path) -> None:
        quorum = Quorum(3)
        self.brokers = {
            node: Broker(folder / str(node), quorum=quorum, node=node) for node in quorum.ports
        }
        self.address = ",".join(broker.address for broker in self.brokers.values())

    def start(self) -> None:
        # None is ready until most of them are running.
        with ThreadPoolExecutor() as pool:
            list(pool.map(Broker.start, self.brokers.values()))

    def kill(self) -> None:
        for broker in self.brokers.values():
            broker.kill()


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
    assert broker.process is not None
    try:
        sys.exit(broker.process.wait())
    except KeyboardInterrupt:
        broker.process.terminate()
        broker.process.wait()


if __name__ == "__main__":
    main()

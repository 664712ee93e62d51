"""Real servers, started for the tests and the benchmarks."""

import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import tempfile
import time
import uuid
from contextlib import closing, contextmanager, suppress
from pathlib import Path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"the condition was not met in {seconds} seconds"
        time.sleep(0.02)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Postgres:
    """A cluster of its own in a temporary folder, on loopback."""

    @staticmethod
    def programs():
        found = shutil.which("initdb") or max(
            Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
        )
        return found and Path(found).parent

    def __enter__(self):
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="bdi-postgres-")), free_port()
        # PostgreSQL refuses to run as root.
        self.user = "postgres" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(self.folder, self.user)
        self._run("initdb", "--auth=trust", "--username=bdi", "--encoding=UTF8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k {self.folder}"
        self._run("pg_ctl", "start", "--wait", "-l", self.folder / "log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "--wait", "--mode=fast")

    def database(self):
        """The URL of a new, empty database."""
        import psycopg

        server, name = f"postgresql://bdi@127.0.0.1:{self.port}", f"test_{uuid.uuid4().hex}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    @contextmanager
    def frozen(self):
        """Stop the server's processes, so that it accepts connections and answers nothing."""
        import psycopg

        with psycopg.connect(f"postgresql://bdi@127.0.0.1:{self.port}/postgres") as connection:
            others = "SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()"
            processes = [pid for (pid,) in connection.execute(others)]
        processes.append(int((self.folder / "data" / "postmaster.pid").read_text().split()[0]))

        def send(number):
            for pid in processes:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)

        send(signal.SIGSTOP)
        try:
            yield
        finally:
            send(signal.SIGCONT)

    def _run(self, program, *args):
        command = [self.programs() / program, "-D", self.folder / "data", *args]
        subprocess.run(
            command, check=True, user=self.user, cwd=self.folder, stdout=subprocess.DEVNULL
        )


@contextmanager
def locked(location):
    """Hold the locks on a store that a migration or a vacuum would."""
    if "://" in location:
        import psycopg

        connection = psycopg.connect(location)
        connection.execute("LOCK TABLE bdi_runs, bdi_results, bdi_entries, bdi_clock")
    else:
        connection = sqlite3.connect(Path(location, "store.db"), isolation_level=None)
        connection.execute("BEGIN EXCLUSIVE")
    with closing(connection):
        yield


def pgbouncer_program():
    return shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")


@contextmanager
def pgbouncer(server):
    """Run PgBouncer in transaction mode, with two sessions for all clients, and give its port."""
    port, settings = free_port(), server.folder / "pgbouncer.ini"
    (server.folder / "users").write_text('"bdi" ""\n')
    settings.write_text(
        f"[databases]\n* = host=127.0.0.1 port={server.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = trust\nauth_file = {server.folder}/users\n"
        "pool_mode = transaction\ndefault_pool_size = 2\n"
    )
    command = [pgbouncer_program(), "--quiet", settings]
    with subprocess.Popen(command, user=server.user, cwd=server.folder) as process:
        try:
            wait_until(lambda: listens(port))
            yield port
        finally:
            process.kill()

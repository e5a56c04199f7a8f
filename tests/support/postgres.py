"""A throwaway PostgreSQL server on loopback."""

import contextlib
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg

from tests.support.prerequisites import skip_missing


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def find_postgres_bin_directory():
    """Return the directory of initdb, pg_ctl and pg_dump. Debian keeps it off the PATH."""
    on_path = shutil.which("initdb")
    candidates = (
        [Path(on_path)] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    )
    if not candidates:
        skip_missing("PostgreSQL's server programs (initdb)")
    return candidates[-1].resolve().parent


def build_multi_host_url(*ports):
    return f"postgresql://postgres@{','.join(f'127.0.0.1:{port}' for port in ports)}/postgres"


def wait_until(condition):
    """Poll until `condition()` is true, and fail after two minutes."""
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextlib.contextmanager
def run_pgbouncer(postgres):
    """Run PgBouncer in transaction mode with round-robin server selection, and yield its port."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    if not program:
        skip_missing("pgbouncer")
    port, config_path = find_free_port(), postgres.directory / "pgbouncer.ini"
    config_path.write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=postgres\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = any\npool_mode = transaction\nserver_round_robin = 1\n"
    )

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program, "-q", config_path], user=postgres.user, cwd="/") as pooler:
        try:
            wait_until(is_listening)
            yield port
        finally:
            pooler.kill()


class Postgres:
    def __init__(self, durable=False, parent=None, primary=None, port=None):
        """Start a server. With `primary`, it is a streaming standby of that server."""
        self.bin_directory = find_postgres_bin_directory()
        self.directory = Path(tempfile.mkdtemp(prefix="finalsay-pg-", dir=parent))
        self.port = port or find_free_port()
        self.durable = durable
        self._frozen_ids = []
        self._database_numbers = itertools.count()
        # PostgreSQL refuses to run as root.
        self.user = "nobody" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(self.directory, self.user)
        if primary:
            self._run("pg_basebackup", "-d", primary.build_url(), "-R", "-c", "fast", "--no-sync")
        else:
            self._run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync")
        self.start()

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.directory} -c fsync={self.durable}"
        self._run("pg_ctl", "start", "-w", "-l", self.directory / "log", "-o", options)

    def stop(self, mode="fast"):
        self._run("pg_ctl", "stop", "-w", "-m", mode)

    def freeze(self):
        """Suspend the server's processes. Their sockets stay open, and nothing responds on them."""
        postmaster_id = int((self.directory / "data" / "postmaster.pid").read_text().split()[0])
        os.kill(postmaster_id, signal.SIGSTOP)
        children = subprocess.run(["pgrep", "-P", str(postmaster_id)], capture_output=True).stdout
        self._frozen_ids = [postmaster_id, *map(int, children.split())]
        self._signal_frozen_processes(signal.SIGSTOP)

    def _signal_frozen_processes(self, signal_number):
        for process_id in self._frozen_ids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process_id, signal_number)

    def require_synchronous_standby(self):
        self.execute("ALTER SYSTEM SET synchronous_standby_names = '*'")
        self.execute("SELECT pg_reload_conf()")

    def has_commit_waiting_for_standby(self):
        return bool(self.execute("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'"))

    def promote(self):
        self._run("pg_ctl", "promote", "-w")

    def execute(self, statement, database="postgres"):
        with psycopg.connect(self.build_url(database), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def build_url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def create_database(self, options=""):
        name = f"test_{next(self._database_numbers)}"
        self.execute(f"CREATE DATABASE {name} {options}")
        return self.build_url(name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._frozen_ids:
            # SIGQUIT is an immediate shutdown. It is handled as soon as the processes resume.
            self._signal_frozen_processes(signal.SIGQUIT)
            self._signal_frozen_processes(signal.SIGCONT)
            self._frozen_ids = []
            wait_until(lambda: not (self.directory / "data" / "postmaster.pid").exists())
        elif (self.directory / "data" / "postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self.directory, ignore_errors=True)

    def _run(self, program, *arguments):
        command = [self.bin_directory / program, "-D", self.directory / "data", *arguments]
        subprocess.run(command, check=True, user=self.user, cwd="/", stdout=subprocess.DEVNULL)

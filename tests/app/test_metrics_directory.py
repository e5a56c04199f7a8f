"""The directory that worker processes share for their metrics."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from finalsay.app.serving import create_metrics_directory
from tests.support.prerequisites import skip_missing


def test_systemd_tmpfiles_does_not_delete_metrics_files(tmp_path, monkeypatch):
    if not shutil.which("systemd-tmpfiles"):
        skip_missing("systemd-tmpfiles")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with create_metrics_directory() as directory:
        paths = [Path(directory, "counter.db"), tmp_path / "unrelated"]
        for path in paths:
            path.touch()
        rule = f"e {tmp_path} - - - 0"
        subprocess.run(["systemd-tmpfiles", "--clean", "-"], input=rule, text=True, check=True)
        assert [path.exists() for path in paths] == [True, False]

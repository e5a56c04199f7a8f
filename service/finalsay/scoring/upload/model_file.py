"""Parse an untrusted model file in a child process.

A model library's parser trusts its input, so a corrupt file can crash it, hang it or exhaust
memory. A short-lived process therefore parses the file and returns a rebuilt artifact.
"""

import os
import subprocess
import sys
from codecs import BOM_UTF8
from dataclasses import asdict
lazy import resource

import orjson

from finalsay.errors import InvalidModel
from finalsay.scoring.families import FAMILIES, find_file_family, get_family
from finalsay.scoring.families.base import CALLER_ADVICE_HINT, ModelFamily, UploadedModel

MAX_MODEL_FILE_BYTES = 100 * 2**20
READ_TIMEOUT_SECONDS = 60.0


def require_file_size(file: bytes) -> None:
    """Raise `InvalidModel` if `file` is larger than `MAX_MODEL_FILE_BYTES`."""
    if len(file) > MAX_MODEL_FILE_BYTES:
        raise InvalidModel(f"A model file has at most {MAX_MODEL_FILE_BYTES // 2**20} MB.")


def detect_family(file: bytes) -> ModelFamily | None:
    """Return the family whose format `file` has, ignoring a byte-order mark and leading space."""
    return find_file_family(_strip_prefix(file))


def _strip_prefix(file: bytes) -> bytes:
    return file.removeprefix(BOM_UTF8).lstrip()


def read_model_file(file: bytes, timeout: float = READ_TIMEOUT_SECONDS) -> UploadedModel:
    """Detect the family of `file` and parse it in a child process.

    Raises:
        InvalidModel: If the file is too large or invalid, belongs to no family, crashes the
            parser, or takes longer than `timeout` seconds to parse.
    """
    require_file_size(file)
    family = detect_family(file)
    if family is None:
        raise _build_format_error()
    unreadable_message = (
        f"{family.unreadable_message} If it is another kind of model, it cannot be hosted. "
        f"{CALLER_ADVICE_HINT}"
    )
    try:
        output = _run_parser(family, _strip_prefix(file), timeout)
    except subprocess.TimeoutExpired:
        raise InvalidModel(f"{unreadable_message} Reading it took over {timeout:g} s.") from None
    except subprocess.CalledProcessError:
        raise InvalidModel(unreadable_message) from None
    return _decode_result(output)


def _build_format_error() -> InvalidModel:
    """Build the error that lists the accepted formats."""
    save_hints = ", ".join(family.save_hint for family in FAMILIES if family.save_hint)
    return InvalidModel(
        "The file is in no supported format. A pickle is never loaded, since it can run code. "
        f"Save {save_hints}, or a scikit-learn estimator with finalsay.sklearn.export. No other "
        f"kind of model can be hosted. {CALLER_ADVICE_HINT}"
    )


def _run_parser(family: ModelFamily, file: bytes, timeout: float) -> bytes:
    """Run this module as a child process on `file`, and return its output."""
    return subprocess.run(
        [sys.executable, "-P", "-m", __name__, family.tag],
        input=file,
        capture_output=True,
        timeout=timeout,
        env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        check=True,
    ).stdout


def parse_and_encode(family: ModelFamily, file: bytes) -> bytes:
    """Parse `file` into the child's output: a JSON header line, followed by the artifacts."""
    try:
        header = asdict(family.parse_file(file))
    except InvalidModel as error:
        return orjson.dumps({"error": error.message}) + b"\n"
    artifact, untruncated_artifact = header.pop("artifact"), header.pop("untruncated_artifact")
    header["artifact_size"] = len(artifact)
    return b"".join([orjson.dumps(header), b"\n", artifact, untruncated_artifact])


def _decode_result(output: bytes) -> UploadedModel:
    """Decode the output of `parse_and_encode`, raising the error that it reports, if any."""
    header_line, _, artifacts = output.partition(b"\n")
    header = orjson.loads(header_line)
    if "error" in header:
        raise InvalidModel(header["error"])
    size = header.pop("artifact_size")
    return UploadedModel(artifact=artifacts[:size], untruncated_artifact=artifacts[size:], **header)


def _limit_memory(max_bytes: int) -> None:
    """On Linux, limit this process's data segment and disable core dumps."""
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (max_bytes, max_bytes))


def _main() -> None:
    """Parse standard input as a file of the family that the first argument names."""
    family = get_family(sys.argv[1])
    family.prepare_parser()
    file = sys.stdin.buffer.read()
    _limit_memory(2**30 + 30 * len(file))
    sys.stdout.buffer.write(parse_and_encode(family, file))


if __name__ == "__main__":
    _main()

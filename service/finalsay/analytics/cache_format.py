"""The cache file format: an Arrow table, personal columns as encrypted Parquet, and a trailer.

The table is memory-mapped, so processes share it. AES-GCM authenticates the whole file and its
name. Personal columns use Parquet because Arrow buffers can retain values that were set to null.
"""

import io
import mmap
import os
import struct
from collections.abc import Iterator
from typing import IO

import polars as pl
import pyarrow as pa
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import AEADCipherContext, Cipher, algorithms, modes

# The Arrow table's length in bytes, the nonce and the authentication tag.
_TRAILER = struct.Struct("<Q12s16s")
_CHUNK_BYTES = 2**26


def write_frame(
    file: IO[bytes], name: str, key: bytes, frame: pl.DataFrame, personal_columns: pl.DataFrame
) -> None:
    """Write `frame` to `file`, encrypting the columns that are in `personal_columns`."""
    # Null placeholders preserve the column order.
    plaintext_frame = frame.with_columns(
        pl.lit(None).alias(column) for column in personal_columns.columns
    )
    table = pa.RecordBatchReader.from_stream(plaintext_frame.rechunk()).read_all()
    with pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table)
    file.flush()
    length, nonce = file.tell(), os.urandom(12)
    cipher = Cipher(algorithms.AES(key), modes.GCM(nonce)).encryptor()
    _authenticate_plaintext(cipher, name, file, length)
    encoded = io.BytesIO()
    row_group_size = max(personal_columns.height, 1)
    personal_columns.write_parquet(
        encoded, compression="uncompressed", statistics=False, row_group_size=row_group_size
    )
    file.writelines(map(cipher.update, _iter_chunks(encoded.getbuffer())))
    cipher.finalize()
    file.write(_TRAILER.pack(length, nonce, cipher.tag))


def read_frame(file: IO[bytes], name: str, key: bytes) -> pl.DataFrame | None:
    """Return the frame in `file`, or None unless it authenticates under `name` and `key`."""
    if os.fstat(file.fileno()).st_size < _TRAILER.size:
        return None
    content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ, trackfd=False))
    length, nonce, tag = _TRAILER.unpack(content[-_TRAILER.size :])
    content = content[: -_TRAILER.size]
    cipher = Cipher(algorithms.AES(key), modes.GCM(nonce, tag)).decryptor()
    _authenticate_plaintext(cipher, name, file, min(length, len(content)))
    decrypted = b"".join(map(cipher.update, _iter_chunks(content[length:])))
    try:
        cipher.finalize()
    except InvalidTag:
        return None
    plaintext_frame = pl.DataFrame(
        pa.ipc.open_file(pa.py_buffer(content[:length])).read_all().to_reader()
    )
    return plaintext_frame.with_columns(pl.read_parquet(decrypted).rechunk().get_columns())


def _authenticate_plaintext(
    cipher: AEADCipherContext, name: str, file: IO[bytes], length: int
) -> None:
    """Authenticate `name` and the first `length` bytes of `file` as associated data.

    Each chunk is mapped only briefly, so that unused columns take no memory.
    """
    cipher.authenticate_additional_data(f"{name} {length}".encode())
    for offset in range(0, length, _CHUNK_BYTES):
        size = min(_CHUNK_BYTES, length - offset)
        with mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ, offset=offset) as chunk:
            cipher.authenticate_additional_data(memoryview(chunk))


def _iter_chunks(content: memoryview) -> Iterator[memoryview]:
    return (
        content[offset : offset + _CHUNK_BYTES] for offset in range(0, len(content), _CHUNK_BYTES)
    )

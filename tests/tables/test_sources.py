"""Compressed files, folders of parts, pipes, the web and object storage; and tables written back out."""

import bz2
import gzip
import hashlib
import io
import lzma
import os
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from relgauge import InputError, ServiceUnavailable
from relgauge.common import http
from relgauge.tables import local_copies
from relgauge.tables.arms import read_arm
from relgauge.tables.items import read_items
from relgauge.tables.logs import read_log
from relgauge.tables.source import digest
from relgauge.tables.write import write_table

LOG = b"query,count\nhat,2\n"


def zipped(content):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("export/log.csv", content)
        archive.writestr("__MACOSX/._log.csv", b"\x00\x05")
    return file.getvalue()


def zstandard(content):
    file = io.BytesIO()
    pl.read_csv(content).write_csv(file, compression="zstd")
    return file.getvalue()


@pytest.mark.parametrize(
    ("suffix", "pack"),
    [("gz", gzip.compress), ("bz2", bz2.compress), ("XZ", lzma.compress), ("zst", zstandard), ("zip", zipped)],
)
def test_compressed(suffix, pack, save):
    assert read_log(save(pack(LOG), f"log.csv.{suffix}")).rows() == [("hat", 2)]
    with pytest.raises(InputError, match="cut short"):
        read_log(save(pack(LOG)[:-9], f"half.csv.{suffix}"))


def test_a_full_temporary_folder_is_not_blamed_on_the_file(save, monkeypatch):
    if not Path("/dev/full").exists():
        pytest.skip("needs /dev/full")
    Path("log.csv").symlink_to("/dev/full")
    monkeypatch.setattr(local_copies, "scratch_folder", Path.cwd)
    with pytest.raises(InputError, match=r"^\S+ has no room for a copy of log.csv.*TMPDIR"):
        read_log(save(gzip.compress(LOG), "log.csv.gz"))


def test_a_folder_of_parts_with_partitions(save):
    save(LOG, "log [2]/market=de/part-0.csv")
    save(gzip.compress(b"Count;Query\n3;hat\n"), "log [2]/market=de/part-1.csv.gz")
    save(b"", "log [2]/market=de/part-2.csv")
    save(b"done", "log [2]/_SUCCESS")
    write_table(pl.DataFrame({"query": ["hat"], "count": [7]}), "log [2]/market=fr/part-0.parquet")
    assert read_log("log [2]").rows() == [("hat", "de", 5), ("hat", "fr", 7)]
    assert read_log("log*/*/*.csv").rows() == [("hat", "de", 2)]


def test_parts_that_differ_are_refused(save):
    save(LOG, "log/a.csv")
    save("query\nhat\n", "log/b.csv")
    with pytest.raises(InputError, match="not parts of one table: one lacks count"):
        read_log("log")


def test_a_pipe_is_both_read_and_hashed():
    os.mkfifo(pipe := Path("pipe").absolute())
    threading.Thread(target=pipe.write_bytes, args=[LOG], daemon=True).start()
    assert (read_log(pipe).rows(), digest(pipe)) == ([("hat", 2)], hashlib.sha256(LOG).hexdigest())


def test_a_digest_follows_the_content(save):
    assert digest(save(LOG, "a.csv")) == digest(save(LOG, "b.csv")) != digest(save(LOG + b"cap,1\n", "a.csv"))
    frame = pl.DataFrame({"query": ["hat"], "blob": [b"\xff"]})
    assert digest(frame) == digest(frame.to_pandas()) != digest(frame.with_columns(query=pl.lit("cap")))


class Bucket(BaseHTTPRequestHandler):
    """As much of S3 as reading takes."""

    def do_HEAD(self):
        url, objects = urlsplit(self.path), self.server.objects
        if "list-type" in url.query:
            prefix = parse_qs(url.query).get("prefix", [""])[0]
            entries = "".join(
                f"<Contents><Key>{key}</Key><Size>{len(body)}</Size><ETag>{hash(body)}</ETag>"
                "<LastModified>2026-03-01T00:00:00Z</LastModified></Contents>"
                for key, body in objects.items()
                if key.startswith(prefix)
            )
            body = f"<ListBucketResult>{entries}</ListBucketResult>".encode()
        else:
            body = objects.get(url.path.removeprefix("/bucket/"))
        if self.server.refusal:
            self.send_response(self.server.refusal)
        elif body and "range" in self.headers:
            start, end = map(int, self.headers["range"].removeprefix("bytes=").split("-"))
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {start}-{end}/{len(body)}")
            body = body[start : end + 1]
        else:
            self.send_response(404 if body is None else 200)
        self.send_header("Content-Length", str(len(body or b"")))
        self.send_header("ETag", str(hash(objects.get(url.path.removeprefix("/bucket/")))))
        self.send_header("Last-Modified", "Sun, 01 Mar 2026 00:00:00 GMT")
        self.end_headers()
        return body or b""

    def do_GET(self):
        body = self.do_HEAD()
        time.sleep(len(body) * self.server.seconds_a_byte)
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def bucket(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.refusal, server.seconds_a_byte = None, 0
        server.objects = {"log/a.csv.gz": gzip.compress(LOG), "log/b.csv": LOG, "log-old/c.csv": LOG}
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in {
            "ENDPOINT": server.url,
            "ALLOW_HTTP": "true",
            "ACCESS_KEY_ID": "a",
            "SECRET_ACCESS_KEY": "b",
        }.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(("key", "count"), [("log/a.csv.gz", 2), ("log", 4), ("log/", 4), ("log/*.csv", 2), ("", 6)])
def test_object_storage(bucket, key, count):
    assert read_log(f"s3://bucket/{key}").rows() == [("hat", count)]


def test_a_download_may_take_longer_than_any_one_request(bucket, monkeypatch):
    monkeypatch.setenv("AWS_TIMEOUT", "1s")
    monkeypatch.setattr(local_copies, "PATIENCE_SECONDS", 1)
    monkeypatch.setattr(local_copies, "PIECE_BYTES", 2)
    bucket.seconds_a_byte = 1.5 / len(LOG)
    assert read_log("s3://bucket/log/b.csv").rows() == [("hat", 2)]


@pytest.mark.parametrize("status", [403, 503])
def test_an_outage_is_not_blamed_on_the_credentials(bucket, status, monkeypatch):
    monkeypatch.setattr(local_copies, "PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr(http, "FIRST_PAUSE", 0.01)
    bucket.refusal = status
    for url in (f"{bucket.url}/bucket/log/b.csv", "s3://bucket/log/b.csv"):
        with pytest.raises(InputError, match=str(status)) as raised:
            read_log(url)
        assert isinstance(raised.value, ServiceUnavailable) == (status == 503)
    assert ("Credentials" in str(raised.value)) == (status == 403)


def test_a_remote_file_that_changes_is_read_again(bucket):
    for url in ("s3://bucket/log/b.csv", f"{bucket.url}/bucket/log/b.csv?signature=1"):
        for count in (3, 4):
            bucket.objects["log/b.csv"] = b"query,count\nhat,%d\n" % count
            assert read_log(url).rows() == [("hat", count)]


def test_a_missing_source_is_named_without_its_signature(bucket):
    signed = f"{bucket.url}/bucket/gone.csv"
    for url, cause in {
        "gone.csv": "gone.csv: no such file",
        "s3://bucket/gone.csv": "s3://bucket/gone.csv: no such object",
        f"{signed}?signature=hush": f"{signed} could not be fetched: HTTP 404",
    }.items():
        with pytest.raises(InputError) as raised:
            read_log(url)
        assert str(raised.value) == cause


FORMULAS = ["=1+1", "+49 30 123", "-red", "@SUM(A1)", "'=1", "＝1", "{=1}", "https://shop.example"]


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.csv.gz", "t.parquet", "t.jsonl.gz", "t.json", "t.xlsx"])
def test_what_is_written_reads_back(name):
    items = pl.DataFrame({"item_id": FORMULAS, "title": FORMULAS, "boards": [["=a", "b, c"]] * len(FORMULAS)})
    write_table(items, name)
    assert read_items(name, None).drop("image").rows() == items.rows()


@given(
    st.lists(st.text("=+-@' \t\n\",a1", min_size=1).filter(lambda text: text == text.strip()), min_size=1, unique=True)
)
def test_no_cell_of_a_csv_is_a_formula(queries):
    arm = pl.DataFrame({"query": queries}).with_columns(rank=1, item_id="query")
    write_table(arm, "arm.csv")
    assert not pl.read_csv("arm.csv", infer_schema=False)["query"].str.contains(r"^[=+\-@]").any()
    assert read_arm("arm.csv").rows() == arm.rows()


def test_no_cell_of_a_sheet_is_a_formula_or_a_link():
    write_table(pl.DataFrame({"=name": FORMULAS}), "t.xlsx")
    book = zipfile.ZipFile("t.xlsx")
    cells = book.read("xl/worksheets/sheet1.xml").decode()
    assert "=1+1" in book.read("xl/sharedStrings.xml").decode()
    assert "<f" not in cells
    assert "hyperlink" not in cells

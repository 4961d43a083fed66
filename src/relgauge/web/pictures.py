"""Items' pictures for the pages. They load in the background, so a slow host never holds up another request."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future

import polars as pl
from flask import Response, abort

from relgauge.images.fetching import ImageProblem, is_url
from relgauge.images.previews import Thumbnails

_WAIT_SECONDS = 0.25
_KEPT = 256


class PictureLoader:
    def __init__(self, headers: Sequence[str]) -> None:
        self._thumbnails = Thumbnails(headers, retry=False)
        self._loads: dict[tuple[str, int], Future[bytes]] = {}
        self._lock = threading.Lock()

    def expect(self, references: pl.Series) -> None:
        """Refuses --headers that would send one host's secret to another."""
        urls = references.filter(references.str.contains("(?i)^https?://"))
        self._thumbnails.expect(urls.filter(urls.str.extract("//([^/?#]*)").is_first_distinct()))

    def close(self) -> None:
        self._thumbnails.close()

    def response(self, reference: str | None, size: int) -> Response:
        """The JPEG, or status 202 if it is not ready yet and the page should ask again."""
        if not reference:
            abort(404, "the item has no picture")
        try:
            return Response(self._load(reference, size).result(_WAIT_SECONDS), mimetype="image/jpeg")
        except TimeoutError:
            return Response(status=202)
        except ImageProblem as problem:
            with self._lock:
                self._loads.pop((reference, size), None)
            abort(404, str(problem))

    def _load(self, reference: str, size: int) -> Future[bytes]:
        with self._lock:
            if (reference, size) not in self._loads:
                if len(self._loads) >= _KEPT:
                    del self._loads[next(iter(self._loads))]
                load = self._loads[reference, size] = Future()
                # Not an executor, whose threads would make Ctrl-C wait for every slow download.
                threading.Thread(target=self._fetch, args=(load, reference, size), daemon=True).start()
            return self._loads[reference, size]

    def _fetch(self, load: Future[bytes], reference: str, size: int) -> None:
        try:
            if is_url(reference):
                self._thumbnails.expect([reference])  # finds the copy that the judge saw
            load.set_result(self._thumbnails.jpeg(reference, size))
        except Exception as error:
            load.set_exception(error)

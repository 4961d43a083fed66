"""The explorer's HTTP routes."""

import threading
from collections.abc import Sequence
from pathlib import Path
from types import NoneType
from urllib.parse import parse_qsl

from flask import Blueprint, Response

from relgauge.common.errors import InputError
from relgauge.web.explored_run import Additions, modified, open_explored, query_words, treatment_folders
from relgauge.web.explorer import Explorer, View
from relgauge.web.pictures import PictureLoader
from relgauge.web.server import field, render

_PARTS = ("header", "filters", "queries", "detail", "costly")
_THUMBNAIL, _LARGE = 240, 1200  # pixels a side


class OpenRuns:
    """An explorer for each treatment in a folder. One is opened when first needed, and again if its run changes."""

    def __init__(self, folder: Path, additions: Additions, headers: Sequence[str]) -> None:
        self._folder, self._additions = folder, additions
        self._open: dict[Path, tuple[tuple[int, ...], Explorer]] = {}
        self._lock = threading.Lock()
        self.pictures = PictureLoader(headers)

    def explorer(self, view: View) -> Explorer:
        folders = {own.name: own for own in treatment_folders(self._folder)}
        folder = folders.get(view.get("treatment", "")) or next(iter(folders.values()))
        with self._lock:
            version = modified(folder, "result.json", "corrected.json")
            if folder not in self._open or self._open[folder][0] != version:
                run = open_explored(folder, self._additions)
                if run.items is not None:
                    self.pictures.expect(run.items["image"])
                words, treatments = query_words(run, self._additions), list(folders) if len(folders) > 1 else []
                self._open[folder] = version, Explorer(run, words, self._folder.resolve().name, treatments)
            return self._open[folder][1]


def exploring_routes(runs: OpenRuns) -> Blueprint:
    routes = Blueprint("exploring", __name__)

    def view() -> View:
        return {key: value for key, value in parse_qsl(field("view", str), keep_blank_values=True) if key != "token"}

    @routes.get("/")
    def page() -> str:
        return render("explorer.html")

    @routes.post("/parts")
    def parts() -> dict[str, str]:
        explorer = runs.explorer(view())
        if not all(part in _PARTS for part in field("parts", list)):
            raise InputError(f"the page's parts are {', '.join(_PARTS)}")
        return {part: getattr(explorer, part)(view()) for part in _PARTS if part in field("parts", list)}

    @routes.post("/picture")
    def picture() -> Response:
        image = runs.explorer(view()).image(field("pair", int))
        return runs.pictures.response(image, _LARGE if field("large", bool, NoneType) else _THUMBNAIL)

    @routes.post("/grade")
    def grade() -> dict[str, bool]:
        runs.explorer(view()).set_grade(field("pair", int), field("id", str), field("label", int, NoneType))
        return {"saved": True}

    return routes

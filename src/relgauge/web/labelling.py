"""The labelling page's HTTP routes."""

from collections.abc import Callable
from dataclasses import asdict
from types import NoneType
from typing import Any

from flask import Blueprint, Response, abort, request

from relgauge.auditing.stopping import Stopping
from relgauge.web.assignments import Assignment, AssignmentQueue, NameInUse, Rater
from relgauge.web.cards import CardLoader
from relgauge.web.guideline import Guideline
from relgauge.web.pictures import PictureLoader
from relgauge.web.server import field, render

_PIXELS = 900


def labelling_routes(
    identity: str,
    queue: AssignmentQueue,
    cards: CardLoader,
    pictures: PictureLoader,
    guideline: Guideline,
    stopping: Callable[[], Stopping] | None,
) -> Blueprint:
    """`stopping` says whether an audit has enough labels, without saying which way the verdict goes."""
    routes = Blueprint("labelling", __name__)

    def rater() -> Rater:
        return Rater(field("rater", str), field("device", str))

    def state(assignment: Assignment) -> dict[str, Any]:
        agreement = None if assignment.next_pairs else queue.agreement()
        return asdict(assignment) | {"agreement": agreement and asdict(agreement)}

    @routes.before_request
    def refuse_other_work() -> None:
        if request.method == "POST" and request.path != "/start" and field("identity", str) != identity:
            abort(409, "this address now serves other pairs or another scale: reload the page")

    @routes.errorhandler(NameInUse)
    def name_in_use(error: NameInUse) -> tuple[dict[str, Any], int]:
        return {"error": "another browser uses that name", "name_in_use": error.details}, 409

    @routes.get("/")
    def page() -> str:
        return render("annotate.html")

    @routes.post("/start")
    def start() -> dict[str, Any]:
        return {"identity": identity, "may_stop": bool(stopping), **asdict(guideline)}

    @routes.post("/card")
    def card() -> dict[str, Any]:
        return asdict(cards.card(field("pair", str)))

    @routes.post("/picture")
    def picture() -> Response:
        return pictures.response(cards.image(field("pair", str)), _PIXELS)

    @routes.post("/join")
    def join() -> dict[str, Any]:
        return state(queue.join(rater(), take_over=bool(field("take_over", bool, NoneType))))

    @routes.post("/answer")
    def answer() -> dict[str, Any]:
        return state(queue.answer(rater(), field("pair", str), field("label", int, NoneType)))

    @routes.post("/undo")
    def undo() -> dict[str, Any]:
        return state(queue.undo(rater(), field("pair", str)))

    @routes.post("/reopen")
    def reopen() -> dict[str, Any]:
        return state(queue.reopen_skips(rater()))

    @routes.post("/stopping")
    def advice() -> dict[str, Any]:
        # Once every pair is answered, stopping saves no work, and second ratings and skipped pairs are still useful.
        progress = queue.progress()
        return asdict(stopping()) if stopping and progress.answered < progress.pairs else {}

    return routes

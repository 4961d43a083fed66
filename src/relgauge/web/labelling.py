"""The requests that the labelling page makes."""

from dataclasses import asdict
from types import NoneType
from typing import Any

from flask import Blueprint, abort, request

from relgauge.web.assignments import AssignmentQueue
from relgauge.web.cards import CardLoader
from relgauge.web.guideline import Guideline
from relgauge.web.server import field, render


def labelling_routes(audit: str, queue: AssignmentQueue, cards: CardLoader, guideline: Guideline) -> Blueprint:
    """`audit` tells this audit from another that is later served at the same address."""
    routes = Blueprint("labelling", __name__)

    @routes.before_request
    def refuse_another_audit() -> None:
        if request.method == "POST" and request.path != "/start" and field("audit", str, NoneType) not in (None, audit):
            abort(409, "this address now serves another audit: reload the page")

    @routes.get("/")
    def page() -> str:
        return render("annotate.html")

    @routes.post("/start")
    def start() -> dict[str, Any]:
        return {"audit": audit, "guideline": asdict(guideline)}

    @routes.post("/card")
    def card() -> dict[str, Any]:
        return asdict(cards.card(field("pair", str)))

    @routes.post("/turn")
    def turn() -> dict[str, Any]:
        return asdict(queue.turn(field("rater", str)))

    @routes.post("/answer")
    def answer() -> dict[str, Any]:
        return asdict(queue.answer(field("rater", str), field("pair", str), field("label", int, NoneType)))

    @routes.post("/undo")
    def undo() -> dict[str, Any]:
        return asdict(queue.undo(field("rater", str), field("pair", str)))

    @routes.post("/reopen")
    def reopen() -> dict[str, Any]:
        return asdict(queue.reopen_skips(field("rater", str)))

    return routes

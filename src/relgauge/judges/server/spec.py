"""From a server's URL to its judge, and the identity under which that judge's labels are stored."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from threading import Event
from typing import Any

from relgauge.common.errors import InputError, ServiceUnavailable
from relgauge.common.http import RequestFailed, ServiceDown
from relgauge.common.options import whole
from relgauge.judges.protocol import JudgeSpec
from relgauge.judges.server.chat import ChatClient, parse_request_fields
from relgauge.judges.server.endpoint import Endpoint
from relgauge.judges.server.judge import ServerJudge, unusable
from relgauge.judges.server.prompt import ServerPrompt
from relgauge.judges.vlm.wording import Wording
from relgauge.tables.shapes import listed

REQUESTS = "RELGAUGE_REQUESTS"
# Raise the first when the prompt's layout or the cutting of text changes, and the second when the JPEG or the
# probabilities read from a reply do. Either makes every stored label of a server useless.
PROMPT_VERSION = [1, 1]
DEFAULT_IMAGE_SIZE = 512


def server_spec(
    address: str,
    guideline: str | None,
    image_size: int | None,
    request_fields: Sequence[str] | Mapping[str, Any] = (),
    *,
    offline: bool = False,
) -> JudgeSpec:
    """`address` is the API's root, or URL#MODEL. `offline` sends nothing, and assumes the model of the last run."""
    asked = os.environ.get(REQUESTS, "").strip() or "16"
    concurrency = whole(int(asked) if asked.isdecimal() else asked, REQUESTS, 1, 512)
    side = whole(DEFAULT_IMAGE_SIZE if image_size is None else image_size, "--image-size", 32, 2048)
    wording, endpoint = Wording() if guideline is None else Wording(guideline), Endpoint(address)
    identity = {"kind": "server", "prompt": PROMPT_VERSION, "url": endpoint.name, "image_size": side, **asdict(wording)}
    if fields := parse_request_fields(request_fields):  # hashed, since a field may hold a secret
        identity["request_fields"] = hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()

    model = endpoint.model or ("" if offline else _only_model(endpoint))
    profile_key = json.dumps([identity, endpoint.model], sort_keys=True)
    judge = ServerJudge(
        endpoint, ChatClient(endpoint, model, fields), ServerPrompt(wording, side), concurrency, profile_key
    )
    if not offline:
        judge.identify()
    identity["model"] = judge.profile.model
    if judge.profile.false_logprobs:  # release 0.2 used such logprobs, so its stored labels must not be reused
        identity["logprobs"] = "checked"
    name = f"{endpoint.name}#{judge.profile.model}".removesuffix("#")
    return JudgeSpec(name, identity, lambda: judge, side, gives_reasons=True)


def _only_model(endpoint: Endpoint) -> str:
    advice = f"name one as {endpoint.name}#MODEL"
    try:
        models = [str(model["id"]) for model in endpoint.ask("models", None, Event())["data"]]
    except ServiceDown as failure:
        raise unusable(endpoint, failure) from None
    except ServiceUnavailable:
        raise
    except (InputError, RequestFailed) as failure:
        raise InputError(f"{endpoint.name} does not list its models, so {advice} ({failure})") from None
    except (LookupError, TypeError):
        models = []
    if len(models) != 1:
        raise InputError(f"{endpoint.name} lists {listed(models) or 'no model'}: {advice}")
    return models[0]

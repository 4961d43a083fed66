"""Stand-ins for the providers of OpenAI-compatible chat completions, each with the refusals and habits of its own.

The model behind them gives the grade that the query names, such as "grade 4", with 75% of its probability.
"""

import json
import math
import re

KEY = "sk-very-secret-key"
THOUGHTS = ["Is", " it", " 1", " or", " 2", "?"] * 50


class Refusal(Exception):
    def __init__(self, message, status=400, shape=lambda message: {"error": {"message": message}}):
        self.response = status, {}, json.dumps(shape(message)).encode()


def refuse(condition, *refusal):
    if condition:
        raise Refusal(*refusal)


def words_of(body):
    """The tokens of the model's answer."""
    if len(body["messages"]) > 1:
        return ["It", " deserves", f" a {body['messages'][1]['content']}", " as it is a hat", ".", " More", " text."]
    return [re.findall(r"(?:grade|digit) (\d)", body["messages"][0]["content"][-1]["text"])[-1]]


def logprobs_of(token):
    other = "4" if token == "5" else "5"
    return [{"token": token, "logprob": math.log(0.75)}, {"token": other, "logprob": math.log(0.25)}]


def completion(body, *, thoughts=(), field=None, words=None, logprobs=logprobs_of, limit_field="max_tokens"):
    """`thoughts` use up the token limit first. They are returned in the message's `field`, if one is named."""
    whole = [*thoughts, *(words or words_of(body))]
    written = whole[: body.get(limit_field)]
    message = {"role": "assistant", "content": "".join(written[len(thoughts) :])}
    message |= {field: "".join(written[: len(thoughts)])} if field else {}
    choice = {"message": message, "finish_reason": "stop" if body.get(limit_field, 1e9) > len(whole) else "length"}
    if body.get("logprobs") and logprobs:
        choice["logprobs"] = {"content": [{"token": token, "top_logprobs": logprobs(token)} for token in written]}
    usage = {"prompt_tokens": 100, "completion_tokens": len(written), "total_tokens": 100 + len(written)}
    return {"model": "model-2026", "choices": [choice], "usage": usage}


def openai(body, request):
    refuse(request.headers["Authorization"] != f"Bearer {KEY}", "Incorrect API key provided", 401)
    return completion(body)


def openai_reasoning(body, request):
    use_instead = "is not supported with this model. Use 'max_completion_tokens' instead."
    refuse("max_tokens" in body, f"Unsupported parameter: 'max_tokens' {use_instead}")
    refuse("temperature" in body, "Unsupported value: 'temperature' does not support 0 with this model.")
    refuse("logprobs" in body, "You are not allowed to request logprobs from this model", 403)
    too_few = "Could not finish the message because max_tokens or model output limit was reached."
    refuse(body.get("max_completion_tokens") == 1, too_few)
    return completion(body, thoughts=THOUGHTS, limit_field="max_completion_tokens")


def azure(body, request):
    refuse(not re.fullmatch(r"/openai/deployments/mine/chat/completions\?api-version=.+", request.path), "None", 404)
    refuse(request.headers["api-key"] != KEY, "Unauthorized. Access token is missing or invalid", 401)
    refuse(body.get("top_logprobs", 0) > 5, "Invalid value for 'top_logprobs': must be less than or equal to 5.")
    return completion(body)


def gemini(body, request):
    unknown = [name for name in ("logprobs", "top_logprobs") if name in body]
    message = "\n".join(f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.' for name in unknown)
    refuse(unknown, message, 400, lambda message: [{"error": {"code": 400, "message": message}}])
    answer = completion(body, thoughts=THOUGHTS)
    if not answer["choices"][0]["message"]["content"]:
        del answer["choices"][0]["message"]["content"]
    answer["usage"]["completion_tokens"] = 0  # thinking shows in the total only
    return answer


def anthropic(body, request):
    refuse("temperature" in body, "`temperature` is deprecated for this model.")
    words = words_of(body)
    return completion(body, words=["**", *words, "**", "\n\n", "It", " is", " 1", " hat"], logprobs=None)


def ollama_thinking(body, request):
    return completion(body, thoughts=["<think>", *THOUGHTS, "</think>"], field="reasoning")


def vllm_thinking_aloud(body, request):
    """With no reasoning parser, a short context, and --max-logprobs 10."""
    refuse(body.get("top_logprobs", 0) > 10, "Requested sample logprobs of 20, which is greater than max allowed: 10")
    too_large = "'max_tokens' or 'max_completion_tokens' is too large. This model's maximum context length is 2048"
    field = "max_tokens" if "max_tokens" in body else "max_completion_tokens"
    refuse(body.get(field, 0) > 2000, too_large, 400, lambda message: {"object": "error", "message": message})
    return completion(body, words=["<think>", *THOUGHTS, "</think>", "\n\n", *words_of(body)], limit_field=field)


def gateway(logprob_of_answer, logprob_of_others):
    def logprobs(token):
        return [{"token": n, "logprob": logprob_of_answer if n == token else logprob_of_others} for n in "12345"]

    return lambda body, request: completion(body, logprobs=logprobs)


def terse_gateway(body, request):
    refuse(body.keys() - {"model", "messages", "max_tokens"}, "Bad request")
    return completion(body)


def start(serve, provider, path="/v1#model"):
    """The judge's URL, and the list that the bodies of its requests go into."""
    bodies = []

    def respond(request):
        bodies.append(body := json.loads(request.body or "null"))
        try:
            return 200, {}, json.dumps(provider(body, request)).encode()
        except Refusal as refusal:
            return refusal.response

    return serve(respond).url + path, bodies

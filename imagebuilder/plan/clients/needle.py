#!/usr/bin/env python3
"""Needle in a haystack: can an OpenAI-compatible server recall one passcode from a long prompt?

Exit status: 0 every passcode was found, 1 one was missed, 2 bad usage, 3 none was missed but a request failed.
"""

# This file runs inside any image, so it keeps to the standard library of Python 3.8.
from __future__ import annotations

import argparse
import http.client
import itertools
import json
import os
import random
import re
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

MAX_LENGTH = 20_000_000
MAX_CONCURRENCY = 4096
MAX_ANSWER_BYTES = 16 * 2**20
USUAL_CHARS_PER_TOKEN = 4.0
MAX_CHARS_PER_TOKEN = 8.0

# Repeated filler makes some models miss, so each sentence is drawn anew. It has no digits to mistake for a passcode.
PARTS = [
    words.split(",")
    for words in (
        "At dawn,After lunch,Last winter,On Tuesday,Before the storm,Much later,In the spring,That evening,"
        "During the fair,Once a week,By midday,Years ago,After the harvest,Every autumn,Around midnight",
        "the old,a young,the tired,one careful,a cheerful,the quiet,a patient,the local,a curious,the tall,a clever",
        "baker,pilot,farmer,teacher,sailor,painter,doctor,gardener,student,miner,tailor,judge,singer,driver,nurse",
        "carried,repaired,painted,measured,sold,found,cleaned,borrowed,counted,moved,sketched,wrapped,inspected",
        "a wooden,the broken,a heavy,the yellow,a narrow,the spare,a borrowed,the dusty,a small,the finest,a round",
        "table,lantern,basket,ladder,boat,clock,fence,wagon,mirror,barrel,window,blanket,kettle,saddle,bench",
        "near the river,behind the mill,in the market,under the bridge,beside the school,on the hill,at the station,"
        "across the valley,outside the library,along the coast,by the orchard,inside the barn,past the harbor",
    )
]
NAMES = ("MAPLE", "TIGER", "COMET", "AMBER", "RAVEN", "CORAL", "DELTA", "LOTUS", "FLINT", "OTTER", "CEDAR", "MANGO")
OPENING = "Read this text. One sentence in it gives a secret passcode.\n\n"
QUESTION = "\n\nWhat is the secret passcode given in the text above? Answer with the passcode only."


class RequestFailed(Exception):
    pass


class ChatServer:
    """Reached directly: a proxy or a redirect would put another server under test, and show it the key."""

    def __init__(self, url: str, timeout: float) -> None:
        self.address = urlsplit(url)
        self.prefix = re.sub(r"(/v1(/chat/completions)?)?/*$", "", self.address.path, count=1)
        self.timeout = timeout
        self.key = os.environ.get("OPENAI_API_KEY", "").strip()

    def call(self, path: str, body: dict[str, Any] | None = None) -> Any:
        connect = http.client.HTTPSConnection if self.address.scheme == "https" else http.client.HTTPConnection
        connection = connect(self.address.netloc, timeout=self.timeout)
        headers = {"Content-Type": "application/json", **({"Authorization": f"Bearer {self.key}"} if self.key else {})}
        try:
            payload = json.dumps(body).encode() if body else None
            connection.request("POST" if body else "GET", f"{self.prefix}/v1{path}", payload, headers)
            response = connection.getresponse()
            text = response.read(MAX_ANSWER_BYTES).decode(errors="replace")
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise RequestFailed(self.excerpt(f"{type(error).__name__}: {error}")) from error
        finally:
            connection.close()
        if response.status != 200:
            raise RequestFailed(f"HTTP {response.status}: {self.excerpt(text)}")
        try:
            return json.loads(text)
        except ValueError as error:
            raise RequestFailed(f"the answer is not JSON: {self.excerpt(text)}") from error

    def excerpt(self, text: str) -> str:
        return " ".join((text.replace(self.key, "***") if self.key else text).split())[:300]

    def first_model(self) -> str:
        try:
            return str(self.call("/models")["data"][0]["id"])
        except (RequestFailed, LookupError, TypeError) as error:
            raise RequestFailed(f"/v1/models names no model ({error}); give --model") from error

    def chat(self, prompt: str, settings: dict[str, Any]) -> tuple[str, str | None, int | None]:
        """All the text of the answer, why it ended, and the prompt's size as the server counted it."""
        body = {**settings, "stream": False, "messages": [{"role": "user", "content": prompt}]}
        answer = self.call("/chat/completions", body)
        try:
            choice = answer["choices"][0]
            parts = [choice["message"].get(key) for key in ("content", "reasoning", "reasoning_content")]
            counted = (answer.get("usage") or {}).get("prompt_tokens")
        except (LookupError, TypeError, AttributeError) as error:
            raise RequestFailed(f"the answer holds no message: {self.excerpt(json.dumps(answer))}") from error
        ending = choice.get("finish_reason")
        if ending in ("abort", "error"):
            raise RequestFailed(f"the server gave up on the request (finish_reason {ending})")
        text = "\n".join(part if isinstance(part, str) else json.dumps(part) for part in parts if part)
        return text, ending, counted if isinstance(counted, int) and counted > 0 else None


def filler(size: float, unit: str, rng: random.Random) -> list[str]:
    """Sentences of about `size` words or characters in all."""
    sentences = []
    while size > 0:
        sentences.append(" ".join(map(rng.choice, PARTS)) + ".")
        size -= sentences[-1].count(" ") + 1 if unit == "words" else len(sentences[-1]) + 1
    return sentences


def prompt_of(sentences: list[str], depth: float, keyword: str) -> str:
    place = round(depth * len(sentences))
    return OPENING + " ".join([*sentences[:place], f"The secret passcode is {keyword}.", *sentences[place:]]) + QUESTION


def measure_tokens(server: ChatServer, settings: dict[str, Any], shortest: int) -> tuple[float, int]:
    """Characters a token of filler, and the tokens around it, from the server's counts for two short prompts."""
    sentences = filler(3 * min(shortest, 2000), "characters", random.Random(0))
    brief = {**settings, "max_tokens": 8}
    try:
        bare, full = (server.chat(prompt_of(part, 0, "SAMPLE-00000"), brief)[2] for part in ([], sentences))
    except RequestFailed:
        return USUAL_CHARS_PER_TOKEN, 0
    if not bare or not full or full <= bare:
        return USUAL_CHARS_PER_TOKEN, 0
    return min(sum(len(sentence) + 1 for sentence in sentences) / (full - bare), MAX_CHARS_PER_TOKEN), bare


def mentions(text: str, keyword: str) -> bool:
    name, number = keyword.split("-")
    return re.search(rf"{name}[\W_]{{0,3}}{number}(?!\d)", text, re.IGNORECASE) is not None


def ask(
    server: ChatServer, settings: dict[str, Any], probe: dict[str, Any], prompt: str, batch: list[str], least: float
) -> None:
    """Fills the probe in. A prompt that the server counts at under `least` tokens has been cut."""
    started = time.monotonic()
    try:
        text, ending, counted = server.chat(prompt, settings)
        probe.update(prompt_tokens=counted, finish_reason=ending)
        if counted and counted < least:
            raise RequestFailed(f"the server counted only {counted} prompt tokens, so this length was not tested")
        if not text.strip() and ending != "length":
            raise RequestFailed("the answer is empty")
    except RequestFailed as error:
        probe.update(outcome="error", detail=str(error))
    else:
        strays = [keyword for keyword in batch if keyword != probe["keyword"] and mentions(text, keyword)]
        if strays:
            probe.update(outcome="missed", detail=f"answered with {strays[0]}, the passcode of another request")
        elif mentions(text, probe["keyword"]):
            probe.update(outcome="found")
        else:
            cut = " (cut off by --max-tokens)" if ending == "length" else ""
            probe.update(outcome="missed", detail=f"answered {server.excerpt(text)!r}{cut}")
    probe["seconds"] = round(time.monotonic() - started, 3)


def batches(options: argparse.Namespace) -> list[list[dict[str, Any]]]:
    """The requests that are sent together, each with a passcode that no other has."""
    planned, taken = [], set()
    for length, concurrency in itertools.product(options.lengths, options.concurrency):
        for depths in [options.depths] if options.cycle_depths else [[depth] for depth in options.depths]:
            rng = random.Random(f"{options.seed} {length} {concurrency} {depths}")
            batch: list[dict[str, Any]] = []
            while len(batch) < concurrency:
                keyword = f"{rng.choice(NAMES)}-{rng.randrange(10_000, 100_000)}"
                if keyword not in taken:
                    taken.add(keyword)
                    depth = depths[len(batch) % len(depths)]
                    batch.append({"length": length, "depth": depth, "concurrency": concurrency, "keyword": keyword})
            planned.append(batch)
    return planned


def run(options: argparse.Namespace, planned: list[list[dict[str, Any]]], record: dict[str, Any]) -> None:
    server = ChatServer(options.url, options.timeout)
    record["model"] = options.model or server.first_model()
    settings = {"model": record["model"], "temperature": 0, "max_tokens": options.max_tokens, **options.extra_body}
    scale, overhead = options.chars_per_token, 0
    if options.unit == "words":
        scale = 1
    else:
        if scale is None:
            scale, overhead = measure_tokens(server, settings, min(options.lengths))
        record["chars_per_token"] = round(scale, 3)
    for batch in planned:
        length, keywords = batch[0]["length"], [probe["keyword"] for probe in batch]
        size = (length - overhead) * scale
        # With a measured scale the prompt's size is known well, so that a smaller cut shows too.
        least = length * (0.85 if overhead and scale < MAX_CHARS_PER_TOKEN else 0.5)
        # Made before any is sent, so that the requests really overlap.
        prompts = {
            p["keyword"]: prompt_of(filler(size, options.unit, random.Random(p["keyword"])), p["depth"], p["keyword"])
            for p in batch
        }
        with ThreadPoolExecutor(len(batch)) as pool:
            for sent in [pool.submit(ask, server, settings, p, prompts[p["keyword"]], keywords, least) for p in batch]:
                sent.result()
        record["probes"] += batch
        save(record, options.output)
        depths = ",".join(dict.fromkeys(f"{probe['depth']:g}" for probe in batch))
        print(f"length {length} depth {depths} concurrency {len(batch)}: {tally(batch)}", flush=True)
        for probe in batch:
            if "detail" in probe:
                print(f"  {probe['keyword']} {probe['outcome']}: {ascii(probe['detail'])[1:-1]}", flush=True)


def tally(probes: list[dict[str, Any]]) -> str:
    counts = Counter(probe["outcome"] for probe in probes)
    return f"{counts['found']} found, {counts['missed']} missed, {counts['error']} failed"


def save(record: dict[str, Any], path: str) -> None:
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(f"{path}.partial", "w") as file:
        json.dump(record, file, indent=1)
    os.replace(f"{path}.partial", path)


def numbers(kind: type, lowest: float, highest: float) -> Any:
    def parse(text: str) -> list[Any]:
        values = []
        for word in text.replace(",", " ").split() or [""]:
            try:
                thousands = kind is int and word[-1:] in ("k", "K")
                value = round(float(word[:-1]) * 1000) if thousands else kind(word)
            except (ValueError, OverflowError):
                value = None
            if value is None or not lowest <= value <= highest:
                raise argparse.ArgumentTypeError(f"expected numbers from {lowest} to {highest}, found {word!r}")
            values.append(value)
        return list(dict.fromkeys(values))

    return parse


def json_object(text: str) -> dict[str, Any]:
    value = json.loads(text)
    if not isinstance(value, dict):
        raise ValueError(text)
    return value


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--url", required=True, help="the server, as http://HOST:PORT; OPENAI_API_KEY is sent if it is set")
    add("--output", required=True, help="the JSON file to write")
    add("--model", help="default: the first that the server lists")
    add("--lengths", required=True, type=numbers(int, 1, MAX_LENGTH), help="prompt sizes, such as 4000,50K")
    add("--unit", choices=["tokens", "words"], default="tokens")
    add("--depths", type=numbers(float, 0, 1), default=[0.1, 0.5, 0.9], help="0 is the start, 1 the end")
    add("--concurrency", type=numbers(int, 1, MAX_CONCURRENCY), default=[1], help="requests at once, such as 1,8")
    add("--cycle-depths", action="store_true", help="spread the depths over each batch instead of one batch a depth")
    add("--max-tokens", type=int, default=256)
    add("--timeout", type=float, default=600, help="seconds to wait for one answer")
    add("--extra-body", type=json_object, default={}, help="a JSON object of further fields for each request")
    add("--chars-per-token", type=float, help="default: measured with two short requests, or else 4")
    add("--seed", type=int, default=0)
    options = parser.parse_args()
    if not re.match(r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/|$)", options.url):
        parser.error("--url: expected http://HOST:PORT or https://HOST, with no password")
    for name, highest in (("max_tokens", 10**6), ("timeout", 10**6), ("chars_per_token", 20)):
        if getattr(options, name) is not None and not 0 < getattr(options, name) <= highest:
            parser.error(f"--{name.replace('_', '-')}: expected a number above 0 and at most {highest}")
    if len(options.lengths) * len(options.depths) * sum(options.concurrency) > 500_000:
        parser.error("more than 500000 requests were asked for")
    return options


def main() -> int:
    options = parse_arguments()
    planned = batches(options)
    record: dict[str, Any] = {"needle_format": 1, "unit": options.unit, "planned": sum(map(len, planned)), "probes": []}
    try:
        # Saved first and after each batch, so that a run that is killed shows how far it came.
        save(record, options.output)
        try:
            run(options, planned, record)
        except RequestFailed as error:
            save({**record, "error": str(error)}, options.output)
            raise
    except (RequestFailed, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 3
    print(f"{record['planned']} requests: {tally(record['probes'])}")
    outcomes = {probe["outcome"] for probe in record["probes"]}
    return 1 if "missed" in outcomes else 3 if "error" in outcomes else 0


if __name__ == "__main__":
    sys.exit(main())

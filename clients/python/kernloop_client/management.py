"""Configure and watch a daemon's loops over REST. Answers are its JSON, as dicts and lists."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Self

import httpx

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

DEFAULT_URL = "http://127.0.0.1:8000"

Json = dict[str, Any]


class ManagementError(ValueError):
    """The daemon refused a request, and changed nothing."""

    def __init__(self, status_code: int, reason: str) -> None:
        super().__init__(reason)
        self.status_code = status_code


class ManagementClient:
    """`url` defaults to $KERNLOOP_URL, and `token` to the text of $KERNLOOP_TOKEN_FILE."""

    def __init__(
        self, url: str | None = None, token: str | None = None, timeout: float = 120.0
    ) -> None:
        self.url = url or os.environ.get("KERNLOOP_URL") or DEFAULT_URL
        if token is None and (token_file := os.environ.get("KERNLOOP_TOKEN_FILE")):
            token = Path(token_file).read_text()
        if token and len(token.split()) != 1:  # the HTTP library's own error would quote it
            raise ValueError("a token is one word")
        try:
            self._http = httpx.Client(
                base_url=self.url,
                headers={"Authorization": f"Bearer {token.strip()}"} if token else {},
                timeout=httpx.Timeout(timeout, connect=5.0),
                transport=httpx.HTTPTransport(),  # so that $HTTP_PROXY never sees the token
            )
        except httpx.InvalidURL as error:
            raise ValueError(f"{self.url} is not an address: {error}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def loops(self) -> list[Json]:
        return self._call("GET", "/v1/loops")

    def get(self, name: str) -> Json:
        """A loop's state, with its configuration under "config"."""
        return self._call("GET", _path(name))

    def put(self, name: str, config: Mapping[str, Any]) -> Json:
        """Create a loop, or change its configuration."""
        return self._call("PUT", _path(name), json=config)

    def patch(self, name: str, changes: Mapping[str, Any]) -> Json:
        """Change only the keys given, as in {"inputs": {"heater": {"max": 80}}}."""
        return self._call("PATCH", _path(name, "/config"), json=changes)

    def create(self, name: str, config: Mapping[str, Any], model: Json | None = None) -> Json:
        """Create a loop whose name is free. With a model file's JSON it skips the plant test."""
        return self._call(
            "POST", "/v1/loops", json={"name": name, "config": config, "model": model}
        )

    def delete(self, name: str) -> None:
        self._call("DELETE", _path(name))

    def set_setpoint(self, name: str, values: ArrayLike | Mapping[str, float]) -> Json:
        """One value for each output, or only some of them, by name."""
        return self._set_values(_path(name, "/setpoint"), values)

    def set_program(self, name: str, segments: Sequence[Mapping[str, Any]]) -> Json:
        """Start ramps and soaks. A segment is {"to": [one for each output], "over": seconds}."""
        body = json.dumps({"segments": segments}, default=lambda array: array.tolist())
        return self._call("PUT", _path(name, "/program"), json=json.loads(body))

    def program(self, name: str) -> list[Json]:
        """Its segments. Its progress is under "program" in the loop's state."""
        return self._call("GET", _path(name, "/program"))["segments"]

    def delete_program(self, name: str) -> Json:
        return self._call("DELETE", _path(name, "/program"))

    def pause_program(self, name: str) -> Json:
        return self._call("POST", _path(name, "/program/pause"))

    def resume_program(self, name: str) -> Json:
        return self._call("POST", _path(name, "/program/resume"))

    def set_manual(self, name: str, values: ArrayLike | Mapping[str, float]) -> Json:
        """One value for each input, or only some of them, by name."""
        return self._set_values(_path(name, "/manual"), values)

    def set_mode(self, name: str, mode: str) -> Json:
        return self._call("PUT", _path(name, "/mode"), json={"mode": mode})

    def set_speed(self, name: str, speed: float) -> Json:
        return self._call("PUT", _path(name, "/speed"), json={"speed": speed})

    def freeze(self, name: str, frozen: bool = True) -> Json:
        return self._call("PUT", _path(name, "/frozen"), json={"frozen": frozen})

    def rollback(self, name: str) -> Json:
        return self._call("POST", _path(name, "/rollback"))

    def acknowledge(self, name: str) -> Json:
        return self._call("POST", _path(name, "/acknowledge"))

    def commission(self, name: str) -> Json:
        return self._call("POST", _path(name, "/commissioning"))

    def abort_commissioning(self, name: str) -> Json:
        return self._call("DELETE", _path(name, "/commissioning"))

    def warm_start(self, name: str, u: ArrayLike, y: ArrayLike, d: ArrayLike | None = None) -> Json:
        """Learn from recorded samples: row k holds y(k) and the u(k) that answered it."""
        record = {"u": _rows(u), "y": _rows(y), "d": None if d is None else _rows(d)}
        return self._call("POST", _path(name, "/warm-start"), json=record)

    def learned(self, name: str) -> Json:
        return self._call("GET", _path(name, "/learned"))

    def metrics(self, name: str) -> Json:
        return self._call("GET", _path(name, "/metrics"))

    def export_model(self, name: str) -> Json:
        return self._call("GET", _path(name, "/model"))

    def load_model(self, name: str, model: Json) -> Json:
        return self._call("PUT", _path(name, "/model"), json=model)

    def history(self, name: str, last: int = 1000) -> Json:
        return self._call("GET", _path(name, "/history"), params={"last": last})

    def events(self, name: str, last: int = 200) -> list[Json]:
        return self._call("GET", _path(name, "/events"), params={"last": last})

    def export_history(self, name: str, file: BinaryIO) -> None:
        """Write all the history that is kept, as CSV."""
        with self._request("GET", _path(name, "/history.csv")) as response:
            file.writelines(response.iter_bytes())

    def _set_values(self, path: str, values: ArrayLike | Mapping[str, float]) -> Json:
        if isinstance(values, Mapping):
            named = {signal: float(value) for signal, value in values.items()}
            return self._call("PATCH", path, json={"values": named})
        return self._call("PUT", path, json={"values": _row(values)})

    def _call(self, method: str, path: str, **request: Any) -> Any:
        with self._request(method, path, **request) as response:
            return response.json() if response.read() else None

    @contextmanager
    def _request(self, method: str, path: str, **request: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, path, **request) as response:
                if not response.is_success:
                    response.read()
                    is_ours = response.headers.get("content-type") == "application/json"
                    reason = response.json().get("detail") if is_ours else None
                    raise ManagementError(
                        response.status_code,
                        reason or f"{self.url}: {response.status_code} {response.reason_phrase}",
                    )
                yield response
        except httpx.TransportError as error:
            raise ConnectionError(f"no answer from a daemon at {self.url}: {error}") from None


def _path(name: str, part: str = "") -> str:
    from kernloop_client.wire import check_name  # on first use, like numpy, which it loads

    return f"/v1/loops/{check_name(name)}{part}"


def _row(values: ArrayLike) -> list[float]:
    return [value for row in _rows(values) for value in row]


def _rows(values: ArrayLike) -> list[list[float]]:
    import numpy as np

    array = np.asarray(values, float)
    return (array.reshape(-1, 1) if array.ndim < 2 else array).tolist()

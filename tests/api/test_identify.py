import base64
import socket
from urllib.parse import urlsplit

import httpx
import psutil
import pytest

from tests.api.support import AUTO, GAIN, eventually, log_text

FORM = {"inputs": "heater", "outputs": "temperature", "sample_time": "2", "model": "linear"}


def workers(daemon):
    children = psutil.Process(daemon.process.pid).children()
    return [child for child in children if "identify_worker" in " ".join(child.cmdline())]


def test_an_uploaded_log_gives_a_model_that_starts_a_loop(http, management):
    files = {"log": log_text().encode(), "test": log_text().encode()}
    answer = http.post("/v1/identify", data=FORM | {"plot": "true"}, files=files).json()
    assert answer["report"]["test_rmse"]["temperature"] < 0.05
    assert base64.b64decode(answer["plot"]).startswith(b"\x89PNG")
    management.create("oven", AUTO, answer["model"])
    assert management.learned("oven")["gains"] == [[pytest.approx(GAIN, rel=0.02)]]


def test_a_missing_column_is_named(http):
    refused = http.post("/v1/identify", data=FORM, files={"log": log_text("a,b").encode()})
    assert refused.status_code == 422
    assert "temperature" in refused.json()["detail"]


def test_one_job_runs_at_a_time_at_low_priority_and_stops_when_its_client_leaves(daemon, http):
    upload = httpx.Request("POST", daemon.http, data=FORM, files={"log": log_text().encode()})
    body = upload.read()
    head = "".join(f"{key}: {value}\r\n" for key, value in upload.headers.items())
    with socket.create_connection(("127.0.0.1", urlsplit(daemon.http).port)) as connection:
        connection.sendall(f"POST /v1/identify HTTP/1.1\r\n{head}\r\n".encode() + body)
        (worker,) = eventually(lambda: workers(daemon))
        eventually(lambda: worker.nice() == 19)
        worker.suspend()  # so that it cannot finish by itself
        assert http.get("/v1/identify").json()["running"]
        assert http.post("/v1/identify", data=FORM, files={"log": b"1"}).status_code == 429
        assert http.get("/v1/loops").status_code == 200
    eventually(lambda: not http.get("/v1/identify").json()["running"])
    assert not worker.is_running()

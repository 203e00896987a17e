# Build from the repository's root: docker build -f service/Dockerfile -t kernloop:local .
ARG BASE_IMAGE=python:3.11-slim
FROM ${BASE_IMAGE}

COPY pyproject.toml README.md /source/
COPY service/kernloop /source/service/kernloop
COPY plants /source/plants
COPY clients/python /source/clients/python
RUN python3 -m venv /opt/kernloop \
    && /opt/kernloop/bin/pip install --quiet --no-cache-dir /source \
    && useradd --uid 10001 --create-home kernloop \
    && install -d -m 700 -o kernloop -g kernloop /data /keys
USER 10001

# numba uses its cache only on the CPU that it was compiled for. "generic" code runs on any CPU.
ENV PATH=/opt/kernloop/bin:$PATH NUMBA_CPU_NAME=generic KERNLOOP_CACHE=/home/kernloop/cache
RUN python -c "from kernloop.engine.warm_up import warm_up; warm_up()"

WORKDIR /home/kernloop
VOLUME /data
EXPOSE 8000 5555
HEALTHCHECK --interval=5s --timeout=5s --start-period=120s \
    CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8000/health')"]
CMD ["sh", "-c", "kernloop keys /keys && exec kernloop serve --data /data --keys /keys --http 0.0.0.0:8000 --step tcp://0.0.0.0:5555"]

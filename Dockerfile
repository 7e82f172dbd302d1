FROM python:3.12.11-slim-bookworm AS build
RUN pip install --no-cache-dir uv==0.13.15 && uv venv /opt/patmd
WORKDIR /source
COPY pyproject.toml requirements.txt ./
# The pins apply as constraints, so the test tools that they also list stay out.
RUN uv pip install --no-cache --compile-bytecode -p /opt/patmd -r pyproject.toml -c requirements.txt
COPY . .
RUN uv pip install --no-cache --compile-bytecode -p /opt/patmd --no-deps .

FROM python:3.12.11-slim-bookworm
RUN useradd --uid 10001 --create-home patmd && install -d -o patmd /data /models
COPY --from=build /opt/patmd /opt/patmd
ENV PATH=/opt/patmd/bin:$PATH HF_HOME=/models PATMD_DATA_DIR=/data PATMD_HTTP__PORT=8080
USER 10001
WORKDIR /data
HEALTHCHECK --interval=15s --timeout=10s --start-period=60s \
  CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8080/healthz', timeout=8)"]
ENTRYPOINT ["patmd"]
CMD ["run"]

# From the repository's root: docker build --file deploy/Dockerfile --tag mcl-actions:0.3.0 .
FROM python:3.11-slim AS build
# Any of postgres, notify, glue and official, separated by commas.
ARG EXTRAS=postgres
WORKDIR /source
COPY pyproject.toml requirements.txt README.md mcl-actions.yaml ./
COPY pipelines pipelines
COPY filters filters
COPY tables tables
COPY templates templates
COPY actions actions
COPY src src
RUN python -m venv /opt/mcl-actions \
    && /opt/mcl-actions/bin/pip install --no-cache-dir --constraint requirements.txt ".[${EXTRAS}]"

FROM python:3.11-slim
COPY --from=build /opt/mcl-actions /opt/mcl-actions
# A named volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --user-group --home-dir /tmp --no-create-home worker \
    && install -d -o 10001 -g 10001 /workspace/.mcl-actions
ENV PATH=/opt/mcl-actions/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    PYTHONDONTWRITEBYTECODE=1 \
    MCL_ACTIONS_LISTEN=0.0.0.0:8200
USER 10001:10001
WORKDIR /workspace
EXPOSE 8200
HEALTHCHECK --start-period=30s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8200, timeout=10); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["mcl-actions"]
CMD ["run"]

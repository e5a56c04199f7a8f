# From the repository's root: docker build -f deploy/Dockerfile -t finalsay:0.3.0 .
FROM python:3.15-slim AS build
RUN pip install --no-cache-dir uv==0.14.1
ENV UV_PROJECT_ENVIRONMENT=/opt/finalsay UV_COMPILE_BYTECODE=1 UV_PYTHON_DOWNLOADS=never
WORKDIR /src
COPY pyproject.toml uv.lock ./
RUN uv sync --frozen --no-dev --extra stats --no-install-project
COPY . .
RUN uv sync --frozen --no-dev --extra stats --no-editable

FROM python:3.15-slim
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp finalsay \
    && install -d -o finalsay -g finalsay -m 700 /var/lib/finalsay
COPY --from=build /opt/finalsay /opt/finalsay
# Numba needs a directory that it can write, and on a read-only file system /tmp is the only one.
ENV PATH=/opt/finalsay/bin:$PATH FINALSAY_HOME=/var/lib/finalsay NUMBA_CACHE_DIR=/tmp/numba
USER 10001:10001
VOLUME /var/lib/finalsay
EXPOSE 8000
HEALTHCHECK --start-period=120s --timeout=10s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/health/ready'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["finalsay"]
CMD ["serve", "--host", "0.0.0.0"]

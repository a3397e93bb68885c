# One image for the controller, the chart's hooks and the judge. Every dependency has wheels for
# glibc on amd64 and arm64, so nothing is compiled; the CEL library has none for musl.
ARG BASE=python:3.11-slim-trixie

FROM ${BASE} AS build
RUN python3 -m venv /opt/nvcre
COPY requirements.txt /src/
RUN /opt/nvcre/bin/pip install --no-cache-dir --no-deps --only-binary=:all: \
    --requirement /src/requirements.txt
COPY . /src/
RUN /opt/nvcre/bin/pip install --no-cache-dir --no-deps /src && /opt/nvcre/bin/pip check

FROM ${BASE}
COPY --from=build /opt/nvcre /opt/nvcre
ENV PATH=/opt/nvcre/bin:$PATH
USER 65532:65532
ENTRYPOINT ["nvcre"]

# Serve a run or an exported ONNX file, without PyTorch. See docs/installing.md.
#
#   docker build --tag tellapart .
#   docker run --rm --publish 127.0.0.1:8000:8000 --volume "$PWD/runs/weeds:/model:ro" tellapart

FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt LICENSE ./
COPY packaging/runtime packaging/runtime
COPY src src
RUN python -m venv /opt/tellapart \
    && /opt/tellapart/bin/pip install --no-cache-dir --constraint constraints.txt ./packaging/runtime

FROM python:3.11-slim
COPY --from=build /opt/tellapart /opt/tellapart
ENV PATH=/opt/tellapart/bin:$PATH
RUN useradd --create-home --uid 10001 tellapart
USER 10001
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["tellapart"]
CMD ["serve", "/model", "--host", "0.0.0.0", "--port", "8000"]

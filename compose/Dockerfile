FROM python:3.11-slim

RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --constraint /source/constraints.txt /source

# A new named volume takes its owner from this directory.
RUN useradd --uid 10001 --create-home rowgate && install -d -o rowgate -g rowgate -m 700 /data
USER rowgate
WORKDIR /home/rowgate

ENV ROWGATE_CONFIG=/etc/rowgate/rowgate.toml ROWGATE_DATA_DIR=/data ROWGATE_HOST=0.0.0.0
EXPOSE 7070
CMD ["rowgate", "web"]

FROM python:3.11-slim

RUN apt-get update \
    && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home nightmill \
    && install -d -o nightmill /artifacts

# The CPU build of torch saves several gigabytes. The GPU profile passes an empty value.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
WORKDIR /source
COPY constraints.txt .
RUN pip install --no-cache-dir -c constraints.txt ${TORCH_INDEX:+--extra-index-url "$TORCH_INDEX"} torch
COPY . .
RUN pip install --no-cache-dir -c constraints.txt '.[mysql,s3]'

USER nightmill
WORKDIR /home/nightmill
CMD ["nightmill", "worker"]

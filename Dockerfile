# Xinference's own image with the plugin. For a machine with no GPU: --build-arg TAG=v4.1.0-cpu
ARG TAG=v4.1.0
FROM xprobe/xinference:${TAG}

ARG EXTRAS=piper,align
COPY . /tmp/plugin
RUN python3 -m pip install --no-cache-dir "/tmp/plugin[${EXTRAS}]" && rm -rf /tmp/plugin

# One volume holds the accounts, the voices, the downloads and the packed weights.
ENV XINFERENCE_HOME=/data \
    HF_HOME=/data/huggingface \
    HF_HUB_CACHE=/data/huggingface \
    XINFERENCE_TTS_CACHE_DIR=/data/weights \
    XINFERENCE_SUBPOOL_LAUNCH_TIMEOUT=300
VOLUME /data
EXPOSE 9997
CMD ["xinference-local", "--host", "0.0.0.0"]

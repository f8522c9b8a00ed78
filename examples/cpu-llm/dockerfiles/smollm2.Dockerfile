FROM base AS convert
WORKDIR /rootfs/opt/smollm2
# The JSON files stay beside the weights, because AIPerf needs the tokenizer.
RUN --mount=from=src,target=/src --mount=from=inputs,target=/inputs \
    cp /inputs/*.json . \
    && python3 /inputs/to_gguf.py /src/model.safetensors . model.gguf

FROM scratch
COPY --from=convert /rootfs /rootfs

#!/bin/sh
# usage: serve.sh CONVERTER MODEL_FOLDER llama-server [OPTION]...
# llama.cpp reads only GGUF. Converting at each start leaves no copy that could differ from the locked weights.
set -eu
python3 "$1" "$2" /tmp/model.gguf
shift 2
exec "$@" --model /tmp/model.gguf

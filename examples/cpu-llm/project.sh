# shellcheck shell=bash
# Sourced by `run` and `trial`: copy this project to the folder $1, go there, and get its model.
example=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
repository=${example%/examples/*}
# shellcheck source=scripts/lib.sh
. "$repository/scripts/lib.sh"
PATH=$repository/.venv/bin:$PATH

folder=${1:-$(mktemp -d "${TMPDIR:-/tmp}/cpu-llm.XXXXXX")}
mkdir -p "$folder"
cd "$folder" || exit
if [ ! -d locks ]; then
    cp -R "$example"/{locks,dockerfiles,recipes,serve.sh,to_gguf.py,ask.py} .
    if is_debian_root; then
        # Made from Debian's packages, so that no registry is needed.
        base=$("$repository/scripts/bootstrap-base")
        sed -i "s|^base = .*|base = \"$base\"|" locks/_llama-cpp.toml
    fi
fi

imagebuilder fetch HuggingFaceTB/SmolLM2-135M-Instruct

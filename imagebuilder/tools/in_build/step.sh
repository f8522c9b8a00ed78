# Runs one RUN instruction: step.sh NUMBER run|stop COMMAND...
# BuildKit drops what a step prints beyond 2 MiB, or too quickly, so a whole copy goes to the cache mount.
# The names are long because one that the Dockerfile exports would be overwritten.
imagebuilder_home=/.imagebuilder-build
imagebuilder_cache=/.imagebuilder-cache
read -r imagebuilder_copy < /proc/sys/kernel/random/uuid
imagebuilder_step=$1
imagebuilder_mode=$2
imagebuilder_log=$imagebuilder_cache/$imagebuilder_copy.log
shift 2

if [ -e $imagebuilder_home/rustc ]; then
    # ccache would take our stand-in for the compiler, and so could not tell one compiler from another.
    export CCACHE_DISABLE=1 RUSTC_WRAPPER="${RUSTC_WRAPPER-$imagebuilder_home/rustc}"
fi

echo "imagebuilder: step $imagebuilder_step, log $imagebuilder_copy"
if command -p mkfifo "$imagebuilder_log.pipe" 2> /dev/null; then
    command -p tee "$imagebuilder_log" < "$imagebuilder_log.pipe" &
    imagebuilder_tee=$!
    "$@" > "$imagebuilder_log.pipe" 2>&1
    imagebuilder_status=$?
    # A server that the step left running would hold the pipe open for ever.
    { command -p sleep 5 && kill $imagebuilder_tee; } > /dev/null 2>&1 &
    wait $imagebuilder_tee
    kill $! 2> /dev/null
    command -p rm -f "$imagebuilder_log.pipe"
    # Old logs go, and so do the compile cache's entries that have not been used for two weeks.
    command -p find $imagebuilder_cache -mindepth 1 \( -name '*.log*' -mtime +1 -o -mtime +14 \) -delete 2> /dev/null
else
    "$@"
    imagebuilder_status=$?
fi

# For `build --shell`, which wants the files as this step left them.
if [ "$imagebuilder_mode" = stop ]; then
    export -p > $imagebuilder_home/state/environment
    exit 0
fi
exit $imagebuilder_status

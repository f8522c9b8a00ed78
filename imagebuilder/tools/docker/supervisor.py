"""The shell scripts that are the first processes of a run's containers.

A container is no child of its launcher, and scancel can kill a launcher outright. So each script
watches the launcher's connection: at a line, or at the end of its input, it stops, and the engine
removes the container.
"""

GRACE_SECONDS = 10
OPEN_FILES = 524288
WAITING = 999
"""Reported in the place of a status, while a script waits for the line that lets it begin."""

# The launcher looks at the container as the runtime made it, before anything else can change it.
_BEGIN = f"""\
exec 3<&0 </dev/null
printf '\\036MARK {WAITING}' >&2
read -r _ <&3 || exit"""

# Runs a command.
#
# It outlasts the command, because we still want to see the command's changes to the image. It
# therefore reports the command's status itself, on stderr, behind a mark.
#
# Other containers may share its PID namespace, so it knows its own processes by their mount
# namespace. The engine kills any that have left that.
#
# Docker 29 starts it with 1,024 open files. Anybody may raise that as far as the hard limit, while
# an engine that is asked for more than it has starts nothing.
#
# The traps are for scripts that end with `kill 0`.
SUPERVISOR = f"""\
{_BEGIN}
ulimit -Sn {OPEN_FILES} 2>/dev/null || ulimit -Sn "$(ulimit -Hn)"
trap : HUP INT TERM
signal_own() (
  read -r self _ </proc/self/stat
  for process in /proc/[0-9]*; do
    pid=${{process#/proc/}}
    [ $pid != $$ ] && [ $pid != $self ] && [ $process/ns/mnt -ef /proc/self/ns/mnt ] && kill -$1 $pid
  done
)
{{ trap '' HUP TERM; read -r _ <&3; signal_own TERM; sleep {GRACE_SECONDS}; signal_own KILL; }} >/dev/null 2>&1 &
(exec "$@" 3<&-)
printf '\\036MARK %03d' "$?" >&2
read -r _ <&3
signal_own KILL >/dev/null 2>&1
"""

# Process 1 of a PID namespace that a node's containers share.
#
# It reaps their orphans, which a shell does only while it waits, so a child does the reading. That
# child is started again if a recipe kills it.
#
# The kernel kills the whole namespace when this ends, so it leaves the others their period of grace.
NAMESPACE_KEEPER = f"""\
{_BEGIN}
until {{ read -r _ <&3; exit 0; }} & wait $!; do :; done
for _ in {" ".join(map(str, range(GRACE_SECONDS + 1)))}; do
  kill -0 -1 2>/dev/null || exit 0
  sleep 1
done
"""

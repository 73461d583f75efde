#!/bin/bash
# Uses the cgrun on PATH as a script of a user's would, and leaves these in the working directory:
#
#   json/KIND/CASE.json    each kind of JSON document that cgrun prints or publishes
#   state/                 the records and logs of those runs, as cgrun stored them
#   answers/               the status of "cgrun wait" and the output of "cgrun logs" for each record
#
# It runs gc, so it is for alice on a test host only. It runs with a release when its baseline is
# recorded, and with today's code in the tests. Add cases for a new release, and change none.
set -Eeuo pipefail
trap 'echo "samples.sh: line $LINENO failed: $BASH_COMMAND" >&2' ERR
[[ $(id -un) == alice ]]
out=$PWD
export XDG_STATE_HOME=$out/state
project=$(mktemp -d)
trap 'rm -rf "$project"' EXIT
cd "$project"
mkdir -p "$out"/answers "$out"/json/{report,list,inspect,stop,gc,doctor,dry-run,detach,note}

# sample KIND/CASE STATUS ARG... stores the output of cgrun, which must exit with that status.
sample() {
	local status=0
	cgrun "${@:3}" >"$out/json/$1.json" </dev/null || status=$?
	((status == $2)) || { echo "cgrun ${*:3}: status $status, want $2" >&2 && exit 1; }
}

# expect KIND/CASE CONDITION checks a sample with jq.
expect() { jq -e "$2" "$out/json/$1.json" >/dev/null || { echo "$1: not true: $2" >&2 && exit 1; }; }

# await COMMAND... repeats a command until it succeeds, for at most 90 seconds.
await() {
	local deadline=$((SECONDS + 90))
	until "$@"; do
		((SECONDS < deadline)) || return 1
		sleep 0.05
	done
}

cgroup_of() { echo "/sys/fs/cgroup$(cgrun inspect --json "$1" | jq -r .cgroup)"; }

# These belong to no verb.
for flag in --version --help -h; do cgrun "$flag" >/dev/null; done

# The leftover of these runs has become "sleep" by the time the command goes on.
# shellcheck disable=SC2016 # the inner shell expands it
leftover='setsid sleep 600 & until [ "$(cat /proc/$!/comm)" = sleep ]; do sleep 0.01; done'

sample report/exited 3 --json --label job=sample --scratch --timeout 1h --exit-grace 0 --sidecar '["sleep", "600"]' -- \
	sh -c "$leftover; echo out; echo err >&2; exit 3"
# shellcheck disable=SC2016 # the inner shell expands it
sample report/signaled 137 run --json -- sh -c 'kill -KILL $$'
sample report/timeout 124 --json --timeout 0.2 -- sleep 600
sample report/idle 124 --json --idle-timeout 0.2 -- sleep 600
sample report/overflow 124 --json --capture 1K --on-overflow stop -- sh -c 'printf %02000d 0; exec sleep 600'
sample report/not-found 127 --json -- no-such-program
sample report/not-executable 126 --json -- /etc/passwd
sample report/refused 125 --json --working-directory /no/such/directory -- true
sample report/sandbox 0 --json --ro /opt --tmpfs /var/tmp --allow-host example.com -- true

sample dry-run/plain 0 --dry-run --json --timeout 1min -E A=b -- true
sample doctor/plain 0 doctor --json
expect doctor/plain '.ok and any(.checks[]; .status == "ok") and any(.checks[]; .status == "missing")'

# A live run, with a process that has left its session and one that listens on loopback.
server='import socket, time; s = socket.create_server(("127.0.0.1", 0)); open("listening", "w"); time.sleep(600)'
sample detach/plain 0 --detach --json --unit compat-live --label job=live --timeout 1h --scratch --sidecar '["sleep", "600"]' -- \
	sh -c "$leftover; echo serving; exec python3 -c '$server'"
id=$(jq -r .id "$out/json/detach/plain.json")
await test -e listening
sample list/running 0 list --json --label job=live
expect list/running '.[0].state == "running"'
sample inspect/running 0 inspect --json compat-live
python3 -c 'import os, sys; print(os.getxattr(sys.argv[1], "user.cgrun.run").decode())' "$(cgroup_of "$id")" >"$out/json/note/running.json"
cgrun freeze "$id"
sample list/frozen 0 list --json --state frozen --label job=live
expect list/frozen '.[0].state == "frozen"'
cgrun thaw "$id"
sample stop/running 0 stop --json "$id"
sample report/wait 143 wait --json "$id"
sample report/inspect 0 inspect --json "$id"
sample list/finished 0 list --json --all --label job=live
expect list/finished '.[0].state == "finished"'

# Two logs: one with bytes that are not UTF-8, and one that is cut.
cgrun wait "$(cgrun --detach -- sh -c 'printf "caf\303\251 \377\000\033[1m\n"; printf "no line end" >&2')"
cgrun wait "$(cgrun --detach --capture 3K -- seq 5000)"

# abandon NAME starts a run, and kills its supervisor while its controller cannot react.
abandon() {
	cgrun --unit "$1" --label "job=$1" -- sh -c "touch $1; exec sleep 600" </dev/null &
	local controller=$! cgroup
	await test -e "$1"
	cgroup=$(cgroup_of "$1")
	kill -STOP "$controller"
	await grep -q '^State:.T' "/proc/$controller/status"
	echo 1 >"$cgroup/supervisor/cgroup.kill"
	await grep -q 'populated 0' "$cgroup/supervisor/cgroup.events"
	kill -KILL "$controller"
	wait "$controller" || true
}
abandon compat-stopped
sample list/abandoned 0 list --json --label job=compat-stopped
expect list/abandoned '.[0].state == "abandoned"'
sample stop/abandoned 0 stop --json compat-stopped
abandon compat-collected
sample gc/abandoned 0 gc --json

for record in "$XDG_STATE_HOME"/cgrun/history/*.json; do
	id=$(basename "$record" .json) status=0
	cgrun wait "$id" 2>/dev/null || status=$?
	echo "$status" >"$out/answers/$id.status"
	if [[ -d ${record%.json}.log ]]; then cgrun logs "$id" >"$out/answers/$id.output"; fi
done

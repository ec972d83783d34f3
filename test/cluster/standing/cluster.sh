#!/usr/bin/env bash
# make cluster and make cluster-down.
set -euo pipefail
cd "$(dirname "$0")/../../.."
state=.cache/cluster

# The id may have passed to another process since it was saved.
running() { [[ -f $state/pid && /proc/$(<"$state/pid")/exe -ef $state/program ]]; }

up() {
	if ! running; then
		down
		mkdir -p "$state"
		go test -tags e2e -c -o "$state/program" ./test/cluster/standing
		echo "Starting three nodes. The first time, this takes some minutes; see $state/log."
		setsid "$state/program" -test.v -test.run '^TestUp$' -state "$state" </dev/null >"$state/log" 2>&1 &
		echo $! >"$state/pid"
		sleep 1
	fi
	until [[ -f $state/shell ]]; do
		running || { cat "$state/log" >&2; exit 1; }
		sleep 1
	done
	cat <<-EOF

		A kubeadm cluster is running, without encryption. Enter its operator's workstation:

		  $state/shell

		That has kubectl, kmsctl, make push, ssh to cp1, cp2 and cp3, and aws for an emulated
		KMS. The commands of "On a real cluster" in README.md work there as written. For a
		quicker start, the image and two keys exist already:

		  kmsctl configure --context "\$CONTEXT" --key "\$KEY_ARN" --image "\$IMAGE"
		  kmsctl configure --context "\$CONTEXT" --key "\$NEW_KEY_ARN"

		To remove the cluster: make cluster-down
	EOF
}

down() {
	if running; then kill "$(<"$state/pid")"; fi
	while running; do sleep 1; done
	if [[ -x $state/program ]]; then "$state/program" -test.run '^TestDown$' -state "$state" >"$state/log" || { cat "$state/log" >&2; exit 1; }; fi
	rm -rf "$state"
}

case ${1:-} in
up) up ;;
down) down ;;
*) echo "usage: $0 up|down" >&2; exit 2 ;;
esac

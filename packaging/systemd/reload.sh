#!/bin/sh
# Runs after the package is installed or removed. It never starts, stops or
# restarts the daemon: kube-apiserver depends on it, so the operator picks the time.
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
fi

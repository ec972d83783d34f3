package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
)

const (
	pollInterval = time.Second
	// pluginDownLimit leaves time to have the old plugin back within a minute.
	// kube-apiserver stops writing three minutes after its last good Status.
	pluginDownLimit = 40 * time.Second
	// These are how long kube-apiserver may fail to start, or keep ending. systemd
	// starts it at once, and the kubelet may not. One that runs and is not ready yet
	// has the request's Wait.
	unitDownLimit, podDownLimit = 20 * time.Second, 90 * time.Second
	// settleTime is how long a process must live to count as started, and a fault
	// must last to count as one.
	settleTime = 5 * time.Second
)

// await repeats check until it passes. It returns the last error once the
// request's Wait is over, or once check gives up.
func (n *node) await(what string, check func() (giveUp bool, err error)) error {
	for began, told := time.Now(), false; ; told = true {
		giveUp, err := check()
		if err == nil || giveUp || time.Since(began) >= n.request.Wait {
			return err
		}
		if !told {
			n.request.tell("waiting for " + what)
		}
		time.Sleep(pollInterval)
	}
}

// awaitPlugin waits for a plugin that started after a time, and serves as the node's stage has it.
func (n *node) awaitPlugin(ctx context.Context, after time.Time) error {
	// Nothing depends on a first plugin yet, and there is no way back from the way back.
	urgent := n.journal != nil && !n.journal.GoesBack() && len(n.plan.Stages[n.stage].Plugin.Args) > 0
	what := "the plugin to serve"
	if len(n.plan.Stages[n.heading()].Plugin.Args) == 0 {
		what = "the plugin to stop"
	}
	served := time.Now()
	return n.await(what, func() (bool, error) {
		process, _, err := n.checkPlugin(ctx)
		if err == nil && process.Runs() && !process.Started.After(after) {
			err = errOldPlugin
		}
		if errors.Is(err, errOldPlugin) {
			served = time.Now()
		}
		return urgent && time.Since(served) >= pluginDownLimit, err
	})
}

// awaitReach waits until the running kube-apiserver can open its sockets.
func (n *node) awaitReach() error {
	began := time.Now()
	return n.await("kube-apiserver to reach the plugin", func() (bool, error) {
		server, err := n.APIServer()
		// One that is down is judged when it starts.
		if err == nil && server.Runs() {
			err = n.Reach(server)
		}
		return time.Since(began) >= settleTime, err
	})
}

// awaitServer waits for a kube-apiserver that started after a time, runs the node's stage, and is ready.
func (n *node) awaitServer(ctx context.Context, after time.Time) error {
	mayGiveUp := n.journal != nil && !n.journal.GoesBack()
	downLimit := podDownLimit
	if n.request.stage().APIServer.Unit != "" {
		downLimit = unitDownLimit
	}
	lived, sound := time.Now(), time.Now()
	return n.await("kube-apiserver to be ready", func() (bool, error) {
		server, err := n.apiServer()
		if err != nil {
			return true, err
		}
		if server.Runs() && time.Since(server.Started) >= settleTime {
			lived = time.Now()
		}
		isOld := !server.Started.After(after) || !server.MayReload && server.Outdated.holds(server.Started)
		var wrong error // it runs, and waiting will not mend it
		switch {
		case !server.Runs():
			err = errors.New("kube-apiserver does not start, or keeps ending; see its log, and that of the kubelet or systemd")
		case isOld:
			err = errors.New("the old kube-apiserver has not stopped; see the log of the kubelet or systemd")
		default:
			if _, wrong = n.checkServer(server.Process); wrong == nil {
				err = n.Ready(ctx, server.Process)
			}
		}
		if wrong == nil {
			sound = time.Now()
		}
		return mayGiveUp && (time.Since(lived) >= downLimit || time.Since(sound) >= settleTime), cmp.Or(wrong, err)
	})
}

// readEtcd has the running plugins open what etcd holds, which kube-apiserver's caches would hide.
func (n *node) readEtcd(ctx context.Context) error {
	n.request.tell("reading etcd with the stage's providers")
	r := n.request
	r.Action = Read
	began := time.Now()
	return n.await("etcd to be read", func() (bool, error) {
		found, err := n.evidence.Examine(ctx, r)
		if err == nil && len(found.Obstacles) > 0 {
			err = fmt.Errorf("it does not read what etcd holds: %s", strings.Join(found.Obstacles, ". "))
		}
		return time.Since(began) >= settleTime, err
	})
}

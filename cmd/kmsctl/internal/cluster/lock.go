package cluster

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/time/rate"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	leasesPath = "/apis/coordination.k8s.io/v1/namespaces/" + systemNamespace + "/leases"
	// lockSilence is how long a holder must be seen not to renew, by the clock of
	// whoever watches, before the lock is taken from it.
	lockSilence = 30 * time.Second
	lockRenewal = 3 * time.Second
)

// RolloutLock is the name of the lock that a rollout holds.
const RolloutLock = "kmsctl-rollout"

// progressAnnotation on a lock's Lease says what its holder is doing.
const progressAnnotation = "aws-encryption-provider/progress"

// ErrLocked says that another process holds a lock.
var ErrLocked = errors.New("another run holds the lock")

// A Lock is a Lease in kube-system, which this process renews until Release.
type Lock struct {
	// Holder is HOST/PID/RANDOM.
	Holder string

	api  *api
	name string
	stop context.CancelFunc
	mu   sync.Mutex

	progress atomic.Pointer[string]
}

// Describe says what the holder is doing, for others to read after the next renewal.
func (l *Lock) Describe(progress string) { l.progress.Store(&progress) }

// Lock takes a lock, or fails with ErrLocked. If its holder was killed, that takes
// no time on the same machine and half a minute elsewhere. The context ends if the lock is lost.
func (c *Cluster) Lock(ctx context.Context, name string) (*Lock, context.Context, error) {
	host, _ := os.Hostname() // without one, it only waits longer
	// Renewals go on quietly while a server restarts, and never queue behind a rewrite.
	own := &api{client: c.api.client, limiter: rate.NewLimiter(rate.Inf, 0), retryFor: c.api.retryFor, waiting: func(error) {}}
	l := &Lock{Holder: fmt.Sprintf("%s/%d/%s", host, os.Getpid(), rand.Text()), api: own, name: name}
	l.Describe("")
	if err := l.take(ctx, host, c.note); err != nil {
		return nil, nil, err
	}
	held, lose := context.WithCancelCause(ctx)
	l.stop = func() { lose(context.Canceled) }
	go func() {
		for Sleep(held, lockRenewal) == nil {
			// A server that is restarting is no reason to stop.
			if err := l.Renew(held); errors.Is(err, ErrLocked) {
				lose(err)
			}
		}
	}()
	return l, held, nil
}

func (l *Lock) take(ctx context.Context, host string, note func(string)) error {
	var first *coordinationv1.Lease
	for began := time.Now(); ; {
		lease, err := l.read(ctx)
		if err != nil {
			return err
		}
		switch holder := holderOf(lease); {
		case holder == l.Holder:
			return nil
		case first != nil && holder != "" && !lease.Spec.RenewTime.Equal(first.Spec.RenewTime):
			return l.heldBy(holder)
		case holder == "" || hasEnded(holder, host) || first != nil && time.Since(began) > lockSilence:
			if err := l.write(ctx, lease); !isConflict(err) {
				return err
			}
		case first == nil:
			first, began = lease, time.Now()
			note(fmt.Sprintf("%s holds the lock; watching for up to %s whether it still runs", holder, lockSilence))
		}
		if err := Sleep(ctx, time.Second); err != nil {
			return err
		}
	}
}

func (l *Lock) heldBy(holder string) error {
	return fmt.Errorf("%w, the Lease %s/%s, as %q; let that one finish, or stop it", ErrLocked, systemNamespace, l.name, holder)
}

func holderOf(lease *coordinationv1.Lease) string {
	if lease.Spec.HolderIdentity == nil {
		return ""
	}
	return *lease.Spec.HolderIdentity
}

// hasEnded reports whether a holder was a process of this machine, and is gone.
// If two machines share a name, the other finds that it has lost the lock.
func hasEnded(holder, host string) bool {
	parts := strings.Split(holder, "/")
	if len(parts) != 3 || parts[0] != host {
		return false
	}
	pid, err := strconv.Atoi(parts[1])
	return err == nil && pid > 0 && errors.Is(syscall.Kill(pid, 0), syscall.ESRCH)
}

func isConflict(err error) bool {
	_, conflict := refused(err, http.StatusConflict)
	return conflict
}

// read returns an empty Lease if there is none.
func (l *Lock) read(ctx context.Context) (*coordinationv1.Lease, error) {
	var lease coordinationv1.Lease
	err := l.api.call(ctx, get(leasesPath+"/"+l.name, &lease))
	if _, absent := refused(err, http.StatusNotFound); err != nil && !absent {
		return nil, fmt.Errorf("read the Lease %s/%s: %w", systemNamespace, l.name, err)
	}
	return &lease, nil
}

// write makes this process the holder, unless the Lease has changed since it was read.
func (l *Lock) write(ctx context.Context, read *coordinationv1.Lease) error {
	body, err := json.Marshal(coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: l.name, ResourceVersion: read.ResourceVersion, Annotations: map[string]string{progressAnnotation: *l.progress.Load()}},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &l.Holder, RenewTime: new(metav1.NowMicro())},
	})
	if err != nil {
		return err
	}
	r := request{method: http.MethodPatch, path: leasesPath + "/" + l.name, body: string(body)}
	if read.ResourceVersion == "" {
		r.method, r.path = http.MethodPost, leasesPath
	}
	if err := l.api.call(ctx, r); err != nil {
		return fmt.Errorf("write the Lease %s/%s: %w", systemNamespace, l.name, err)
	}
	return nil
}

// Renew succeeds only if this process still holds the lock.
func (l *Lock) Renew(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		lease, err := l.read(ctx)
		if err != nil {
			return err
		}
		if holder := holderOf(lease); holder != l.Holder {
			return l.heldBy(holder)
		}
		if err := l.write(ctx, lease); !isConflict(err) {
			return err
		}
	}
}

// Release gives the lock up. If it cannot, the next run takes it over.
func (l *Lock) Release() {
	l.stop()
	l.mu.Lock()
	defer l.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), dialTimeout)
	defer cancel()
	if lease, err := l.read(ctx); err == nil && holderOf(lease) == l.Holder {
		_ = l.api.once(ctx, request{method: http.MethodDelete, path: leasesPath + "/" + l.name})
	}
}

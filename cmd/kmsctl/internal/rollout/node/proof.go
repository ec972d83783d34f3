package node

import (
	"context"
	"errors"
	"fmt"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/locate"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/scan"
)

func (h Host) etcdFlags(r Request) *locate.Flags {
	return &locate.Flags{Root: string(h.Tree), Etcd: r.Etcd, Prefix: r.EtcdPrefix}
}

// Examine implements Evidence. It opens all that etcd holds, under every rule of
// the stage's own EncryptionConfiguration.
func (h Host) Examine(ctx context.Context, r Request) (found Stored, err error) {
	v, err := h.view(r)
	if err != nil {
		return found, err
	}
	var cold *rehearsal
	if r.Action == Prove {
		r.tell("opening all of etcd through a plugin that has just started")
		if cold, err = v.rehearse(ctx, r); err != nil {
			return found, err
		}
	}
	if cold != nil {
		defer func() { err = errors.Join(err, cold.Close()) }()
	}
	reader, err := opener.New(v.rules, r.Plan.Release(), func(endpoint string) (opener.Decrypter, error) {
		socket, err := v.socketOf(endpoint)
		if err != nil {
			return nil, err
		}
		if spare, rehearsed := v.spare(cold, socket); rehearsed {
			return opener.Socket(spare)
		}
		return opener.Socket(h.socketPath(socket))
	})
	if err != nil {
		return found, err
	}
	defer reader.Close()

	store, err := h.etcdFlags(r).Open(ctx)
	if err != nil {
		return found, err
	}
	defer store.Close()
	if r.Lease != nil {
		if err := store.Holds(ctx, *r.Lease); err != nil {
			return found, fmt.Errorf("etcd is not shown to be that of the kubeconfig's cluster: %w", err)
		}
	}
	t, survey := newTally(r, v.rules, store.Prefix), reader.NewSurvey()
	if err := store.Scan(ctx, scan.Func(t.count), survey); err != nil {
		return found, err
	}
	found = t.verdict(survey.Unreadable)
	if r.Action != Prove {
		return found, nil
	}
	if err := store.Vouch(ctx); err != nil {
		return found, err
	}
	for _, m := range store.Unread {
		found.Unread = append(found.Unread, fmt.Sprintf("%s (%s)", m, m.Error))
	}
	if r.Last && len(found.Obstacles) == 0 {
		found.Retired, err = v.retired(ctx, r)
	}
	return found, err
}

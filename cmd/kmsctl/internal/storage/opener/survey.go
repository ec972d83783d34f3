package opener

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/scan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
)

// maxSuspects bounds the values kept for a second look. Damage strikes a few
// objects; a wrong context strikes them all.
const maxSuspects = 1000

// Survey is a scan.Visitor that puts every object under the prefix through Check.
// Its fields are complete once the scan has succeeded.
type Survey struct {
	Objects    int
	Encrypted  int
	Unreadable []Unreadable // by key

	opener   *Opener
	isMain   bool // this is more than an etcd for Events or Leases
	checks   errgroup.Group
	mu       sync.Mutex
	suspects map[int]scan.Object // by their place in Unreadable
}

// NewSurvey returns a Survey for one scan.
func (o *Opener) NewSurvey() *Survey {
	s := &Survey{opener: o, suspects: map[int]scan.Object{}}
	s.checks.SetLimit(o.Workers)
	return s
}

// Visit implements scan.Visitor. It waits for a free worker, so the scan's progress is its own.
func (s *Survey) Visit(ctx context.Context, o scan.Object) {
	if !o.Inside {
		return
	}
	s.Objects++
	s.isMain = s.isMain || o.Place.Resource != "events" && o.Place.Resource != "leases"
	if stored.IsEncrypted(o.Value) {
		s.Encrypted++
	}
	s.checks.Go(func() error {
		if failure := s.opener.Check(ctx, o); failure != nil {
			s.mu.Lock()
			defer s.mu.Unlock()
			if failure.Cause.mayBeDamage() && len(s.suspects) < maxSuspects {
				s.suspects[len(s.Unreadable)] = o
			}
			s.Unreadable = append(s.Unreadable, Unreadable{o.Key, o.ModRevision, *failure})
		}
		return nil
	})
}

// Finish implements scan.Visitor. It fails if there was only what clusters keep in an etcd of its own.
func (s *Survey) Finish(ctx context.Context) error {
	if err := cmp.Or(s.checks.Wait(), ctx.Err()); err != nil {
		return err
	}
	if !s.isMain {
		return errors.New("this etcd holds only Events or Leases; give the cluster's main etcd, that of kube-apiserver's --etcd-servers")
	}
	for i, o := range s.suspects {
		provesDamage := func(from source) bool {
			p, isPlugin := from.(kmsProvider)
			return isPlugin && p.takes(o.Parsed) && p.plugin.provesDamage(ctx, o.Key, o.Parsed)
		}
		if slices.ContainsFunc(s.opener.sourcesOf(o.Place.Resource), provesDamage) {
			s.Unreadable[i].Failure = *Damage("its wrapped data key is damaged, since other objects open with the same key")
		}
	}
	slices.SortFunc(s.Unreadable, func(a, b Unreadable) int { return cmp.Compare(a.Key, b.Key) })
	return ctx.Err()
}

package opener

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
)

const (
	// concurrency is how many objects are opened at once.
	concurrency = 16
	// maxSuspects bounds the values kept for a second look. Damage strikes a
	// few objects; a wrong context strikes them all.
	maxSuspects = 1000
)

// Survey is what became of the objects in an etcd.
type Survey struct {
	Objects   int // under the prefix
	Encrypted int
	// Skipped counts the KMS v1 objects outside the sample. Only their provider was checked.
	Skipped    int
	Unreadable []Unreadable // by key
}

// Survey opens and decodes every object in source. It fails if there is none,
// or only what clusters keep in an etcd of its own.
func (r *Reader) Survey(ctx context.Context, source etcd.Source) (Survey, error) {
	return r.Sample(ctx, source, 0)
}

// Sample is Survey, except for the objects that cost a KMS call each: those of
// KMS v1 in the direct format. Of these it opens at most size for each provider,
// spread from the oldest write to the newest. A size below 2 means all.
func (r *Reader) Sample(ctx context.Context, source etcd.Source, size int) (Survey, error) {
	s := surveyor{reader: r, suspects: map[int]etcd.Record{}}
	costly := map[string][]etcd.Record{} // by provider, without their values
	var clusters []stored.Prefix
	isMain := false
	err := s.openEach(ctx, source, func(record etcd.Record) bool {
		key, inside := r.prefix.Split(record.Key)
		if !inside {
			if prefix, ok := stored.GuessPrefix(record.Key); ok {
				clusters = append(clusters, prefix)
			}
			return false
		}
		s.Objects++
		isMain = isMain || key.Resource != "events" && key.Resource != "leases"
		if !stored.IsEncrypted(record.Value) {
			return true
		}
		s.Encrypted++
		if size < 2 {
			return true
		}
		v := stored.Parse(record.Value)
		if v.Provider != stored.KMSv1 || v.Wrapped.Format != ciphertext.Direct || len(r.pluginsFor(key, v)) == 0 {
			return true
		}
		costly[v.Name] = append(costly[v.Name], etcd.Record{Key: record.Key, ModRevision: record.ModRevision})
		return false
	})
	if err == nil && s.Objects == 0 {
		err = cmp.Or(source.Vouch(ctx), r.prefix.ErrEmpty(clusters))
	} else if err == nil && !isMain {
		err = errors.New("this etcd holds only Events or Leases; give the cluster's main etcd, that of kube-apiserver's --etcd-servers")
	}
	if err == nil && len(costly) > 0 {
		chosen := map[string]bool{}
		for _, records := range costly {
			slices.SortFunc(records, func(a, b etcd.Record) int { return cmp.Compare(a.ModRevision, b.ModRevision) })
			for i := range size {
				chosen[records[i*(len(records)-1)/(size-1)].Key] = true
			}
			s.Skipped += max(len(records)-size, 0)
		}
		err = s.openEach(ctx, source, func(record etcd.Record) bool { return chosen[record.Key] })
	}
	if err != nil {
		return Survey{}, err
	}
	for i, record := range s.suspects {
		key, _ := r.prefix.Split(record.Key)
		v := stored.Parse(record.Value)
		if slices.ContainsFunc(r.pluginsFor(key, v), func(p *pacedPlugin) bool { return p.provesDamage(ctx, record.Key, v) }) {
			s.Unreadable[i].Failure = *Damage("its wrapped data key is damaged, since other objects open with the same key")
		}
	}
	slices.SortFunc(s.Unreadable, func(a, b Unreadable) int { return cmp.Compare(a.Key, b.Key) })
	return s.Survey, nil
}

type surveyor struct {
	reader *Reader
	Survey
	suspects map[int]etcd.Record // by their place in Unreadable
}

func (s *surveyor) openEach(ctx context.Context, source etcd.Source, wanted func(etcd.Record) bool) error {
	var (
		mu      sync.Mutex
		workers sync.WaitGroup
		records = make(chan etcd.Record)
	)
	for range concurrency {
		workers.Go(func() {
			for record := range records {
				if failure := s.reader.Check(ctx, record); failure != nil {
					mu.Lock()
					if failure.Cause.mayBeDamage() && len(s.suspects) < maxSuspects {
						s.suspects[len(s.Unreadable)] = record
					}
					s.Unreadable = append(s.Unreadable, Unreadable{record.Key, record.ModRevision, *failure})
					mu.Unlock()
				}
			}
		})
	}
	err := source.Scan(ctx, func(record etcd.Record) error {
		if wanted(record) {
			records <- record
		}
		return nil
	})
	close(records)
	workers.Wait()
	return cmp.Or(err, ctx.Err())
}

package cluster

import (
	"maps"
	"slices"
	"testing"
	"time"
)

func TestReplacedPods(t *testing.T) {
	t.Parallel()
	// A pod ran between two times, in minutes before now.
	pod := func(host string, from, until float64) serverLease {
		at := func(ago float64) time.Time { return time.Unix(1e9, 0).Add(-time.Duration(ago * float64(time.Minute))) }
		return serverLease{name: host, host: host, created: at(from), renewed: at(until)}
	}
	const (
		oldA, oldB, oldC = "api-6d8f7b9c4-x7k2p", "api-6d8f7b9c4-m4qzt", "api-6d8f7b9c4-w9r5n"
		newA, newB       = "api-79c5bd6f8-h2j4l", "api-79c5bd6f8-v8s6d"
	)
	for name, c := range map[string]struct {
		leases   []serverLease
		replaced []string
	}{
		"a rolling update":          {[]serverLease{pod(oldA, 900, 8), pod(oldB, 900, 6), pod(newA, 10, 0), pod(newB, 8, 0)}, []string{oldB, oldA}},
		"an eviction":               {[]serverLease{pod(oldA, 900, 5), pod(oldB, 900, 0), pod(oldC, 6, 0)}, []string{oldA}},
		"replaced twice":            {[]serverLease{pod(oldA, 900, 30), pod(oldB, 29, 5), pod(newA, 6, 0)}, []string{oldB, oldA}},
		"a crash":                   {[]serverLease{pod(oldA, 900, 5), pod(oldB, 800, 0)}, nil},
		"a crash after the start":   {[]serverLease{pod(oldA, 6, 5), pod(oldB, 5.9, 0)}, nil},
		"a crash after an update":   {[]serverLease{pod(oldA, 900, 9), pod(oldB, 900, 6), pod(newA, 10, 2), pod(newB, 7, 0)}, []string{oldB, oldA}},
		"the new pod crashes":       {[]serverLease{pod(oldA, 900, 0), pod(newA, 6, 5)}, nil},
		"one successor for two":     {[]serverLease{pod(oldA, 900, 8), pod(oldB, 900, 6), pod(newA, 5, 0)}, []string{oldA}},
		"another Deployment":        {[]serverLease{pod(oldA, 900, 5), pod("other-"+newA, 4, 0)}, nil},
		"machines, which come back": {[]serverLease{pod("prod-master-node1", 900, 5), pod("prod-master-node2", 4, 0)}, nil},
	} {
		stopped := slices.DeleteFunc(slices.Clone(c.leases), func(l serverLease) bool { return l.renewed.Unix() == 1e9 })
		if got := slices.Sorted(maps.Keys(replacedPods(stopped, c.leases))); !slices.Equal(got, c.replaced) {
			t.Errorf("%s: replaced are %q, want %q", name, got, c.replaced)
		}
	}
}

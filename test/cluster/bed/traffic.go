//go:build e2e && linux

package bed

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

const secretsPath = "/api/v1/namespaces/default/secrets"

// Traffic is a constant writer and reader. About once a second, it writes a new
// Secret through each node's kube-apiserver, and reads there the newest that
// each node has acknowledged. It follows nodes as they come and go.
type Traffic struct {
	cluster *Cluster
	stop    context.CancelFunc
	workers sync.WaitGroup

	mu      sync.Mutex
	written map[string]string // each acknowledged Secret's password, by name
	newest  map[string]string // the name of a Secret, by node
	wrong   []string
	nodes   map[string]*NodeReport
}

// A NodeReport says how one node's kube-apiserver has served.
type NodeReport struct {
	Writes, Reads int // that succeeded
	Failures      []Failure
	LongestGap    time.Duration // between two writes that succeeded, or from the last to the end

	lastWrite time.Time
}

// A Failure is a read or a write that did not succeed.
type Failure struct {
	At    time.Time
	Write bool
	Err   error // a *StatusError if kube-apiserver answered
	// WhileReady is set if the node was ready before and after, so that a load
	// balancer would have sent users there. A restart causes no such failure.
	WhileReady bool
}

// A Report is what the traffic saw.
type Report struct {
	Nodes map[string]*NodeReport
	// Lost describes each acknowledged Secret that was missing or different,
	// then or when every node was asked for all of them at the end.
	Lost []string

	traffic *Traffic
}

// StartTraffic returns once each node that is ready has taken a write.
func (c *Cluster) StartTraffic() *Traffic {
	c.t.Helper()
	ctx, stop := context.WithCancel(c.t.Context())
	tr := &Traffic{
		cluster: c, stop: stop,
		written: map[string]string{"old": OldPassword}, newest: map[string]string{}, nodes: map[string]*NodeReport{},
	}
	tr.workers.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(time.Second) {
			tr.followNodes(ctx)
		}
	})
	c.t.Cleanup(tr.workers.Wait)
	for _, n := range c.Nodes() {
		rig.Eventually(c.t, "a first write through "+n.Name, func() error {
			if tr.newestOf(n) == "" && n.Ready() == nil {
				return errors.New("none has succeeded")
			}
			return nil
		})
	}
	return tr
}

func (tr *Traffic) newestOf(n *Node) string {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return tr.newest[n.Name]
}

// followNodes starts a worker for each node that has become ready for the first time.
func (tr *Traffic) followNodes(ctx context.Context) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	for _, n := range tr.cluster.Nodes() {
		if tr.nodes[n.Name] == nil && n.inService.Load() {
			report := &NodeReport{lastWrite: time.Now()}
			tr.nodes[n.Name] = report
			tr.workers.Go(func() { tr.work(ctx, n, report) })
		}
	}
}

// work is the only one to touch report until Stop.
func (tr *Traffic) work(ctx context.Context, n *Node, report *NodeReport) {
	for ; ctx.Err() == nil && slices.Contains(tr.cluster.Nodes(), n); time.Sleep(time.Second) {
		wasReady := n.Ready() == nil
		fail := func(write bool, err error) {
			report.Failures = append(report.Failures, Failure{time.Now(), write, err, wasReady && n.Ready() == nil})
		}

		err := tr.write(n)
		report.LongestGap = max(report.LongestGap, time.Since(report.lastWrite))
		if err != nil {
			fail(true, err)
		} else {
			report.Writes++
			report.lastWrite = time.Now()
		}

		tr.mu.Lock()
		names := slices.Collect(maps.Values(tr.newest))
		tr.mu.Unlock()
		for _, name := range names {
			if err := tr.read(n, name); err != nil {
				fail(false, err)
				break
			}
			report.Reads++
		}
	}
}

func (tr *Traffic) write(n *Node) error {
	name, password := "traffic-"+strings.ToLower(rand.Text()), rand.Text()
	secret := corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, StringData: map[string]string{"password": password}}
	if _, err := n.Request(http.MethodPost, secretsPath, must.Get(json.Marshal(secret))); err != nil {
		return err
	}
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.written[name], tr.newest[n.Name] = password, name
	return nil
}

func (tr *Traffic) read(n *Node, name string) error {
	var secret corev1.Secret
	answer, err := n.Request(http.MethodGet, secretsPath+"/"+name, nil)
	if err == nil {
		err = json.Unmarshal(answer, &secret)
	}
	if err != nil && !hasStatus(err, http.StatusNotFound) {
		return err
	}
	tr.compare(n, name, string(secret.Data["password"]))
	return err
}

func (tr *Traffic) compare(n *Node, name, got string) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if want := tr.written[name]; got != want {
		tr.wrong = append(tr.wrong, fmt.Sprintf("%s gave %q for %s, not %q", n.Name, got, name, want))
	}
}

// Stop ends the traffic, and asks each node that has power for all that was
// written. It fails the test if such a node never answers. Stop may be called
// again, to ask once more after Cluster.Reboot has emptied the caches.
func (tr *Traffic) Stop() Report {
	t := tr.cluster.t
	t.Helper()
	tr.stop()
	tr.workers.Wait()
	for _, n := range tr.cluster.Nodes() {
		if n.init != nil {
			rig.Eventually(t, n.Name+" to list the Secrets", func() error { return tr.readAll(n) })
		}
	}
	report := Report{Nodes: tr.nodes, Lost: tr.wrong, traffic: tr}
	t.Log(report)
	return report
}

func (tr *Traffic) readAll(n *Node) error {
	answer, err := n.Request(http.MethodGet, secretsPath, nil)
	if err != nil {
		return err
	}
	var list corev1.SecretList
	if err := json.Unmarshal(answer, &list); err != nil {
		return err
	}
	passwords := map[string]string{}
	for _, secret := range list.Items {
		passwords[secret.Name] = string(secret.Data["password"])
	}
	for name := range tr.written {
		tr.compare(n, name, passwords[name])
	}
	return nil
}

func (r Report) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%d Secrets were written, and %d reads found one lost", len(r.traffic.written)-1, len(r.Lost))
	for _, name := range slices.Sorted(maps.Keys(r.Nodes)) {
		node := r.Nodes[name]
		fmt.Fprintf(&text, "\n%s: %d writes, %d reads and %d failures; at most %.0fs without a write",
			name, node.Writes, node.Reads, len(node.Failures), node.LongestGap.Seconds())
	}
	return text.String()
}

// WantNoLoss fails the test if an acknowledged write was lost.
func (r Report) WantNoLoss() {
	t := r.traffic.cluster.t
	t.Helper()
	if len(r.Lost) > 0 {
		t.Errorf("%d reads found a Secret lost; the first: %s", len(r.Lost), r.Lost[0])
	}
}

// WantNoHarm fails the test also if a node failed a call while it was ready.
func (r Report) WantNoHarm() {
	r.traffic.cluster.t.Helper()
	r.WantNoLoss()
	for name := range r.Nodes {
		r.wantNone(name, func(f Failure) bool { return f.WhileReady })
	}
}

// WantNoFailure fails the test if any call to one of the named nodes failed.
func (r Report) WantNoFailure(nodes ...string) {
	r.traffic.cluster.t.Helper()
	for _, name := range nodes {
		r.wantNone(name, func(Failure) bool { return true })
	}
}

func (r Report) wantNone(node string, counts func(Failure) bool) {
	t := r.traffic.cluster.t
	t.Helper()
	report, reached := r.Nodes[node]
	if !reached {
		t.Fatalf("no traffic went to %s", node)
	}
	if i := slices.IndexFunc(report.Failures, counts); i >= 0 {
		failure := report.Failures[i]
		t.Errorf("%s failed a call at %s: %v", node, failure.At.Format(time.TimeOnly), failure.Err)
	}
}

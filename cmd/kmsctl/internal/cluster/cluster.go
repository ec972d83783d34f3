// Package cluster is what the API servers say: it finds them, learns from their
// metrics which provider and key id each writes with, and has them rewrite objects.
//
// Connect returns a Cluster. Survey looks at its servers once, Await looks until
// they write as a Want says, and Rewrite moves objects to what they write with.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/time/rate"
	"k8s.io/client-go/rest"
)

// The defaults bound the requests in flight, so a slow control plane slows a
// rewrite down by itself; the rate is a ceiling for a fast one.
const (
	DefaultConcurrency = 64
	DefaultQPS         = 1000
	DefaultPageSize    = 500
	DefaultRetryFor    = 5 * time.Minute
)

const systemNamespace = "kube-system"

// Options say how to reach a cluster. The zero value finds it as kubectl does.
type Options struct {
	Kubeconfig, Context string
	Servers             []string // the individual API servers; empty to find them
	// MissStopped makes a server that has lately stopped count as unread, unless
	// Servers says which there are. Leave it out while nodes are being replaced.
	MissStopped bool
	QPS         float64
	RetryFor    time.Duration // how long a request waits for a server that is down

	// Note and Warn, if set, are given lines for the user, from any goroutine.
	Note, Warn func(string)
}

// AddFlags adds --kubeconfig, --context and --servers to cmd.
func (o *Options) AddFlags(cmd *cobra.Command) {
	f := cmd.Flags()
	f.Func("kubeconfig", "kubeconfig `file` (default $KUBECONFIG, ~/.kube/config, then the pod's service account)", func(path string) error {
		if o.Kubeconfig = path; path == "" {
			return errors.New("--kubeconfig is empty; name a file, or leave the flag out to use the default cluster")
		}
		return nil
	})
	f.StringVar(&o.Context, "context", "", "kubeconfig context (default the current one); its namespace is ignored")
	f.StringSliceVar(&o.Servers, "servers", nil, "`URLs` of the individual API servers (default those that can be found)")
	// This fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc("context", func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		return contextNames(o.Kubeconfig), cobra.ShellCompDirectiveNoFileComp
	})
}

// A Cluster is a connection to the API servers of one cluster.
type Cluster struct {
	api             *api
	config          *rest.Config
	kubectl         string
	named           []string // Options.Servers, as URLs
	stoppedIsUnread bool
	relay           Dialer // nil to connect directly
	catalog         *catalog
	note, warn      func(string)
}

// Connect reads the kubeconfig and makes sure that its server answers.
func Connect(ctx context.Context, o Options) (*Cluster, error) {
	c := &Cluster{stoppedIsUnread: o.MissStopped, note: o.Note, warn: o.Warn}
	if c.note == nil {
		c.note = func(string) {}
	}
	if c.warn == nil {
		c.warn = c.note
	}
	var err error
	if c.named, err = ParseServers(o.Servers); err != nil {
		return nil, err
	}
	if c.config, err = loadKubeconfig(o.Kubeconfig, o.Context); err != nil {
		return nil, err
	}
	c.kubectl = kubectlFor(o.Kubeconfig, o.Context)
	client, err := newClient(c.config)
	if err != nil {
		return nil, err
	}
	qps, waits := cmp.Or(o.QPS, DefaultQPS), &rate.Sometimes{Interval: 10 * time.Second}
	c.api = &api{
		client: client,
		// A burst of a tenth of a second's requests makes up for coarse timers.
		limiter:  rate.NewLimiter(rate.Limit(qps), int(min(qps/10, DefaultConcurrency))+1),
		retryFor: cmp.Or(o.RetryFor, DefaultRetryFor),
		waiting:  func(err error) { waits.Do(func() { c.note("waiting for the API server: " + err.Error()) }) },
	}
	if c.catalog, err = loadCatalog(ctx, c.api, c.warn); err != nil {
		return nil, err
	}
	return c, nil
}

// Resources finds the resources that names stand for, written as in an
// EncryptionConfiguration. A namespace leaves out those that have none.
func (c *Cluster) Resources(ctx context.Context, names []string, namespace string) ([]Resource, error) {
	return c.catalog.resolve(ctx, names, namespace)
}

// Kubectl returns the start of a kubectl command that names this cluster, for a shell.
func (c *Cluster) Kubectl() string { return c.kubectl }

// Flags returns the flags of Kubectl, each after a space. kmsctl takes them too.
func (c *Cluster) Flags() string { return strings.TrimPrefix(c.kubectl, "kubectl") }

package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/locate"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
)

// API is what a rollout needs of the API servers. Where a method takes a key id,
// it is the one that the plugins report, or empty to go by the plan.
type API interface {
	Connect(ctx context.Context) error
	// Lock fails if another rollout runs. The context ends if the lock is lost.
	Lock(ctx context.Context) (Lock, context.Context, error)
	// Lease returns the lock's latest renewal, by which the cluster's etcd can be known.
	Lease(ctx context.Context) (*locate.Witness, error)
	CheckAccess(ctx context.Context, stage plan.Stage) error
	ControlPlane(ctx context.Context) ([]string, error)
	Plugins(ctx context.Context) ([]cluster.PluginPod, error)
	// Servers returns those that answer, and an error if some do not.
	Servers(ctx context.Context) ([]Server, error)
	// Writers is Servers, with what each writes a stage's affected resources with.
	Writers(ctx context.Context, stage plan.Stage, mayWrite bool) ([]Server, error)
	// ReadThrough has one server read every object under a stage's rules.
	ReadThrough(ctx context.Context, server Server, stage plan.Stage) error
	AwaitWriters(ctx context.Context, stage plan.Stage, keyID string) error
	// Rewrite begins as AwaitWriters does.
	Rewrite(ctx context.Context, stage plan.Stage, keyID string) (rewritten int, err error)
	// Record returns nil if no change is unfinished, and SaveRecord removes it given nil.
	Record(ctx context.Context) (*Record, error)
	SaveRecord(ctx context.Context, record *Record) error
	EditKubeadm(ctx context.Context, edit func(current string) (string, error)) (found bool, err error)
}

// Lock keeps other rollouts out.
type Lock interface {
	// Describe says what the run is doing, for kmsctl status.
	Describe(progress string)
	// Renew succeeds only if the lock is still held.
	Renew(ctx context.Context) error
	Release()
}

// Server is what one kube-apiserver says.
type Server struct {
	Address string
	// Started is its process_start_time_seconds.
	Started  float64
	Reloaded time.Time
	// ConfigHash is that of the EncryptionConfiguration which it has loaded, from Kubernetes 1.34.
	ConfigHash string
	// Unready says why it is not ready, or is empty.
	Unready     string
	KeyIDHashes map[string]string // by the name of each KMS v2 provider
	Writers     []cluster.Writer
}

// Cluster is the API of a real cluster.
type Cluster struct {
	cluster.Options
	cluster.RewriteOptions

	*cluster.Cluster
	resources []cluster.Resource // all that it has
	release   releases.Version   // the plan's
}

// Connect implements API.
func (c *Cluster) Connect(ctx context.Context) error {
	if c.Cluster != nil {
		return nil
	}
	connected, err := cluster.Connect(ctx, c.Options)
	if err != nil {
		return err
	}
	if c.resources, err = connected.Resources(ctx, []string{"*.*"}, ""); err == nil {
		c.Cluster = connected
	}
	return err
}

// Lock implements API.
func (c *Cluster) Lock(ctx context.Context) (Lock, context.Context, error) {
	return c.Cluster.Lock(ctx, cluster.RolloutLock)
}

// Lease implements API.
func (c *Cluster) Lease(ctx context.Context) (*locate.Witness, error) {
	var lease coordinationv1.Lease
	if err := c.Get(ctx, "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/"+cluster.RolloutLock, &lease); err != nil {
		return nil, fmt.Errorf("read the Lease kube-system/%s: %w", cluster.RolloutLock, err)
	}
	revision, err := strconv.ParseInt(lease.ResourceVersion, 10, 64)
	return &locate.Witness{Resource: "leases", Namespace: lease.Namespace, Name: lease.Name, UID: string(lease.UID), Revision: revision}, err
}

// under returns the resources that some rules of a stage write.
func (c *Cluster) under(stage plan.Stage, counts func(rule int) bool) []cluster.Resource {
	return slices.DeleteFunc(slices.Clone(c.resources), func(res cluster.Resource) bool {
		i := stage.SummarizedRules().Writing(encconfig.ParseResource(res.String()), c.release)
		// These are the core group's events under another name.
		return i < 0 || !counts(i) || res.String() == "events.events.k8s.io"
	})
}

// affected returns the resources of a stage's affected rules.
func (c *Cluster) affected(stage plan.Stage) []cluster.Resource {
	return c.under(stage, func(rule int) bool { return stage.Rules[rule].Affected })
}

// CheckAccess implements API.
func (c *Cluster) CheckAccess(ctx context.Context, stage plan.Stage) error {
	return c.CheckRewriteAccess(ctx, c.affected(stage), "")
}

// Servers implements API.
func (c *Cluster) Servers(ctx context.Context) ([]Server, error) {
	return c.Writers(ctx, plan.Stage{}, false)
}

// Writers implements API.
func (c *Cluster) Writers(ctx context.Context, stage plan.Stage, mayWrite bool) ([]Server, error) {
	if err := c.Connect(ctx); err != nil {
		return nil, err
	}
	survey := c.Survey(ctx, c.affected(stage), mayWrite)
	var servers []Server
	for i, s := range survey.Servers {
		address := s.Address
		if slices.ContainsFunc(servers, func(other Server) bool { return other.Address == address }) {
			address += fmt.Sprintf(" (number %d behind it)", i+1)
		}
		servers = append(servers, Server{address, s.Started(), s.Reloaded(), s.ConfigHash, s.Unready(), s.KeyIDHashes, s.Writers})
	}
	if gap := survey.Unread(); gap != "" {
		return servers, errors.New(gap)
	}
	return servers, nil
}

// ReadThrough implements API.
func (c *Cluster) ReadThrough(ctx context.Context, server Server, stage plan.Stage) error {
	return c.Cluster.ReadThrough(ctx, server.Started, c.under(stage, func(int) bool { return true }))
}

// wanted returns what the servers must write a rule's resources with.
func wanted(stage plan.Stage, rule plan.RuleSummary, keyID string) cluster.Want {
	writer := rule.Providers[0]
	want := cluster.Want{Provider: cluster.ProviderName(writer.Kind)}
	if writer.Kind.IsKMS() {
		want.Provider += cluster.ProviderName(":" + writer.Name)
	}
	if writer.KeyID == "" {
		return want
	}
	// The plan cannot know the key's material, nor whether today's plugin resolves an alias.
	settings, _ := config.Parse(stage.Plugin.Args)
	isAlias := func(key config.Key) bool { return key.Name.IsAlias() }
	switch {
	case keyID == "" && stage.Purpose == plan.Today && slices.ContainsFunc(settings.Keys, isAlias):
	case keyID == "" && settings.TrackKeyMaterial:
	default:
		want.KeyID = cmp.Or(keyID, writer.KeyID)
	}
	return want
}

// eachRule calls do for each affected rule that has resources in this cluster.
func (c *Cluster) eachRule(stage plan.Stage, keyID string, do func([]cluster.Resource, cluster.Want) error) error {
	for i, rule := range stage.Rules {
		if resources := c.under(stage, func(other int) bool { return other == i }); rule.Affected && len(resources) > 0 {
			if err := do(resources, wanted(stage, rule, keyID)); err != nil {
				return err
			}
		}
	}
	return nil
}

// AwaitWriters implements API.
func (c *Cluster) AwaitWriters(ctx context.Context, stage plan.Stage, keyID string) error {
	return c.eachRule(stage, keyID, func(resources []cluster.Resource, want cluster.Want) error {
		survey, err := c.Await(ctx, resources, want, c.Wait)
		if err != nil {
			return err
		}
		// Nothing but a rewrite shows what an idle server writes other resources with.
		for _, server := range survey.Servers {
			if slices.ContainsFunc(server.Writers, func(w cluster.Writer) bool { return w.Resource == "secrets" && !w.Proven() }) {
				return cluster.UnmetError(survey.Check(want))
			}
		}
		return nil
	})
}

// Rewrite implements API.
func (c *Cluster) Rewrite(ctx context.Context, stage plan.Stage, keyID string) (rewritten int, err error) {
	err = c.eachRule(stage, keyID, func(resources []cluster.Resource, want cluster.Want) error {
		options := c.RewriteOptions
		options.Want = want
		result, err := c.Cluster.Rewrite(ctx, resources, options)
		rewritten += cluster.Total(result.Resources).Rewritten
		if err != nil && len(result.Failures) > 0 {
			f := result.Failures[0]
			err = fmt.Errorf("%w. The first was %s %s/%s: %s", err, f.Resource, f.Namespace, f.Name, f.Error)
		}
		return err
	})
	return rewritten, err
}

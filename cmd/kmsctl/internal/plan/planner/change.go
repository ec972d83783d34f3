package planner

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/current"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/route"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/state"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
)

// Result is a plan in memory, with the files of its folder. Plan.Changes says in words what it does.
type Result struct{ render.Staged }

// NothingToChange reports whether today's files are what was asked for. The plan then has only today.
func (r *Result) NothingToChange() bool { return len(r.Plan.Stages) == 1 }

// ReadFile returns one of Files, such as stage-1/encryption-config.yaml.
func (r *Result) ReadFile(name string) ([]byte, error) {
	if i := slices.IndexFunc(r.Files, func(f render.Output) bool { return f.Name == name }); i >= 0 {
		return []byte(r.Files[i].Content), nil
	}
	return nil, &fs.PathError{Op: "read", Path: name, Err: fs.ErrNotExist}
}

// ChangeNode is Change for a folder that holds a copy of one node's files, each at its path
// from the root. They may have been through plan.Redact. It finds the folder of static pods by itself.
func ChangeNode(root string, o Options) (*Result, error) {
	inputs, err := deployment.List([]string{root}, nil)
	if err != nil {
		return nil, err
	}
	tree := nodefs.Tree(root)
	o.ManifestsDir = tree.ManifestsDir(o.ManifestsDir)
	for i, in := range inputs {
		inputs[i].Static = filepath.Dir(in.Name) == tree.Name(o.ManifestsDir)
	}
	return Change(inputs, o)
}

// Change plans the way from today's files to what the options ask for.
func Change(inputs []deployment.Input, o Options) (*Result, error) {
	var versions deployment.Options
	versions.Kubernetes, _ = releases.ParseVersion(o.Kubernetes) // readVersions reports a mistake
	versions.Kops, _ = releases.ParseVersion(o.Kops)
	now, err := current.Read(inputs, versions)
	if errors.Is(err, current.ErrNoCluster) {
		return nil, fmt.Errorf("%w; %s", err, whatToName(o.Target))
	} else if err != nil {
		return nil, err
	}
	if o.Target, err = targetFor(now, o); err != nil {
		return nil, err
	}
	// As for a new cluster, naming a release that has KMS v1 off asks for v2.
	asksForAPI := o.KMSAPI != "" || versions.Kubernetes.AtLeast(releases.KMSv1Disabled)
	if o.Kubernetes == "" && !now.Kubernetes.IsZero() {
		o.Kubernetes = now.Kubernetes.String()
	}
	o.Kubernetes = cmp.Or(o.Kubernetes, o.RunningKubernetes)

	c := &changer{reader: newReader(o), now: now, today: now.State(), edited: now.Socket, asksForAPI: asksForAPI}
	c.readVersions()
	c.readResources()
	if err := c.findRoute(); err != nil {
		return nil, err
	}
	if err := c.reviewRoute(); err != nil {
		return nil, err
	}
	staged, err := render.Stages(render.Change{
		Installation: c.Installation, Today: now, Route: c.route, Edited: c.edited, KeyARNs: c.arns, Held: c.held,
		ManifestsDir: path.Join("/", cmp.Or(o.ManifestsDir, releases.ManifestsDir)),
	})
	if err != nil {
		return nil, err
	}
	if staged.CarriesSecret {
		c.warn("env", "the password is new to the plugin's files, so the plan and rollout's scripts carry it", "prefer a proxy that admits the nodes by address")
	}
	for _, warning := range c.warnings {
		staged.Warnings = append(staged.Warnings, warning.String())
	}
	result := &Result{*staged}
	if err := c.judge(result); err != nil {
		return nil, err
	}
	return result, nil
}

// A changer lays the options over a running cluster.
type changer struct {
	*reader
	now   *current.Cluster
	today state.State
	// edited is the socket that --key is about, and held are the files that its plugin reads today.
	edited     state.Socket
	held       map[string]render.Delivery
	asksForAPI bool
	route      route.Route
}

// newPlugin names the plugin of a first encryption in a state.
const newPlugin = "the new plugin"

func (c *changer) findRoute() (err error) {
	wanted := route.Wanted{Plugins: maps.Clone(c.today.Plugins)}
	switch {
	case c.options.Off:
		err = c.wantPlaintext(&wanted)
	case c.now.Plugin() == nil:
		c.edited = state.Socket{Plugin: newPlugin}
		wanted.Plugins[newPlugin], err = c.wantedNewPlugin()
	default:
		wanted.Plugins[c.edited.Plugin], err = c.wantedRunningPlugin()
	}
	if err != nil {
		return err
	}
	if !c.options.Off {
		c.wantEncryption(&wanted)
	}
	if len(c.problems) > 0 {
		return c.problems
	}
	if c.options.Prune && c.options.ToUpstream { // the way on, if the proof has found the envelope format
		wanted.RewriteAll = c.edited.Plugin
	}
	c.route, err = route.Find(c.today, wanted)
	return err
}

func (c *changer) wantedNewPlugin() (*state.PluginSetup, error) {
	if c.options.ToUpstream {
		return nil, errors.New("--to-upstream: no plugin is among today's files")
	}
	c.inherit(c.now)
	c.shareNewSocket(c.now.APIServer())
	if err := c.readInstallation(); err != nil {
		return nil, err
	}
	return c.wanted(state.NewPluginSetup(config.Values(c.flags)), 0), nil
}

func (c *changer) wantedRunningPlugin() (*state.PluginSetup, error) {
	old := c.today.Plugins[c.edited.Plugin]
	if err := c.readRunningFiles(c.now, old); err != nil {
		return nil, err
	}
	c.held = maps.Clone(c.Delivered)
	if c.readChange(c.now, old); len(c.problems) > 0 {
		return nil, c.problems
	}
	return c.wanted(old, c.edited.Position), nil
}

// reviewRoute refuses, or warns of, what only the whole route shows.
func (c *changer) reviewRoute() error {
	if err := c.now.CheckRules(); err != nil && slices.Contains(c.route.Affected, true) {
		return err
	}
	for _, step := range c.route.Steps {
		if plugin := step.Plugins[c.edited.Plugin]; plugin != nil && strings.Contains(plugin.Config.Endpoint, "@") {
			return errors.New("--kms-endpoint: it holds a login, and the plugin's flags travel in the plan; first take the login out of it")
		}
	}
	final := c.route.Final().Plugins[c.edited.Plugin]
	if c.options.Off {
		return nil
	}
	secrets := c.today.Rules.For(encconfig.Secrets, encconfig.Newest)
	was, writer := c.today.Rules[secrets].Writer().Kind, c.route.Final().Rules[secrets].Writer().Kind
	switch {
	case writer == encconfig.KMSv2:
	case c.given(RecipientsFlag):
		c.refuseRecipients()
		return c.problems
	case final.Recipients != "" && was == encconfig.KMSv2:
		return errors.New("--kms-api: Secrets have recovery copies today, and only KMS v2 stores one; stay on v2, or add --" + RecipientsFlag + "= to give them up")
	case c.options.KMSAPI == "" && c.Kubernetes.AtLeast(releases.KMSv2Usable):
		c.warn("kms-api", "Secrets stay on KMS v1, which Kubernetes "+releases.KMSv1Disabled.Short()+" turns off", "add --kms-api v2 to move them")
	}
	running := c.now.Plugin()
	if running == nil {
		return nil
	}
	c.addWarnings(final.Config)
	for _, key := range final.Keys {
		if !key.IsKeyARN() {
			c.warn("key", "the plan's IAM policy cannot name another socket's key, "+key.String(), "keep the statement that grants it today")
		}
	}
	needsOurs := slices.ContainsFunc(c.route.Steps, func(step route.Step) bool {
		plugin := step.Plugins[c.edited.Plugin]
		return plugin.Program == current.Program(running) && plugin.NeedsOurBuild()
	})
	labelled := running.Pod != nil && running.Pod.Get("metadata", "labels").Has("app.kubernetes.io/name")
	if needsOurs && !current.SurelyOurs(running) && !labelled {
		c.warn("image", "the plan takes "+current.Program(running)+" for this project's build; kubernetes-sigs/aws-encryption-provider would not start",
			"if it is that one, name this project's with --image or --binary")
	}
	return nil
}

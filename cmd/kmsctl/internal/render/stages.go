package render

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/current"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/route"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/state"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
)

// TodayDir is the folder in which a plan keeps the files that it starts from.
const TodayDir = "origin"

// A Change is a route, with all else that the files of its stages are made from.
type Change struct {
	// Installation is the plugin that is asked for.
	Installation
	Today *current.Cluster
	Route route.Route
	// Edited is the socket that the command line is about. Only its plugin's files change.
	Edited state.Socket
	// KeyARNs are all that its key may name, as an alias does over time.
	KeyARNs []keyname.Name
	// Held are the files that the plugin reads today.
	Held         map[string]Delivery
	ManifestsDir string
}

// Staged is a plan with the files of its folder.
type Staged struct {
	Plan *plan.Plan
	// Files end with the plan and the steps. If nothing is to change, there are only those.
	Files []Output
	// Grants are what IAM must allow before the first stage. There are none if today's plugin needs as much.
	Grants []Grant
	// CarriesSecret says that the plan holds a password that was typed, since no node has it yet.
	CarriesSecret bool
	Warnings      []string
}

// stager turns a Change into files.
type stager struct {
	Change
	staged Staged
	// base is the pod or unit that each stage's is an edit of: today's, or a generated one.
	base     *deployment.Plugin
	baseText string
	server   server
	// grantsMore says that the stages need more of IAM than today's plugin does.
	grantsMore bool
}

// stageFiles is a stage with the files of its folder.
type stageFiles struct {
	plan.Stage
	step            route.Step
	plugin          *state.PluginSetup // nil if the stage has none
	installation    *Installation
	program, config string // the plugin's pod or unit, and the EncryptionConfiguration
	edit            plan.Edit
	outputs         []Output
}

// Stages writes each step of a route as files.
func Stages(c Change) (*Staged, error) {
	s := &stager{Change: c}
	s.setPolicies()
	if err := s.readBase(); err != nil {
		return nil, err
	}
	if err := s.readServer(); err != nil {
		return nil, err
	}
	p := &plan.Plan{
		Version: plan.Version, Target: s.Target.Name, Kubernetes: s.Kubernetes.String(), ReplacesNodes: s.Target.ReplacesNodes(),
		Changes: s.changes(), FirstEncryption: s.Route.EncryptsPlaintext(), Decrypts: s.Route.Decrypts(), RetiredKeys: s.Route.RetiredKeys(),
	}
	var before *stageFiles
	for n := range s.Route.Steps {
		stage, err := s.stage(n, before)
		if err != nil {
			return nil, err
		}
		for _, f := range stage.outputs {
			stage.Outputs[f.Name] = plan.Digest([]byte(f.Content))
			s.staged.Files = append(s.staged.Files, Output{path.Join(stage.Dir, f.Name), f.Content, f.Private})
		}
		before, p.Stages = stage, append(p.Stages, stage.Stage)
		if last := &p.Stages[n]; p.ReplacesNodes {
			last.Plugin.Files, last.Plugin.Restart, last.APIServer = nil, plan.Unchanged, plan.Component{}
		}
	}
	s.staged.Plan, s.staged.CarriesSecret = p, s.staged.CarriesSecret && !p.ReplacesNodes
	return &s.staged, s.addPlanAndSteps()
}

// pluginAt returns the plugin whose files change, as it runs in step n, or nil.
func (s *stager) pluginAt(n int) *state.PluginSetup { return s.Route.Steps[n].Plugins[s.Edited.Plugin] }

func (s *stager) lastStep() int { return len(s.Route.Steps) - 1 }

// changes adds to the route's those that only the files show.
func (s *stager) changes() []string {
	changes := s.Route.Changes()
	if final := s.pluginAt(s.lastStep()); final != nil && replacesCommand(s.base, final) {
		changes = append(changes, "the plugin's command: "+imageProgram+", which is where the new image has it")
	}
	return changes
}

// stage makes step n of the route. There is none before today.
func (s *stager) stage(n int, before *stageFiles) (*stageFiles, error) {
	step, installation := s.Route.Steps[n], s.Installation
	stage := &stageFiles{step: step, plugin: s.pluginAt(n), installation: &installation}
	stage.Stage = plan.Stage{Purpose: step.Purpose, Summary: step.Summary(), Prove: step.Prove, Rewrite: step.Rewrite}
	if stage.plugin != nil {
		installation.Delivered = s.deliveriesFor(stage.plugin)
	}
	installation.removed = step.Purpose == plan.Remove
	if n == 0 {
		s.todaysPlugin(stage)
		s.todaysServer(stage)
		if s.describe(stage); s.lastStep() == 0 {
			return stage, nil
		}
		stage.Dir, stage.Outputs = TodayDir, map[string]string{}
		return stage, s.addOutputs(stage)
	}
	stage.Dir, stage.Outputs = fmt.Sprint("stage-", n), map[string]string{}
	if err := s.checkSharedFiles(installation.Delivered); err != nil {
		return nil, err
	}
	if err := s.changeServer(stage, before); err != nil {
		return nil, err
	}
	s.describe(stage)
	if err := s.changePlugin(stage, before); err != nil {
		return nil, err
	}
	return stage, s.addOutputs(stage)
}

// describe fills in how the stage's plugin and providers show from outside.
func (s *stager) describe(stage *stageFiles) {
	if stage.config != "" {
		stage.Config = plan.Digest([]byte(stage.config))
	}
	p := &stage.Plugin
	if plugin, socket := stage.plugin, s.Edited.Position; plugin != nil {
		p.Args, p.Socket, p.KeyARN, p.Upstream = plugin.Flags.Args(), s.Socket, plugin.Keys[socket].String(), plugin.Upstream
		// The two projects give an alias different key ids, and today's files may not say which one runs.
		mayBeEither := plugin == s.pluginAt(0) && !current.SurelyOurs(s.base)
		if !mayBeEither || !plugin.Config.Keys[socket].Name.IsAlias() {
			p.KeyID = plugin.KeyID(socket)
		}
		if !s.Target.Unit {
			p.Image = plugin.Program
		}
	}
	if s.Target.Unit {
		p.Unit = path.Base(s.ManifestPath)
	}
	for i, rule := range stage.step.Rules {
		described := plan.RuleSummary{Resources: rule.Resources, Affected: s.Route.Affected[i]}
		for _, provider := range rule.Providers {
			entry := plan.ProviderSummary{Kind: provider.Kind, Name: provider.Name}
			if provider.Kind == encconfig.KMSv2 && provider.Socket == s.Edited {
				entry.KeyID = p.KeyID
			}
			described.Providers = append(described.Providers, entry)
		}
		stage.Rules = append(stage.Rules, described)
	}
}

// addOutputs gathers the files of a stage's folder.
func (s *stager) addOutputs(stage *stageFiles) error {
	r := newRenderer(stage.installation)
	add := func(name, content string) {
		// The operator's own documents may hold secrets of any kind.
		own := s.Today.Installer != nil && len(stage.outputs) == 0 || name == s.server.name
		stage.outputs = append(stage.outputs, Output{name, content, own || name == ConfigFile || plan.HoldsSecret([]byte(content))})
	}
	name, document, err := s.installerDocument(stage, r)
	if err != nil {
		return err
	}
	if name != "" {
		add(name, document)
	}
	if !s.Target.Embeds {
		if stage.plugin != nil {
			add(s.programName(), stage.program)
		}
		for _, d := range stage.installation.deliveries() {
			add(d.Name, d.Content)
		}
		for _, other := range s.Today.Others() { // for check, which follows every provider to its plugin
			name := "unchanged-" + path.Base(other.Source.Path)
			if other.Pod != nil && other.Name() != s.base.Name() && !slices.ContainsFunc(stage.outputs, func(f Output) bool { return f.Name == name }) {
				add(name, current.Text(other.Pod.Node))
			}
		}
	}
	if stage.config != "" {
		add(ConfigFile, stage.config)
	}
	if s.server.text != "" && !s.Target.ReplacesNodes() {
		edited := []byte(s.server.text)
		if s.server.editable {
			if edited, err = (plan.File{Path: s.server.file, Edit: &stage.edit}).Render(edited); err != nil {
				return err
			}
		}
		add(s.server.name, "# One node's copy, for reference: other nodes have their own addresses.\n"+string(edited))
	}
	if stage.Purpose == plan.Today {
		return nil
	}
	for _, name := range stage.installation.policyFiles() {
		content, err := r.content(name)
		if err != nil {
			return err
		}
		add(name, content)
	}
	return nil
}

// Load reads generated files as check does.
func Load(files []Output, options deployment.Options, report *finding.Report) deployment.Result {
	var inputs []deployment.Input
	for _, f := range files {
		inputs = append(inputs, deployment.Input{Name: "/stage/" + f.Name, Content: strings.NewReader(f.Content)})
	}
	return deployment.Load(inputs, options, report)
}

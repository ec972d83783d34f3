package render

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/route"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/today"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
)

// stageFiles is a stage with the files of its folder.
type stageFiles struct {
	plan.Stage
	step            route.Step
	plan            *Plan
	program, config string // the plugin's pod or unit, and the EncryptionConfiguration
	edit            plan.Edit
	outputs         []File
}

// stage makes step n of the route. There is none before today.
func (s *stager) stage(n int, before *stageFiles) (*stageFiles, error) {
	step := s.route.Steps[n]
	stage := &stageFiles{step: step, plan: s.planAt(n)}
	stage.Stage = plan.Stage{Purpose: step.Purpose, Summary: s.route.Summary(n), Prove: step.Prove, Rewrite: step.Rewrite}
	if n == 0 {
		s.todaysPlugin(stage)
		s.todaysServer(stage)
		s.describe(stage)
		return stage, nil
	}
	stage.Dir = fmt.Sprint("stage-", n)
	if err := s.changeServer(stage, before); err != nil {
		return nil, err
	}
	s.describe(stage)
	if err := s.changePlugin(stage, before); err != nil {
		return nil, err
	}
	return stage, s.addOutputs(stage)
}

// planAt returns what the templates need for step n.
func (s *stager) planAt(n int) *Plan {
	p, plugin := s.Plan, s.route.Steps[n].Plugin
	if plugin == nil {
		return &p
	}
	p.delivered = map[string]delivery{}
	old := s.route.Steps[0].Plugin
	if old == nil {
		old = &route.Plugin{}
	}
	for name, file := range map[string]struct {
		content string
		asToday bool
	}{
		RecipientsFile: {plugin.Recipients, plugin.RecipientsDigest == old.RecipientsDigest},
		KEKFile:        {kekText(plugin.KEKs), reflect.DeepEqual(plugin.KEKs, old.KEKs)},
		CABundleFile:   {plugin.Environment.CABundle, false},
	} {
		switch held, isHeld := s.held[name]; {
		case file.content == "":
		case !isHeld:
			p.deliver(name, file.content)
		case file.asToday:
			p.delivered[name] = held
		default:
			p.delivered[name] = delivery{name, held.path, file.content}
		}
	}
	p.setPolicies(plugin.Config().RoleARN, s.grantsOf(plugin))
	if n == 0 || s.narrowsPolicy(n) {
		return &p
	}
	for _, step := range s.route.Steps {
		if step.Plugin == nil {
			continue
		}
		other := Plan{}
		other.setPolicies(step.Plugin.Config().RoleARN, s.grantsOf(step.Plugin))
		p.KeyPolicy, p.NodePolicy = p.KeyPolicy.including(other.KeyPolicy), p.NodePolicy.including(other.NodePolicy)
		if p.RoleName == "" { // the nodes' own role is to read what another one wrote
			p.NodePolicy = p.NodePolicy.including(other.KeyPolicy)
		}
	}
	return &p
}

// narrowsPolicy reports whether the policy of step n grants only what that step needs.
// A policy changes for all nodes at once, while some are a stage behind. So it
// narrows only after a stage that already writes as the last one does.
func (s *stager) narrowsPolicy(n int) bool {
	step := s.route.Steps[n]
	// Another plugin may rely on today's grant, and so may a socket whose key has another name.
	shared := len(s.now.Others) > 0 || slices.ContainsFunc(step.Plugin.OtherKeys(), lacksARN)
	// What is not rewritten may be under a key that the flags no longer name.
	needed := !s.route.RewritesAll && len(s.route.RetiredKeys(nil)) > 0
	return n > 1 && step.Purpose == plan.Forget && !shared && !needed
}

func (s *stager) grantsOf(plugin *route.Plugin) []Statement {
	arns := []keyname.Name{plugin.Key}
	if plugin.Key == s.arns[0] {
		arns = s.arns
	}
	daemon := plugin.Config()
	policy := allow(grants(daemon, daemon.Keys[plugin.Socket], arns)...)
	for _, key := range plugin.OtherKeys() {
		if !lacksARN(key) {
			policy = policy.including(allow(grants(daemon, key, []keyname.Name{key.Name})...))
		}
	}
	return policy.Statement
}

// lacksARN reports whether a policy cannot name a key as the flags do.
func lacksARN(key config.Key) bool { return !key.Name.IsKeyARN() }

// describe fills in how the stage's plugin and providers show from outside.
func (s *stager) describe(stage *stageFiles) {
	if stage.config != "" {
		stage.Config = plan.Digest([]byte(stage.config))
	}
	keyID := ""
	if plugin := stage.step.Plugin; plugin != nil {
		daemon, running := plugin.Config(), s.now.Plugin
		ours := !plugin.Upstream && (running == nil || surelyOurs(running) || plugin.Program != programOf(running) || usesOurFlags(plugin.Flags))
		// The projects give an alias different key ids.
		if ours || plugin != s.route.Steps[0].Plugin || !daemon.Keys[plugin.Socket].Name.IsAlias() {
			keyID = plugin.KeyID()
		}
		p := &stage.Plugin
		p.Args, p.Socket, p.KeyARN, p.KeyID, p.Upstream = plugin.Flags.Args(), s.Socket, plugin.Key.String(), keyID, plugin.Upstream
		if p.Image = plugin.Program; s.target.Unit {
			p.Image = ""
		}
	}
	if s.target.Unit {
		stage.Plugin.Unit = path.Base(s.manifestPath)
	}
	for i, rule := range stage.step.Rules {
		described := plan.Rule{Resources: rule.Resources, Affected: s.route.Affected[i]}
		for _, provider := range rule.Providers {
			described.Providers = append(described.Providers, plan.Provider{Kind: provider.Kind, Name: provider.Name})
			if provider.Kind == plan.KMSv2 && provider.Served == route.OnSocket {
				described.Providers[len(described.Providers)-1].KeyID = keyID
			}
		}
		stage.Rules = append(stage.Rules, described)
	}
}

func (s *stager) programName() string {
	if s.target.Unit {
		return UnitFile
	}
	return PodFile
}

func (s *stager) holdsSecret(text string) bool { return plan.HoldsSecret([]byte(text)) }

// heldFile describes a file that a node has today.
func (s *stager) heldFile(name, onNode, content string) plan.File {
	return plan.File{Path: onNode, Name: name, Digest: plan.Digest([]byte(content)), Secret: s.holdsSecret(content)}
}

// newFile describes a file to put in place of one that reads as was.
func (s *stager) newFile(f NodeFile, content, was string) (plan.File, error) {
	file := s.heldFile(f.Name, f.Path, content)
	file.Mode, file.Group, file.Secret = f.Mode, f.Group, file.Secret || s.holdsSecret(was)
	file.Content, _ = plan.Conceal(content, []byte(was))
	_, err := file.Render([]byte(was))
	return file, err
}

func (s *stager) todaysPlugin(stage *stageFiles) {
	stage.program = s.baseText
	if s.now.Plugin == nil {
		stage.Plugin.Files = []plan.File{{Path: s.manifestPath, Absent: true}}
		return
	}
	for _, d := range stage.plan.deliveries() {
		stage.Plugin.Files = append(stage.Plugin.Files, s.heldFile(d.name, d.path, d.content))
	}
	onNode := s.manifestPath
	if unit := s.base.Unit; unit != nil {
		for _, file := range unit.EnvironmentFiles() {
			if data, err := s.now.File(file); err == nil {
				stage.Plugin.Files = append(stage.Plugin.Files, s.heldFile("", file, string(data)))
			}
		}
		if onNode = today.UnitPath(s.base.Source); onNode != s.manifestPath {
			stage.Plugin.Files = append(stage.Plugin.Files, plan.File{Path: s.manifestPath, Absent: true})
		}
	} else {
		stage.Plugin.Revision = s.base.Pod.Get("metadata", "annotations", plan.RevisionAnnotation).Text()
	}
	stage.Plugin.Files = append(stage.Plugin.Files, s.heldFile(s.programName(), onNode, s.baseText))
}

// revision is a short digest of what a pod starts with.
func revision(parts ...string) string {
	return fmt.Sprintf("%.6x", sha256.Sum256([]byte(strings.Join(parts, "\x00"))))
}

func (s *stager) changePlugin(stage, before *stageFiles) (err error) {
	plugin := stage.step.Plugin
	// An installer replaces a node only if its own document changes, which the EncryptionConfiguration may not be part of.
	if plugin == before.step.Plugin && !s.target.Kops && !s.target.embeds {
		stage.program, stage.Plugin.Component = before.program, before.Plugin.Component
		stage.Plugin.Restart = plan.Unchanged
		return nil
	}
	parts := []string{before.Plugin.Revision, stage.Dir, plugin.Program, fmt.Sprint(plugin.Flags), stage.Config}
	for _, d := range stage.plan.deliveries() {
		file, err := s.newFile(d.nodeFile(), d.content, "")
		if err != nil {
			return err
		}
		stage.Plugin.Files, parts = append(stage.Plugin.Files, file), append(parts, d.content)
	}
	manifest := NodeFile{Name: s.programName(), Path: s.manifestPath, Mode: "0600", Group: "root"}
	if s.target.Unit {
		stage.Plugin.Restart, manifest.Mode = plan.BySystemd, "0644"
		stage.program, err = s.editUnit(plugin)
	} else {
		stage.Plugin.Restart, stage.Plugin.Revision = plan.ByKubelet, revision(parts...)
		stage.program, err = s.editPod(stage)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", s.base.Pos, err)
	}
	was := s.baseText
	if s.now.Plugin == nil {
		was = ""
	}
	file, err := s.newFile(manifest, stage.program, was)
	stage.Plugin.Files = append(stage.Plugin.Files, file)
	return err
}

// addOutputs gathers the files of a stage's folder.
func (s *stager) addOutputs(stage *stageFiles) error {
	r := newRenderer(stage.plan)
	add := func(name, content string) {
		// The operator's own documents may hold tokens, or keys in base64.
		own := s.now.Installer != nil && len(stage.outputs) == 0 || name == s.server.name
		stage.outputs = append(stage.outputs, File{name, content, own || name == ConfigFile || s.holdsSecret(content) || s.hasProxyPassword()})
	}
	name, document, err := s.installerDocument(stage, r)
	if err != nil {
		return err
	}
	if name != "" {
		add(name, document)
	}
	if !s.target.embeds {
		add(s.programName(), stage.program)
		for _, d := range stage.plan.deliveries() {
			add(d.name, d.content)
		}
		for _, other := range s.now.Others { // for check, which follows every provider to its plugin
			name := "unchanged-" + path.Base(other.Source.Path)
			if other.Pod != nil && other.Name() != s.base.Name() && !slices.ContainsFunc(stage.outputs, func(f File) bool { return f.Name == name }) {
				add(name, today.Text(other.Pod.Node))
			}
		}
	}
	add(ConfigFile, stage.config)
	if s.server.text != "" && !s.target.Kops && !s.target.embeds {
		edited, err := plan.File{Path: s.server.file, Edit: &stage.edit}.Render([]byte(s.server.text))
		if err != nil {
			return err
		}
		add(s.server.name, "# One node's copy, for reference: other nodes have their own addresses.\n"+string(edited))
	}
	for _, name := range stage.plan.policyFiles() {
		content, err := r.content(name)
		if err != nil {
			return err
		}
		add(name, content)
	}
	return nil
}

func changedVariables(base *deployment.Plugin, plugin *route.Plugin) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(plugin.Environment.Variables)), func(name string) bool {
		value, set := base.Env[name]
		return set && value == plugin.Environment.Variables[name]
	})
}

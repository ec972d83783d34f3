package render

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/route"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/today"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
)

// Staged is what generate --from writes.
type Staged struct {
	// Files end with the steps. If nothing is to change, there are only those and the plan.
	Files    []File
	Warnings []string
}

// stager turns a route into files.
type stager struct {
	*planner
	now   *today.Cluster
	route route.Route
	// base is the pod or unit that each stage's is an edit of: today's, or a generated one.
	base     *deployment.Plugin
	baseText string
	// held are the files that the plugin reads today.
	held     map[string]delivery
	server   server
	warnings []string
}

// Stages plans the way from today's files to what the options ask for.
func Stages(t Target, given *Options, inputs []deployment.Input) (*Staged, error) {
	o := *given
	var versions deployment.Options
	versions.Kubernetes, _ = releases.ParseVersion(o.Kubernetes) // readVersions reports a mistake
	versions.Kops, _ = releases.ParseVersion(o.Kops)
	now, err := today.Read(inputs, versions)
	if err != nil {
		return nil, err
	}
	if err := fits(t, now); err != nil {
		return nil, err
	}
	if o.Kubernetes == "" && !now.Kubernetes.IsZero() {
		o.Kubernetes = now.Kubernetes.String()
	}
	inherit(&o, t, now)
	s := &stager{planner: newPlanner(t, &o), now: now}
	s.readVersions()
	wish := route.Wish{DefaultKind: plan.KMSv1, Prune: o.Prune}
	if s.KMSv2 {
		wish.DefaultKind = plan.KMSv2
	}
	// As for a new cluster, naming a release that has KMS v1 off asks for v2.
	if o.KMSAPI != "" || given.Kubernetes != "" && s.KMSv2 {
		wish.Kind = wish.DefaultKind
	}
	start := route.State{Rules: now.Rules}
	if now.Plugin == nil {
		err = s.readNewPlugin()
	} else {
		start.Plugin, err = s.readRunningPlugin()
	}
	if err != nil {
		return nil, err
	}
	wish.Plugin = s.wanted(now.Socket)
	if s.route, err = route.Find(start, wish); err != nil {
		return nil, err
	}
	if err := s.checkRoute(); err != nil {
		return nil, err
	}
	return s.files()
}

// fits refuses a target that is not how today's cluster is installed.
func fits(t Target, now *today.Cluster) error {
	installer := deployment.Direct
	if now.Installer != nil {
		installer = now.Installer.Installer
	}
	switch plugin := now.Plugin; {
	case installer == deployment.Kops && !t.Kops:
		return errors.New(now.Installer.File() + " is a kops Cluster; use the target kops or terraform")
	case installer == deployment.ClusterAPI && t.Name != ClusterAPI:
		return errors.New(now.Installer.File() + " is a KubeadmControlPlane; use the target " + ClusterAPI)
	case installer == deployment.Kubeadm && t.Kops:
		return errors.New(now.Installer.File() + " is kubeadm's; use the target kubeadm")
	case t.Kops && t.embeds && installer != deployment.Kops:
		return errors.New("no kops Cluster is among the files; add the output of 'kops get cluster -o yaml' to --from")
	case t.Name == ClusterAPI && installer != deployment.ClusterAPI:
		return errors.New("no KubeadmControlPlane is among the files; add its manifest to --from")
	case plugin == nil:
	case plugin.Pod == nil && (!t.Unit || plugin.Source.File != nil):
		return errors.New(plugin.Pos.File + " runs the plugin as a service; use the target systemd, with a node's own files")
	case plugin.Pod != nil && t.Unit:
		return errors.New(plugin.Pos.File + " runs the plugin as a pod; use the target pod or kubeadm")
	case t.embeds && (plugin.Source.File == nil || plugin.Source.File.Group != ""):
		return errors.New("the plugin's pod is not among the files of " + now.Installer.File() + " itself; first move it there")
	}
	return nil
}

// inherit puts the node's environment before the options, where the plugin has none of its own.
func inherit(o *Options, t Target, now *today.Cluster) {
	env, seLinux := inheritedEnvironment(now)
	o.SELinux = o.SELinux || seLinux && !t.Unit
	own := func(name string) bool {
		return slices.ContainsFunc(o.Env, func(pair string) bool { return strings.HasPrefix(strings.ToUpper(pair), name+"=") }) ||
			now.Plugin != nil && cmp.Or(now.Plugin.Env[name], now.Plugin.Env[strings.ToLower(name)]) != ""
	}
	if !own(httpsProxy[0]) {
		o.Env = slices.Concat(env, o.Env)
	}
}

func (s *stager) readNewPlugin() error {
	if s.options.ToUpstream {
		return errors.New("--to-upstream: no plugin is among today's files")
	}
	s.readServerUser()
	s.manifestPath = path.Join(s.manifestsDir(), PodFile)
	if err := s.readInstallation(); err != nil {
		return err
	}
	name := PodFile
	if s.target.Unit {
		name, s.manifestPath = UnitFile, path.Join(deployment.UnitDirs[0], UnitFile)
	}
	var err error
	if s.baseText, err = newRenderer(&s.Plan).content(name); err != nil {
		return err
	}
	loaded := load([]File{{Name: name, Content: s.baseText}}, deployment.Options{}, new(finding.Report))
	if len(loaded.Nodes) == 0 {
		return errors.New("--binary: kmsctl would not know that program for the plugin; give it a name with aws-encryption-provider in it")
	}
	s.base = loaded.Nodes[0].Plugins[0]
	return s.now.CheckUnused(s.base)
}

// readServerUser shares a new plugin's socket with a kube-apiserver that is not root.
func (s *stager) readServerUser() {
	server := s.now.APIServer()
	switch {
	case server == nil || s.target.Kops:
	case server.User.IsRoot() && s.Rootless:
		s.refuse("rootless", "kube-apiserver runs as root today, and a plan does not change its user", "leave the flag out, or first make that change by itself")
	case server.User.IsRoot():
	case s.target.embeds: // new machines get the group that the plan names
		s.Rootless = true
	default:
		s.Rootless = true
		s.flags.setDefault("socket-group", server.User.Group)
	}
}

func (s *stager) manifestsDir() string {
	return path.Join("/", cmp.Or(s.options.ManifestsDir, releases.ManifestsDir))
}

func (s *stager) readRunningPlugin() (*route.Plugin, error) {
	old, err := s.readRunning(s.now)
	if err != nil {
		return nil, err
	}
	s.held = maps.Clone(s.delivered)
	if s.readChange(s.now, old); len(s.problems) > 0 {
		return nil, s.problems
	}
	if s.base = s.now.Plugin; s.base.Pod != nil {
		s.baseText, s.manifestPath = today.Text(s.base.Pod.Node), s.now.ManifestPath(s.base.Source, s.manifestsDir(), PodFile)
		return old, nil
	}
	text, err := deployment.ReadFile(s.base.Source.Path)
	s.baseText, s.manifestPath = string(text), today.OwnUnitPath(s.base.Source)
	return old, err
}

func (s *stager) final() route.Step { return s.route.Steps[len(s.route.Steps)-1] }

// checkRoute refuses, or warns of, what only the whole route shows.
func (s *stager) checkRoute() error {
	if err := s.now.CheckRules(); err != nil && slices.Contains(s.route.Affected, true) {
		return err
	}
	final := s.final()
	writer := final.Rules[route.SecretsRule(final.Rules)].Providers[0]
	if s.given(RecipientsFlag) && writer.Kind != plan.KMSv2 {
		s.refuseRecipients()
		return s.problems
	}
	if first := s.route.Steps[0].Rules; final.Plugin.Recipients != "" && writer.Kind != plan.KMSv2 && first[route.SecretsRule(first)].Providers[0].Kind == plan.KMSv2 {
		return errors.New("--kms-api: Secrets have recovery copies today, and only KMS v2 stores one; stay on v2, or add --" + RecipientsFlag + "= to give them up")
	}
	if err := s.checkSharedFiles(); err != nil {
		return err
	}
	if writer.Kind == plan.KMSv1 && s.options.KMSAPI == "" && s.Kubernetes.AtLeast(releases.KMSv2Usable) {
		s.warn("kms-api", "Secrets stay on KMS v1, which Kubernetes "+releases.KMSv1Disabled.Short()+" turns off", "add --kms-api v2 to move them")
	}
	if running := s.now.Plugin; running != nil {
		daemon, _ := config.Parse(final.Plugin.Flags.Args())
		s.addWarnings(daemon)
		for _, key := range final.Plugin.OtherKeys() {
			if lacksARN(key) {
				s.warn("key", "the plan's IAM policy cannot name another socket's key, "+key.Name.String(), "keep the statement that grants it today")
			}
		}
		needsOurs := slices.ContainsFunc(s.route.Steps, func(step route.Step) bool {
			return step.Plugin.Program == programOf(running) && usesOurFlags(step.Plugin.Flags)
		})
		labelled := running.Pod != nil && running.Pod.Get("metadata", "labels").Has("app.kubernetes.io/name")
		if needsOurs && !surelyOurs(running) && !labelled {
			s.warn("image", "the plan takes "+programOf(running)+" for this project's build; kubernetes-sigs/aws-encryption-provider would not start",
				"if it is that one, name this project's with --image or --binary")
		}
	}
	return nil
}

// checkSharedFiles refuses to change or drop a file that another plugin reads, since no stage follows that one.
func (s *stager) checkSharedFiles() error {
	if len(s.now.Others) == 0 {
		return nil
	}
	last := s.planAt(len(s.route.Steps) - 1)
	for _, other := range s.now.Others {
		for _, file := range []string{other.Config.KEKFile, other.Config.RecoveryRecipientsFile} {
			place, _, mounted := other.Mounts.Resolve(file)
			for _, name := range []string{KEKFile, RecipientsFile} {
				was, now := s.held[name], last.delivered[name]
				if file != "" && mounted && was != now && place.Path == cmp.Or(was.path, now.path) {
					return fmt.Errorf("%s: this plugin reads %s too, which the plan would change; first give it a copy of its own", other.Pos, place.Path)
				}
			}
		}
	}
	return nil
}

func (s *stager) files() (*Staged, error) {
	made := &plan.Plan{
		Version: plan.Version, Target: s.target.Name, Kubernetes: s.Kubernetes.String(), ReplacesNodes: s.target.Kops || s.target.embeds,
		Changes: s.route.Changes(), FirstEncryption: s.route.EncryptsPlaintext(), RetiredKeys: s.route.RetiredKeys(s.now.OtherKeys()),
	}
	if s.hasProxyPassword() && (s.now.Plugin == nil || s.now.Plugin.Env["HTTPS_PROXY"] != s.Env["HTTPS_PROXY"]) {
		s.warn("env", "the proxy's password is new to the plugin's files, so the plan and rollout's scripts carry it", "prefer a proxy that admits the nodes by address")
	}
	if err := s.readServer(); err != nil {
		return nil, err
	}
	staged := &Staged{}
	var before *stageFiles
	for n := range s.route.Steps {
		stage, err := s.stage(n, before)
		if err != nil {
			return nil, err
		}
		if n > 0 {
			if err := s.checkStage(stage); err != nil {
				return nil, err
			}
			stage.Outputs = map[string]string{}
			for _, f := range stage.outputs {
				stage.Outputs[f.Name] = plan.Digest([]byte(f.Content))
				staged.Files = append(staged.Files, File{path.Join(stage.Dir, f.Name), f.Content, f.Private})
			}
		}
		before, made.Stages = stage, append(made.Stages, stage.Stage)
		if last := &made.Stages[n]; made.ReplacesNodes {
			last.Plugin.Files, last.Plugin.Restart, last.APIServer = nil, plan.Unchanged, plan.Component{}
		}
	}
	text, err := made.Marshal()
	if err != nil {
		return nil, err
	}
	steps, err := s.steps(made)
	staged.Files = append(staged.Files, File{plan.PlanFile, text, s.hasProxyPassword()}, File{Name: StepsFile, Content: steps})
	for _, warning := range s.Warnings {
		staged.Warnings = append(staged.Warnings, warning.String())
	}
	staged.Warnings = append(staged.Warnings, s.warnings...)
	return staged, err
}

func load(files []File, options deployment.Options, report *finding.Report) deployment.Result {
	var inputs []deployment.Input
	for _, f := range files {
		inputs = append(inputs, deployment.Input{Name: "/stage/" + f.Name, Content: strings.NewReader(f.Content)})
	}
	return deployment.Load(inputs, options, report)
}

// checkStage has check judge a stage. An error that today's files have too is only a warning.
func (s *stager) checkStage(stage *stageFiles) error {
	options := deployment.Options{Kubernetes: s.Kubernetes}
	if s.options.Kops != "" {
		options.Kops = s.Kops
	}
	var report finding.Report
	check.Run(load(stage.outputs, options, &report), options, &report)
	for _, f := range report.Findings {
		// Terraform's stage has no Cluster, in which check would see the gate.
		if f.Severity != finding.Error || f.ID == finding.KMSv1Disabled && s.server.hasGate {
			continue
		}
		text := f.Message + "; " + f.Fix
		inherited := slices.ContainsFunc(s.now.Findings, func(old finding.Finding) bool { return old.ID == f.ID && old.Severity == f.Severity })
		if !inherited || f.ID == finding.IdentityFirst {
			return fmt.Errorf("%s of %s would not work: %s", path.Base(f.File), stage.Dir, text)
		}
		if text = "check fails on today's files, and so on the stages: " + text; !slices.Contains(s.warnings, text) {
			s.warnings = append(s.warnings, text)
		}
	}
	return nil
}

// stepsData is what the template of a plan's steps needs.
type stepsData struct {
	*Plan
	Staged *plan.Plan
	Grant  *Plan // as in the first stage
	Kept   []string
}

func (s *stager) steps(made *plan.Plan) (string, error) {
	data := stepsData{Plan: &s.Plan, Staged: made, Grant: s.planAt(min(1, len(made.Stages)-1)), Kept: s.route.Kept()}
	var text strings.Builder
	err := newRenderer(&s.Plan).templates.ExecuteTemplate(&text, "staged-steps.tmpl", data)
	return text.String(), err
}

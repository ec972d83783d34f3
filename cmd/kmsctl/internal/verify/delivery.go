package verify

import (
	"path"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
)

// checkDescription holds what plan.json says of each stage, by which rollout
// proves and rewrites, to what the stage's files do.
func (j *judge) checkDescription() {
	for _, s := range j.stages {
		if !s.hasFolder() {
			continue
		}
		described := s.described.SummarizedRules()
		for _, resource := range j.resources {
			same := func(a, b encconfig.Provider) bool { return a.Same(b) }
			if !slices.EqualFunc(described.ProvidersFor(resource, j.release), s.providers(resource), same) {
				j.faultf("%s gives %s other providers than the files of %s do", plan.PlanFile, encconfig.Entry(resource), s)
			}
		}
		if p := s.plannedPlugin(); p != nil {
			j.checkDescribedPlugin(s, p)
		}
	}
}

func (j *judge) checkDescribedPlugin(s *stage, p *plugin) {
	described := s.described.Plugin
	flags, err := config.Parse(described.Args)
	if err != nil {
		j.faultf("the daemon would refuse the flags that %s gives for %s: %v", plan.PlanFile, s, err)
		return
	}
	if differ := flags.Differences(p.config, config.Every); len(differ) > 0 {
		j.faultf("%s and the files of %s differ in the plugin's --%s", plan.PlanFile, s, strings.Join(differ, ", --"))
	}
	for _, socket := range p.sockets {
		if id := socket.keyID(socket.key); socket.described && described.KeyID != "" && described.KeyID != id {
			j.faultf("%s expects the key id %s in %s, whose files give %s", plan.PlanFile, described.KeyID, s, id)
		}
	}
}

// checkDelivery judges whether a stage's files reach the nodes, and are taken up there.
func (j *judge) checkDelivery(before, s *stage) {
	if p := s.plannedPlugin(); p != nil && (s.installer != nil || !j.plan.ReplacesNodes) {
		for _, file := range []string{p.config.KEKFile, p.config.RecoveryRecipientsFile} {
			place, _, _ := p.files.Mounts.Resolve(file)
			if _, delivered := s.delivered(place.Path); file != "" && !delivered {
				j.faultf("the plugin of %s reads %s, which the stage does not put on the nodes", s, file)
			}
		}
	}
	if j.plan.ReplacesNodes {
		j.checkInstaller(before, s)
		return
	}
	j.checkPlacedFiles(before, s)
	j.checkPluginRestarts(before, s)
	j.checkServerRestarts(before, s)
}

// packageDirs belong to the package manager, whose next upgrade replaces what is there.
var packageDirs = []string{"/usr/lib", "/lib"}

// checkPlacedFiles holds the files in plan.json, which rollout places, to those in the folder.
func (j *judge) checkPlacedFiles(before, s *stage) {
	for _, file := range s.described.Files() {
		if writes(before, file) && slices.ContainsFunc(packageDirs, func(dir string) bool { return isBelow(dir, file.Path) }) {
			j.faultf("%s writes %s, which an upgrade of its package would replace", s, file.Path)
		}
		shown, isShown := s.files[file.Name]
		if !isShown || file.Edit != nil {
			continue
		}
		placed, err := shown, error(nil)
		if file.Content != "" {
			placed, err = file.Render(j.secretsSource(s, file))
		}
		if err != nil || !file.Matches(shown) || !plan.Same(placed, shown) {
			j.faultf("%s would not make %s as %s shows it", plan.PlanFile, file.Path, path.Join(s.described.Dir, file.Name))
		}
	}
	for _, p := range s.plugins {
		name := path.Base(p.files.Source.Path)
		placed := slices.ContainsFunc(s.described.Plugin.Files, func(f plan.File) bool { return f.Name == name })
		if was, known := before.files[name]; !placed && (p.planned || known && !plan.Same(was, s.files[name])) {
			j.faultf("%s does not put %s on the nodes", s, name)
		}
	}
	j.checkConfigIsPlaced(s)
}

func isBelow(dir, file string) bool {
	_, below := deployment.Below(dir, file)
	return below
}

// writes reports whether placing a file changes the node's.
func writes(before *stage, file plan.File) bool {
	if file.Edit != nil {
		return file.Edit.NewFlag || file.Edit.DropKMSv1Gate
	}
	same := func(was plan.File) bool {
		return was.Path == file.Path && was.Absent == file.Absent && was.Digest == file.Digest
	}
	return !slices.ContainsFunc(before.described.Files(), same)
}

// secretsSource returns the file from which a node takes the secrets of a stage's: the one that it replaces.
func (j *judge) secretsSource(s *stage, file plan.File) []byte {
	if before := j.stages[s.number-1]; before.files[file.Name] != nil {
		return before.files[file.Name]
	}
	return s.files[file.Name]
}

// checkConfigIsPlaced follows kube-apiserver's flag to the file that the stage places.
func (j *judge) checkConfigIsPlaced(s *stage) {
	name := path.Base(s.config.Source.Path)
	i := slices.IndexFunc(s.described.APIServer.Files, func(f plan.File) bool { return f.Name == name })
	if i < 0 || !plan.HasDigest(s.files[name], s.described.Config) {
		j.faultf("%s does not put the EncryptionConfiguration of its folder on the nodes", s)
		return
	}
	placed := s.described.APIServer.Files[i]
	if s.server == nil {
		return
	}
	flag, _ := s.server.ConfigFlag()
	place, _, _ := s.server.Mounts.Resolve(flag.Text)
	if s.server.AllKnown() && (s.server.Unit == nil || flag.Text != "") && place.Canonical() != (deployment.Place{Path: placed.Path}).Canonical() {
		j.faultf("%s puts the EncryptionConfiguration at %s, which kube-apiserver does not read", s, placed.Path)
	}
	isNew := slices.ContainsFunc(j.today().described.APIServer.Files, func(f plan.File) bool { return f.Path == placed.Path && f.Absent })
	if isNew && !s.server.User.IsRoot() && !s.server.User.Overrides && strings.HasSuffix(placed.Mode, "00") {
		j.faultf("%s gives %s the mode %s, so that user %s of kube-apiserver cannot read it", s, placed.Path, placed.Mode, s.server.User.Name)
	}
	for _, file := range s.described.APIServer.Files {
		if own := s.files[path.Base(s.server.Pos.File)]; file.Edit != nil && s.isServersOwnFile() && !file.Matches(own) {
			j.faultf("%s would not edit %s as the folder of %s shows it", plan.PlanFile, file.Path, s)
		}
	}
}

func (s *stage) isServersOwnFile() bool { return s.server.Pod != nil || s.server.Unit != nil }

func (j *judge) checkPluginRestarts(before, s *stage) {
	now := s.described.Plugin
	changed := slices.ContainsFunc(now.Files, func(f plan.File) bool { return writes(before, f) })
	was := before.plannedPlugin()
	switch p := s.plannedPlugin(); {
	case p == nil && was != nil && !slices.ContainsFunc(now.Files, func(f plan.File) bool { return f.Absent }):
		j.faultf("%s has no plugin, and does not take it off the nodes", s)
	case !changed:
	case now.Restart == plan.Unchanged:
		j.faultf("%s changes the plugin's files, and does not restart it", s)
	case p != nil && p.files.Pod != nil:
		manifest := slices.IndexFunc(now.Files, func(f plan.File) bool { return f.Name == path.Base(p.files.Source.Path) })
		if manifest >= 0 && !writes(before, now.Files[manifest]) {
			j.faultf("%s changes a file that the plugin reads, and not its pod, so the kubelet does not restart it", s)
		}
	}
	if was == nil || s.plannedPlugin() == nil || was.files.Pod == nil {
		return
	}
	for _, file := range before.described.Plugin.Files {
		if moved := func(f plan.File) bool { return f.Name == file.Name && f.Path != file.Path }; file.Name == path.Base(was.files.Source.Path) && slices.ContainsFunc(now.Files, moved) {
			j.faultf("%s puts the plugin's pod beside %s, so the kubelet may run either", s, file.Path)
		}
	}
}

func (j *judge) checkServerRestarts(before, s *stage) {
	now := s.described.APIServer
	if !slices.ContainsFunc(now.Files, func(f plan.File) bool { return f.Edit == nil && writes(before, f) }) {
		return
	}
	revision := func(c plan.Component) string {
		if i := slices.IndexFunc(c.Files, func(f plan.File) bool { return f.Edit != nil }); i >= 0 {
			return c.Files[i].Edit.Revision
		}
		return ""
	}
	switch {
	case now.Restart == plan.Unchanged,
		now.Restart == plan.ByKubelet && (revision(now) == "" || revision(now) == revision(before.described.APIServer)),
		now.Restart == plan.ByReload && s.server != nil && s.server.AllKnown() && s.server.Unit == nil && !s.server.Reloads():
		j.faultf("%s changes the EncryptionConfiguration, and nothing makes kube-apiserver read it", s)
	}
}

package rollout

import (
	"bytes"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/node"
)

// installerPod returns the plugin's manifest in an installer's stage, and then the
// files that it reads, so that a node can rehearse its real image. It returns none
// if only the installer can complete them, or if they hold a credential.
func installerPod(dir string, stage plan.Stage) []plan.File {
	inputs, err := deployment.List([]string{dir}, nil)
	if err != nil {
		return nil
	}
	for _, installed := range deployment.Load(inputs, deployment.Options{}, new(finding.Report)).Nodes {
		for _, p := range installed.Plugins {
			var args []string
			for _, word := range p.Argv {
				args = append(args, deployment.WithUnknown(word.Text))
			}
			if p.Pod != nil && !p.Open && shareSocket(args, stage.Plugin.Args) && node.SameKeys(args, stage.Plugin.Args) {
				return filesOf(p, installed)
			}
		}
	}
	return nil
}

func filesOf(p *deployment.Plugin, installed *deployment.Node) []plan.File {
	manifest := p.Source.File
	if manifest == nil { // Terraform reads it from the folder
		data, _ := deployment.ReadFile(p.Source.Path)
		manifest = &deployment.EmbeddedFile{Content: data}
	}
	needed := []deployment.EmbeddedFile{*manifest}
	for _, read := range []string{p.Config.KEKFile, p.Config.RecoveryRecipientsFile, p.Env["AWS_CA_BUNDLE"]} {
		if path, onHost := nodefs.OnHost(p.Process, read); onHost {
			i := slices.IndexFunc(installed.Files, func(f deployment.EmbeddedFile) bool { return f.Path == path })
			if i < 0 {
				return nil
			}
			needed = append(needed, installed.Files[i])
		}
	}
	var files []plan.File
	for _, f := range needed {
		// Cluster API takes a file from a Secret, and cloud-init fills in a template.
		if len(f.Content) == 0 || bytes.Contains(f.Content, []byte("{{")) || plan.HoldsSecret(f.Content) {
			return nil
		}
		files = append(files, plan.File{Path: f.Path, Content: string(f.Content)})
	}
	return files
}

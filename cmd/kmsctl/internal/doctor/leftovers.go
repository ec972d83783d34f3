package doctor

import (
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rehearse"
)

// leftovers reports what a rollout has left on the node.
func (t tree) leftovers(report *finding.Report) {
	for _, folder := range t.Backups() {
		report.Add(finding.LeftBehind, finding.Warning, yamlfile.Pos{File: t.Name(folder)},
			"a rollout's backup is still here, with every Secret as it was stored then: in plaintext, if that was before the first encryption",
			"once that change is proven, remove it with 'sudo rm -r "+folder+"', or move it to storage that is fit for Secrets")
	}
	for _, file := range rehearse.Abandoned(t.Tree) {
		report.Add(finding.LeftBehind, finding.Warning, yamlfile.Pos{File: file},
			"a rollout that was killed has left this spare plugin, which kube-apiserver never calls",
			"run the rollout again, which removes it; or delete this file, after 'systemctl stop' if it is a unit")
	}
}

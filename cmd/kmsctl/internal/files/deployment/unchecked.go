package deployment

import (
	"bytes"
	"path"
	"regexp"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
)

// configuresEncryption matches a line, other than a comment, with which RKE2,
// k3s, Talos, cloud-init or the like sets up encryption.
var configuresEncryption = regexp.MustCompile(`(?m)^[^#\n]*(encryption[-_]provider[-_]config|secrets[-_]encryption|(aescbc|secretbox)EncryptionSecret|` +
	`kind"?: *["']?EncryptionConfig|path: *\S*encryption\S*\.(ya?ml|json))`)

// since returns what was added after p was as long as before.
func (p parts) since(before parts) parts {
	return parts{p.nodes[len(before.nodes):], p.plugins[len(before.plugins):], p.configs[len(before.configs):], p.pods[len(before.pods):], p.objects[len(before.objects):]}
}

// warnIfUnchecked says so when a file that seems to matter gave nothing to judge.
func (l *loader) warnIfUnchecked(in Input, source Source, data []byte, found parts) {
	// These hold files that are read with the installer's document.
	holdsFiles := slices.ContainsFunc(found.objects, func(o Object) bool { return o.Kind() == "Secret" || o.Kind() == "InstanceGroup" })
	if len(found.nodes)+len(found.plugins)+len(found.configs) > 0 || holdsFiles || source.Ignored() {
		return
	}
	const fix = "check what it puts on a node: run 'kmsctl doctor' there, or name kube-apiserver's manifest, the plugin's and the EncryptionConfiguration"
	text := yamlfile.Plain(data)
	describes := !in.Named && (extension(in.Name) == ".txt" || path.Base(source.Path) == plan.PlanFile || bytes.ContainsRune(text, 0))
	if match := configuresEncryption.FindIndex(text); match != nil && !describes {
		at := yamlfile.Pos{File: in.Name, Line: 1 + bytes.Count(text[:match[0]], []byte("\n"))}
		l.report.Add(finding.NotChecked, finding.Warning, at, "this file configures encryption in a form that is not read, so it was not checked", fix)
	} else if in.Named && len(found.pods)+len(found.objects) == 0 {
		l.report.Add(finding.NotChecked, finding.Warning, yamlfile.Pos{File: in.Name}, "this file holds nothing of a kind that is read, so it was not checked", fix)
	}
}

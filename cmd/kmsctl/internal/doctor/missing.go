package doctor

import (
	"errors"
	"io/fs"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

// copyNodeFiles is the cure for a node that has joined an encrypted cluster. New
// files from generate would lack the providers and keys that the stored data needs.
const copyNodeFiles = "give this node the files that the other control-plane nodes have: where you have the cluster's kubeconfig, run " +
	"'kmsctl node-files --context CONTEXT | ssh THIS_NODE sudo tar -xC /'; if no node has them, restore them from a backup"

// missingFiles reports a node that lacks the plugin, or the configuration that its kube-apiserver names.
func (t tree) missingFiles(node *deployment.Node, sockets []socket, manifests string, report *finding.Report) {
	var flag deployment.Word
	var encrypts bool
	if node.APIServer != nil {
		flag, encrypts = node.APIServer.ConfigFlag()
	}
	if encrypts {
		file, onHost := nodefs.OnHost(node.APIServer.Process, flag.Text)
		if _, err := t.ReadFile(file); onHost && errors.Is(err, fs.ErrNotExist) {
			for i, f := range report.Findings {
				if f.ID == finding.Unreadable && f.File == flag.Pos.File && f.Line == flag.Pos.Line {
					report.Findings[i].Fix = "if the flag is right, " + copyNodeFiles
				}
			}
			if len(node.Plugins) == 0 {
				report.Add(finding.Socket, finding.Error, yamlfile.Pos{File: t.Name(manifests)},
					"this node has kube-apiserver's flag for encryption, but neither the file nor a KMS plugin, as after 'kubeadm join'", copyNodeFiles)
			}
			return
		}
	}
	if len(node.Plugins) == 0 && len(sockets) == 0 {
		report.Add(finding.Socket, finding.Error, yamlfile.Pos{File: t.Name(manifests)}, "this node has no KMS plugin",
			"install one with 'kmsctl configure' or 'kmsctl generate', or test a key first with --key")
	}
}

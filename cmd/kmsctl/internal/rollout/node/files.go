package node

import (
	"errors"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
)

// kubeletConfig says where the static pods are.
const kubeletConfig = "/var/lib/kubelet/config.yaml"

var errNoAPIServer = errors.New("found no kube-apiserver among the static pods or systemd units; name only control-plane nodes, and run the script as root")

// files returns, redacted, all that a plan starts from.
func (h Host) files() ([]Copy, error) {
	installed := h.installed()
	if installed.APIServer == nil {
		return nil, errNoAPIServer
	}
	var copies []Copy
	for _, name := range append(h.Tree.ConfigurationPaths(installed), kubeletConfig) {
		file, err := h.Read(name)
		if err != nil {
			return nil, err
		}
		if file == nil {
			continue
		}
		c := Copy{Path: name, Data: file.Data, Mode: file.Mode, UID: file.UID, GID: file.GID, Redacted: plan.HoldsSecret(file.Data)}
		if c.Redacted {
			c.Data = plan.Redact(file.Data)
		}
		copies = append(copies, c)
	}
	return copies, nil
}

package node

import (
	"errors"
	"fmt"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/kekfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/recovery"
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
	if err := h.checkPublic(installed); err != nil {
		return nil, err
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

// checkPublic fails unless each file of KEKs or recipients holds only those. One
// that does not parse may hold a private key, which was put there by mistake.
func (h Host) checkPublic(installed *deployment.Node) error {
	for _, p := range installed.Plugins {
		if file, has := nodefs.OnHost(p.Process, p.Config.KEKFile); has {
			if _, err := kekfile.Load(h.Tree.Real(file)); err != nil {
				return fmt.Errorf("the plugin's --kek-file: %w", err)
			}
		}
		if file, has := nodefs.OnHost(p.Process, p.Config.RecoveryRecipientsFile); has {
			if _, err := recovery.Load(h.Tree.Real(file)); err != nil {
				return err
			}
		}
	}
	return nil
}

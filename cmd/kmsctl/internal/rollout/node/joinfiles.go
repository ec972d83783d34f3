package node

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"syscall"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
)

// awsSecret matches a credential in one of the SDK's shared files.
var awsSecret = regexp.MustCompile(`(?i)secret_access_key|session_token|security_token`)

// joinFiles answers with what a new control-plane node needs of this one, but for
// kube-apiserver's own manifest or unit, which holds the node's address.
func (h Host) joinFiles(withSecrets bool) (a Answer, err error) {
	installed := h.installed()
	if installed.APIServer == nil {
		return a, errNoAPIServer
	}
	config, found := configPath(installed)
	if !found {
		return a, errors.New("its kube-apiserver has no --encryption-provider-config, so it has no files to pass on")
	}
	if err := h.checkPublic(installed); err != nil {
		return a, err
	}
	pluginsAlone := *installed
	pluginsAlone.APIServer = nil
	names := append(h.Tree.ConfigurationPaths(&pluginsAlone), config)
	for _, p := range installed.Plugins {
		names = append(names, h.Tree.AWSFiles(p)...)
		if p.Unit != nil {
			unit := path.Base(p.Source.Path)
			a.Caveats = append(a.Caveats, "the plugin is the service "+unit+": before the node joins, install its program there and run 'systemctl enable --now "+unit+"'")
		}
		if token := p.Env["AWS_WEB_IDENTITY_TOKEN_FILE"]; token != "" {
			a.Caveats = append(a.Caveats, "the token "+token+" is left out, since each node needs its own")
		}
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		file, err := h.Read(name)
		switch {
		case err != nil:
			return a, err
		case file == nil && name == config:
			return a, fmt.Errorf("it lacks %s itself", config)
		case file == nil:
			continue
		}
		c := Copy{Path: name, Data: file.Data, Mode: file.Mode, UID: file.UID, GID: file.GID}
		// Redaction is not relied on here: nothing at all of such a file leaves.
		if c.Redacted = !withSecrets && (plan.HoldsSecret(file.Data) || awsSecret.Match(file.Data)); c.Redacted {
			c.Data = nil
		}
		if folder, unusual := h.unusualFolder(path.Dir(name)); unusual && !slices.ContainsFunc(a.Files, func(c Copy) bool { return c.Path == folder.Path }) {
			a.Files = append(a.Files, folder)
		}
		a.Files = append(a.Files, c)
	}
	return a, nil
}

// unusualFolder returns a folder whose owner or mode differs from what tar would give it.
func (h Host) unusualFolder(name string) (Copy, bool) {
	info, err := os.Lstat(h.Tree.Name(name))
	if err != nil || !info.IsDir() {
		return Copy{}, false
	}
	owner := info.Sys().(*syscall.Stat_t)
	folder := Copy{Path: name, Mode: info.Mode(), UID: int(owner.Uid), GID: int(owner.Gid)}
	return folder, folder.Mode != fs.ModeDir|0o755 || folder.UID != 0 || folder.GID != 0
}

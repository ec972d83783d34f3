package nodefs

import (
	"path"
	"strings"
)

// What kmsctl itself puts on a node.
const (
	// StateDir holds the record of a rollout's step, and its backups.
	StateDir = "/var/lib/kmsctl"
	// BackupPrefix begins the name of each backup's folder in StateDir, in every release.
	BackupPrefix = "backup-"
	// RehearsalPrefix begins the name of a spare plugin's manifest or unit, which is no part of what is installed.
	RehearsalPrefix = "kmsctl-rehearsal-"
)

// Backups returns the node's paths of the folders in which a rollout has saved etcd or its configuration.
func (t Tree) Backups() []string {
	var folders []string
	for _, name := range t.Names(StateDir) {
		if folder := path.Join(StateDir, name); strings.HasPrefix(name, BackupPrefix) && len(t.Names(folder)) > 0 {
			folders = append(folders, folder)
		}
	}
	return folders
}

package rollout

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/node"
)

// backUp saves etcd and today's configuration on the first node.
func (r *Rollout) backUp(ctx context.Context) error {
	names, err := r.names(ctx)
	if err != nil {
		return err
	}
	name := names[0]
	r.notef(name, "saving etcd and today's configuration")
	answer, err := r.ask(ctx, name, r.request(node.Backup, 0))
	if err != nil {
		return fmt.Errorf("no backup was taken: %w; mend that, or take one yourself and give --have-backup", err)
	}
	r.report.Backup = name + ":" + answer.Backup
	if !slices.Contains(r.backups[name], answer.Backup) {
		r.backups[name] = append(r.backups[name], answer.Backup)
	}
	r.notef(name, "the backup is in %s", answer.Backup)
	if !r.PlacesFiles() {
		r.Warn("the backup is lost when its node is replaced; copy it elsewhere now")
	}
	return nil
}

// tidy removes what this plan has left in the cluster: its backup, which holds
// any plaintext and local key, and then its record.
func (r *Rollout) tidy(ctx context.Context) error {
	present, err := r.names(ctx)
	if err != nil {
		return err
	}
	// A node that an installer has replaced took its backups with it.
	maps.DeleteFunc(r.backups, func(name string, _ []string) bool { return !slices.Contains(present, name) })
	own := node.BackupDir(r.Plan)
	for _, name := range slices.Sorted(maps.Keys(r.backups)) {
		if r.KeepBackup || !slices.Contains(r.backups[name], own) {
			continue
		}
		if _, err := r.ask(ctx, name, r.request(node.RemoveBackup, 0)); err != nil {
			return fmt.Errorf("the backup was not removed: %w", err)
		}
		r.backups[name] = slices.DeleteFunc(r.backups[name], func(folder string) bool { return folder == own })
		r.report.BackupRemoved = true
	}
	if r.record == nil {
		return nil
	}
	if err := r.API.SaveRecord(ctx, nil); err != nil {
		return fmt.Errorf("the ConfigMap kube-system/%s was not removed: %w", recordName, err)
	}
	return nil
}

// backupsLeft returns each backup on the nodes, of any plan, as NODE:FOLDER.
func (r *Rollout) backupsLeft() []string {
	left := []string{}
	for _, name := range slices.Sorted(maps.Keys(r.backups)) {
		for _, folder := range r.backups[name] {
			left = append(left, name+":"+folder)
		}
	}
	return left
}

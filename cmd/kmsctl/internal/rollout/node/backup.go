package node

import (
	"context"
	"errors"
	"os"
	"path"
	"path/filepath"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/backup"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/census"
)

// BackupDir returns the folder of a plan's backup.
func BackupDir(p *plan.Plan) string { return path.Join(stateDir, "backup-"+PlanID(p)) }

// Backups implements Machine.
func (h Host) Backups() []string { return h.Tree.Backups() }

// RemoveBackup implements Evidence.
func (h Host) RemoveBackup(r Request) error { return os.RemoveAll(h.Tree.Real(BackupDir(r.Plan))) }

// Backup implements Evidence. It saves the main etcd, and under files/ the
// configuration that reads it. A later backup for the same plan replaces it.
func (h Host) Backup(ctx context.Context, r Request) (string, error) {
	folder := BackupDir(r.Plan)
	if err := os.MkdirAll(h.Tree.Real(folder), 0o700); err != nil {
		return "", err
	}
	for _, file := range h.Tree.ConfigurationPaths(h.installed()) {
		saved, err := h.Read(file)
		if err == nil && saved != nil {
			err = h.Write(plan.File{Path: path.Join(folder, "files", file), Mode: "0600"}, saved.Data)
		}
		if err != nil {
			return "", err
		}
	}

	store, err := h.etcdFlags(r).Open(ctx)
	if err != nil {
		return "", err
	}
	defer store.Close()
	earlier, _ := filepath.Glob(h.Tree.Real(path.Join(folder, "etcd.db*"))) // the pattern is sound
	for _, file := range earlier {
		if err := os.Remove(file); err != nil {
			return "", err
		}
	}
	_, err = backup.SaveEtcd(ctx, store, h.Tree.Real(path.Join(folder, "etcd.db")))
	return folder, err
}

// ClearHistory implements Evidence.
func (h Host) ClearHistory(ctx context.Context, r Request) error {
	store, err := h.etcdFlags(r).Open(ctx)
	if err != nil {
		return err
	}
	defer store.Close()
	for _, server := range store.Servers {
		if err := server.ClearHistory(ctx); err != nil {
			return err
		}
	}
	counted, err := census.Take(ctx, store, false)
	if err != nil {
		return err
	}
	left, err := counted.OldPlaintext(ctx)
	if err == nil && left > 0 {
		err = errors.New("etcd still has old revisions in plaintext")
	}
	return err
}

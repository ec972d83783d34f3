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

// Backup implements Evidence. It saves the main etcd, and under files/ the
// configuration that reads it. A later backup for the same plan replaces it.
func (h Host) Backup(ctx context.Context, r Request) (string, error) {
	folder := path.Join(stateDir, "backup-"+planID(r.Plan))
	if err := os.MkdirAll(h.Tree.Real(folder), 0o700); err != nil {
		return "", err
	}
	for _, file := range h.configuration(r.Plan.Stages[0]) {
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

// configuration returns the paths of today's files. A plan for an installer lists none.
func (h Host) configuration(today plan.Stage) []string {
	var paths []string
	for _, f := range today.Files() {
		paths = append(paths, f.Path)
	}
	if len(paths) > 0 {
		return paths
	}
	installed := h.installed()
	if file, found := configPath(installed); found {
		paths = append(paths, file)
	}
	for _, plugin := range installed.Plugins {
		if plugin.Pod != nil {
			paths = append(paths, path.Join(h.Tree.ManifestsDir(""), path.Base(plugin.Source.Path)))
		}
	}
	return paths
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

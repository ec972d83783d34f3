package planner

import (
	"fmt"
	"maps"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/current"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/state"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/kekfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/recovery"
)

// readRunningFiles gives today's plugin the content of the files that it reads, and takes them as delivered.
func (r *reader) readRunningFiles(now *current.Cluster, old *state.PluginSetup) error {
	running := now.Plugin()
	files := map[string]string{render.RecipientsFile: running.Config.RecoveryRecipientsFile, render.KEKFile: running.Config.KEKFile}
	if running.Env[caBundleVariable] == render.CABundlePath {
		files[render.CABundleFile] = render.CABundlePath
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if files[name] == "" {
			continue
		}
		place, _, mounted := running.Mounts.Resolve(files[name])
		if !mounted || !place.OnHost() {
			return fmt.Errorf("%s: %s is not a file of the host; put it there, and mount it", running.Pos, files[name])
		}
		data, err := now.File(place.Path)
		if err != nil {
			return err
		}
		text := string(yamlfile.Plain(data))
		switch name {
		case render.KEKFile:
			old.KEKs, err = kekfile.Parse(text)
		case render.RecipientsFile:
			var recipients *recovery.Recipients
			if recipients, err = recovery.Parse(text); err == nil {
				old.Recipients, old.RecipientsDigest = text, recipients.Digest()
			}
		case render.CABundleFile:
			old.Environment.CABundle = text
		}
		if err != nil {
			return fmt.Errorf("today's %s: %w", place.Path, err)
		}
		r.Delivered[name] = render.Delivery{Name: name, Path: place.Path, Content: text}
	}
	r.keks, r.recipientsDigest = old.KEKs, old.RecipientsDigest
	return nil
}

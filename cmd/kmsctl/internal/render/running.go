package render

import (
	"fmt"
	"maps"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/route"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/today"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/kekfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/recovery"
)

// This file reads the plugin that runs today.

// surelyOurs reports whether kubernetes-sigs/aws-encryption-provider could not run as this plugin does.
func surelyOurs(running *deployment.Plugin) bool {
	return usesOurFlags(flagsOf(running)) || running.Unit != nil && running.Unit.Notifies()
}

// flagsOf returns a plugin's flags, in the spelling that every build accepts.
func flagsOf(running *deployment.Plugin) config.Values {
	var args, keys, sockets []string
	for _, word := range running.Argv {
		args = append(args, deployment.WithUnknown(word.Text))
	}
	for _, key := range running.Config.Keys {
		keys, sockets = append(keys, key.Name.String()), append(sockets, key.Socket)
	}
	flags := config.Split(args)
	for flag, values := range map[string][]string{"key": keys, "listen": sockets, "health-port": {running.Config.HealthAddr}} {
		if flags[flag] != nil {
			flags[flag] = values
		}
	}
	return flags
}

func programOf(running *deployment.Plugin) string {
	if running.Pod != nil {
		return running.Container.Get("image").Text()
	}
	return running.Program
}

// readRunning returns today's plugin, and takes the files that it reads as delivered.
func (p *planner) readRunning(now *today.Cluster) (*route.Plugin, error) {
	running := now.Plugin
	old := &route.Plugin{Flags: flagsOf(running), Socket: now.Socket, Program: programOf(running)}
	old.Environment = route.Environment{
		Variables: running.Env,
		SELinux:   running.Pod != nil && running.Pod.Security(running.Container, "seLinuxOptions", "type").Exists(),
	}
	files := map[string]string{RecipientsFile: running.Config.RecoveryRecipientsFile, KEKFile: running.Config.KEKFile}
	if running.Env[caBundleVariable] == CABundlePath {
		files[CABundleFile] = CABundlePath
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if files[name] == "" {
			continue
		}
		place, _, mounted := running.Mounts.Resolve(files[name])
		if !mounted || !place.OnHost() {
			return nil, fmt.Errorf("%s: %s is not a file of the host; put it there, and mount it", running.Pos, files[name])
		}
		data, err := now.File(place.Path)
		if err != nil {
			return nil, err
		}
		text := string(yamlfile.Plain(data))
		switch name {
		case KEKFile:
			old.KEKs, err = kekfile.Parse(text)
		case RecipientsFile:
			var recipients *recovery.Recipients
			if recipients, err = recovery.Parse(text); err == nil {
				old.Recipients, old.RecipientsDigest = text, recipients.Digest()
			}
		case CABundleFile:
			old.Environment.CABundle = text
		}
		if err != nil {
			return nil, fmt.Errorf("today's %s: %w", place.Path, err)
		}
		p.delivered[name] = delivery{name, place.Path, text}
	}
	p.keks, p.recipientsDigest = old.KEKs, old.RecipientsDigest
	return old, nil
}

package rehearse

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
)

// startUnit puts a unit in /run, where a reboot removes it. systemd loads a new
// unit without a daemon-reload, which would take up the edits of others too.
func (s *spare) startUnit(ctx context.Context, stage StagedNode, p *deployment.Plugin, v variation, args []string) (watcher, error) {
	text, err := s.unitText(stage, p, v, args)
	if err != nil {
		return nil, err
	}
	if err := v.check(s.unitFile(), text, stage.Tree); err != nil {
		return nil, err
	}
	if err := os.WriteFile(s.unitFile(), text, 0o600); err != nil {
		return nil, err
	}
	if _, err := run(ctx, "systemctl", "start", "--no-block", s.unit()); err != nil {
		return nil, err
	}
	return func(ctx context.Context) (string, error) {
		state, err := run(ctx, "systemctl", "show", "--property=ActiveState", s.unit())
		if err != nil || state != "ActiveState=failed" {
			return "systemd to start " + p.Program, err
		}
		_, _ = run(ctx, "journalctl", "--sync") // an old one lacks the option, and may miss the last line
		log, _ := run(ctx, "journalctl", "--output=cat", "--lines=12", "--unit="+s.unit())
		lines := strings.Split(strings.ReplaceAll(log, s.unit()+": ", ""), "\n")
		lines = slices.DeleteFunc(lines, func(line string) bool { return strings.Contains(line, s.unit()) }) // such as "Starting …"
		return "", fmt.Errorf("%s failed under systemd: %s", p.Program, lastWords(strings.Join(lines, "\n")))
	}, nil
}

// unitText returns the plugin's [Service] section with its drop-ins, less all that could touch the running one.
func (s *spare) unitText(stage StagedNode, p *deployment.Plugin, v variation, args []string) ([]byte, error) {
	settings := p.Unit.Settings()
	start := settings["ExecStart"][len(settings["ExecStart"])-1]
	maps.DeleteFunc(settings, func(name string, _ []string) bool {
		isHook := strings.HasPrefix(name, "Exec") && name != "ExecPaths" && name != "ExecSearchPath"
		return isHook && (name != "ExecStartPre" || v.besideRunning) || slices.Contains([]string{"PIDFile", "Sockets", "BusName", "FailureAction"}, name)
	})
	set := func(name, value string) { settings[name] = []string{value} }
	words := append([]string{p.Program}, v.apply(args)...)
	for i, word := range words {
		words[i] = strings.NewReplacer("%", "%%", "$", "$$").Replace(strconv.Quote(word))
	}
	privileges := start[:len(start)-len(strings.TrimLeft(start, "-+!:"))]
	set("ExecStart", strings.Trim(privileges, "-:")+strings.Join(words, " "))
	set("Restart", "no")
	set("RuntimeMaxSec", strconv.Itoa(int(lifetime.Seconds())))
	set("TimeoutStopSec", "5")
	set("StandardOutput", "journal")
	set("StandardError", "journal")
	if isTrue(settings["DynamicUser"]) && len(settings["User"]) == 0 {
		set("User", strings.TrimSuffix(path.Base(p.Source.Path), ".service")) // as systemd names it
	}

	// systemd removes a RuntimeDirectory when its unit stops, and resets its owner and mode at each start.
	set("RuntimeDirectoryPreserve", "yes")
	if v.besideRunning {
		for _, dir := range strings.Fields(strings.Join(settings["RuntimeDirectory"], " ")) {
			settings["ReadWritePaths"] = append(settings["ReadWritePaths"], "-/run/"+strings.Trim(dir, `"'`))
		}
		delete(settings, "RuntimeDirectory")
	}

	for i, value := range settings["EnvironmentFile"] {
		file, changed, err := stage.copyIfChanged(stage.Tree.Real(strings.TrimPrefix(value, "-")), s.dir())
		if err != nil {
			return nil, err
		} else if changed {
			settings["EnvironmentFile"][i] = file
		}
	}
	// A file overrides Environment=, and the last file the others.
	var overrides strings.Builder
	for name, value := range v.env {
		fmt.Fprintf(&overrides, "%s=%s\n", name, value)
	}
	overridesFile := path.Join(s.dir(), "environment")
	settings["EnvironmentFile"] = append(settings["EnvironmentFile"], overridesFile)

	text := []byte("[Unit]\nDescription=Rehearsal of the KMS plugin by kmsctl\n\n[Service]\n")
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		if len(settings[name]) == 0 {
			set(name, "")
		}
		for _, value := range settings[name] {
			text = fmt.Appendf(text, "%s=%s\n", name, value)
		}
	}
	return text, os.WriteFile(overridesFile, []byte(overrides.String()), 0o600)
}

// isTrue reads a boolean setting, of which the last value counts.
func isTrue(values []string) bool {
	return len(values) > 0 && slices.Contains([]string{"1", "y", "yes", "t", "true", "on"}, strings.ToLower(values[len(values)-1]))
}

func (s *spare) removeUnit(ctx context.Context) error {
	if _, err := os.Lstat(s.unitFile()); err != nil {
		return nil
	}
	if _, err := run(ctx, "systemctl", "stop", s.unit()); err != nil {
		return err
	}
	_, _ = run(ctx, "systemctl", "reset-failed", s.unit()) // this fails for a unit that has not
	return os.Remove(s.unitFile())
}

func run(ctx context.Context, program string, args ...string) (string, error) {
	output, err := exec.CommandContext(ctx, program, args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, lastWords(string(output)))
	}
	return strings.TrimSpace(string(output)), nil
}

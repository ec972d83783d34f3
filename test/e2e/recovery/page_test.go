//go:build e2e

// Package recovery runs the drills of docs/recovery.md, with the page's own
// commands, on a real kube-apiserver and etcd.
package recovery

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

// page holds the shell commands under each heading, and knows which have run.
type page struct {
	commands map[string][]string
	ran      map[string]bool
}

var shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")

func readPage(t *testing.T) *page {
	p := &page{commands: map[string][]string{}, ran: map[string]bool{}}
	text := string(must.Get(os.ReadFile(filepath.Join(rig.Root(t), "docs", "recovery.md"))))
	for section := range strings.SplitSeq(text, "\n## ") {
		heading, _, _ := strings.Cut(section, "\n")
		for _, block := range shellBlock.FindAllStringSubmatch(section, -1) {
			for line := range strings.Lines(strings.ReplaceAll(block[1], "\\\n", "")) {
				if command := strings.Join(strings.Fields(line), " "); command != "" {
					p.commands[heading] = append(p.commands[heading], command)
				}
			}
		}
	}
	return p
}

// take returns the command under heading that starts with the given words.
func (p *page) take(t *testing.T, heading, start string) string {
	t.Helper()
	for _, command := range p.commands[heading] {
		if strings.HasPrefix(command, start) {
			p.ran[heading+command] = true
			return command
		}
	}
	t.Fatalf("docs/recovery.md has no %q under %q", start, heading)
	return ""
}

// wantAllRun checks that no command was left out, other than under one heading,
// or those that need real nodes.
func (p *page) wantAllRun(t *testing.T, except string) {
	t.Helper()
	for heading, commands := range p.commands {
		for _, command := range commands {
			needsNodes := strings.Contains(command, "--node-image") || strings.HasPrefix(command, "kmsctl configure")
			if heading != except && !needsNodes && !p.ran[heading+command] {
				t.Errorf("no drill runs %q under %q", command, heading)
			}
		}
	}
}

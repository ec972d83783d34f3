//go:build e2e && linux

package cluster

import (
	"regexp"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
	"github.com/aws-encryption-provider/aws-encryption-provider/test/cluster/bed"
)

var shellBlockPattern = regexp.MustCompile("(?s)```sh\n(.*?)```")

// documentedBlocks returns the shell blocks under a page's heading of the
// second level, or all of them if heading is empty.
func documentedBlocks(t *testing.T, page, heading string) (blocks []string) {
	t.Helper()
	text := must.ReadFile(t, rig.Root(t), page)
	if heading != "" {
		_, text, _ = strings.Cut(text, "\n## "+heading+"\n")
		text, _, _ = strings.Cut(text, "\n## ")
	}
	for _, match := range shellBlockPattern.FindAllStringSubmatch(text, -1) {
		blocks = append(blocks, match[1])
	}
	if len(blocks) == 0 {
		t.Fatalf("%s has no shell block under %q", page, heading)
	}
	return blocks
}

// documentedBlock returns the first such block that has the given text.
func documentedBlock(t *testing.T, page, heading, text string) string {
	t.Helper()
	for _, block := range documentedBlocks(t, page, heading) {
		if strings.Contains(block, text) {
			return block
		}
	}
	t.Fatalf("%s has no shell block with %q under %q", page, text, heading)
	return ""
}

// runDocumented runs a page's commands as they are written, on the workstation,
// and answers yes to each question. A variable that is not among the
// assignments is an error. The nodes get kmsctl only if the commands run it there.
func runDocumented(c *bed.Cluster, commands string, assignments ...string) {
	if strings.Contains(commands, "--exec") || strings.Contains(commands, "sudo kmsctl") {
		c.InstallKmsctl()
	}
	c.Sh("set -u; exec < <(yes)\n" + strings.Join(assignments, "\n") + "\n" + commands)
}

// wantStoredUnder checks in etcd that the oldest Secret is under a key.
func wantStoredUnder(t *testing.T, c *bed.Cluster, key string) {
	t.Helper()
	stored := c.Stored("/registry/secrets/default/old")
	if !strings.HasPrefix(stored, "k8s:enc:kms:v2:") || !strings.Contains(stored, key) || strings.Contains(stored, bed.OldPassword) {
		t.Fatalf("etcd holds %q, want ciphertext under %s", stored, key)
	}
}

package check

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

const (
	configFlagName = "encryption-provider-config"
	reloadFlagName = configFlagName + "-automatic-reload"
	gatesFlagName  = "feature-gates"
)

// lifetime is the releases that know a flag or a gate. A zero end is open.
type lifetime struct{ added, removed releases.Version }

var (
	encryptionFlags = map[string]lifetime{
		configFlagName:                   {added: releases.EncryptionConfigStable},
		"experimental-" + configFlagName: {removed: releases.Release(24)},
		reloadFlagName:                   {added: releases.Release(26)},
		gatesFlagName:                    {},
	}
	kmsGates = map[string]lifetime{
		"KMSv1":    {added: releases.Release(28)},
		"KMSv2":    {releases.Release(25), releases.Release(32)},
		"KMSv2KDF": {releases.Release(28), releases.Release(32)},
	}
)

func (c *checker) refusedFlag(at yamlfile.Pos, cause, fix string) {
	c.Add(finding.APIServerFlag, finding.Error, at, "kube-apiserver does not start: "+cause, fix)
}

// knows reports whether this release has a flag or a gate, and adds a finding if not.
func (c *checker) knows(what string, life lifetime, at yamlfile.Pos, fix string) bool {
	switch {
	case c.before(life.added):
		c.refusedFlag(at, fmt.Sprintf("%s is only known from Kubernetes %s", what, life.added.Short()), "remove it until the upgrade")
	case !life.removed.IsZero() && c.from(life.removed):
		c.refusedFlag(at, fmt.Sprintf("%s was removed in Kubernetes %s", what, life.removed.Short()), fix)
	default:
		return true
	}
	return false
}

// serverFlags judges kube-apiserver's flags and gates for encryption.
func (c *checker) serverFlags() {
	argv, names := c.APIServer.Argv, slices.Sorted(maps.Keys(encryptionFlags))
	for i, word := range argv {
		bare := strings.TrimLeft(word.Text, "-–— \"'")
		spelt, value, joined := strings.Cut(bare, "=")
		name, _, spaced := strings.Cut(deployment.FlagName(spelt), " ")
		meant := yamlfile.Nearest(name, names)
		isValue := bare == word.Text && i > 0 && strings.HasPrefix(argv[i-1].Text, "-") && !strings.Contains(argv[i-1].Text, "=")
		switch {
		case meant == "", isValue, !deployment.Known(spelt):
		case word.Text != "--"+bare && c.Installer != deployment.Direct:
			c.refusedFlag(word.Pos, "the installer puts two dashes before the name "+meant+", which has its own", "write the name without dashes")
		case word.Text != "--"+bare:
			c.refusedFlag(word.Pos, meant+" does not start with exactly two plain dashes", "write --"+meant)
		case spaced:
			c.refusedFlag(word.Pos, "--"+meant+" has a space where it needs an equals sign", "write --"+meant+"=VALUE")
		case name != meant, name != spelt && c.before(releases.FlagUnderscores):
			c.refusedFlag(word.Pos, "it has no flag --"+spelt, "rename it to "+meant)
		case !c.knows("--"+name, encryptionFlags[name], word.Pos, "rename it to "+configFlagName):
		case name == reloadFlagName:
			_, err := strconv.ParseBool(value)
			detached := !joined && i+1 < len(argv) && !strings.HasPrefix(argv[i+1].Text, "-") && deployment.Known(argv[i+1].Text)
			if detached || joined && err != nil && deployment.Known(value) {
				c.refusedFlag(word.Pos, "--"+name+" takes only =true or =false", "set it to true")
			}
		}
	}
	for _, flag := range c.APIServer.Flags(gatesFlagName) {
		for pair := range strings.SplitSeq(flag.Text, ",") {
			c.kmsGate(pair, flag.Pos)
		}
	}
	c.automaticReload()
}

func (c *checker) kmsGate(pair string, at yamlfile.Pos) {
	if !deployment.Known(pair) || !strings.Contains(strings.ToLower(pair), "kmsv") {
		return
	}
	name, value, _ := strings.Cut(pair, "=")
	name = strings.TrimPrefix(strings.TrimSpace(name), "kube:")
	on, err := strconv.ParseBool(strings.TrimSpace(value))
	life, exists := kmsGates[name]
	switch {
	case !exists || err != nil:
		c.refusedFlag(at, fmt.Sprintf("it cannot read the feature gate %q", pair), "write it as KMSv1=true: in that case, with no quotes of its own, and with commas between gates")
	case !c.knows("the feature gate "+name, life, at, "remove it; KMS v2 is always on"):
	case name != "KMSv1" && !on && c.from(releases.KMSv1Disabled):
		c.refusedFlag(at, fmt.Sprintf("from Kubernetes %s the feature gate %s cannot be turned off", releases.KMSv1Disabled.Short(), name), "remove that feature gate")
	}
}

// reloads reports whether kube-apiserver watches its EncryptionConfiguration.
func (c *checker) reloads() bool { return c.APIServer != nil && c.APIServer.Reloads() }

func (c *checker) automaticReload() {
	if !c.reloads() {
		return
	}
	config, given := c.APIServer.ConfigFlag()
	if !given && c.apiServerFullyKnown() {
		c.refusedFlag(c.APIServer.FlagPos(reloadFlagName, ""), "--"+reloadFlagName+" needs --"+configFlagName, "add that flag, or remove this one")
	}
	_, mount, _ := c.APIServer.Mounts.Resolve(config.Text)
	at, isMount := mount.Pos, mount.Path == path.Clean(config.Text)
	if unit := c.APIServer.Unit; unit != nil {
		at, isMount = unit.BindMount(config.Text)
	}
	if isMount {
		c.Add(finding.ReloadFileMount, finding.Warning, at,
			"the EncryptionConfiguration itself is the mount, so automatic reload never sees a file that replaces it",
			"mount its folder, "+path.Dir(config.Text)+", instead")
	}
}

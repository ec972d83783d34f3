package planner

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/current"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/route"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/state"
)

// wantPlaintext has --resources decrypted, or without it all that the plugin
// stores, and the plugin removed if nothing uses it then.
func (c *changer) wantPlaintext(wanted *route.Wanted) error {
	if err := c.checkOff(); err != nil {
		return err
	}
	if c.now.Plugin() != nil {
		if _, err := c.wantedRunningPlugin(); err != nil { // which finds the ARN of its key
			return err
		}
		c.today.Plugins[c.edited.Plugin].MaybeUpstream = false // it does not change, so that is no matter
	}
	entries, err := c.separateToDecrypt()
	if err != nil {
		return err
	}
	if c.now.Plugin() == nil && slices.ContainsFunc(entries, c.isEncrypted) {
		return errors.New("--off: no plugin is among today's files; add its manifest or unit, or take a local key away by hand")
	}
	stillUsed := false
	for i, rule := range c.today.Rules {
		var goal route.Goal
		uses := c.now.Plugin() != nil && rule.Uses(c.edited.Plugin)
		switch writer := rule.Writer(); {
		case len(c.Resources) > 0:
			goal.Plaintext = c.decidesFor(i, entries...)
			stillUsed = stillUsed || uses && !goal.Plaintext
		case uses:
			goal.Prune, goal.Plaintext = true, writer.IsIdentity() || writer.Socket.Plugin == c.edited.Plugin
		case !rule.IsExemption():
			c.warn("off", strings.Join(rule.Resources, ", ")+" do not use the plugin, and stay as they are", "to decrypt them too, name them in --resources")
		}
		wanted.Goals = append(wanted.Goals, goal)
	}
	if c.now.Plugin() != nil && !stillUsed && c.removable() {
		delete(wanted.Plugins, c.edited.Plugin)
	}
	return nil
}

// checkOff refuses the options that ask for another change beside it.
func (c *changer) checkOff() error {
	o := c.options
	others := slices.Sorted(maps.Keys(o.Daemon))
	for flag, given := range map[string]bool{
		"image": o.Image != "", "binary": o.Binary != "", "kms-api": o.KMSAPI != "", "env": o.Env != nil,
		CABundleFlag: o.CABundle != "", "selinux": o.SELinux, "to-upstream": o.ToUpstream, "prune": o.Prune,
	} {
		if given {
			others = append(others, flag)
		}
	}
	if slices.Sort(others); len(others) > 0 {
		c.refuse("off", "it changes nothing else, and --"+strings.Join(others, ", --")+" would", "leave that out, or make that change by itself")
	}
	if len(c.problems) > 0 {
		return c.problems
	}
	return nil
}

// separateToDecrypt gives what --resources covers rules of its own, and returns their entries.
func (c *changer) separateToDecrypt() (entries []string, err error) {
	for _, rule := range c.today.Rules {
		covered := slices.DeleteFunc(slices.Clone(rule.Resources), func(entry string) bool { return !c.isAskedFor(entry) })
		if i := slices.IndexFunc(covered, isWildcard); i >= 0 && rule.HasKMS() && len(covered) < len(rule.Resources) {
			return nil, inseparable(covered[i], rule)
		}
		entries = append(entries, covered...)
	}
	for _, entry := range c.Resources {
		switch i := c.today.Rules.For(encconfig.ParseResource(entry), encconfig.Newest); {
		case i < 0 || c.today.Rules[i].IsExemption() || state.Lists(entries, entry):
		case c.today.Rules[i].HasKMS():
			return nil, inseparable(entry, c.today.Rules[i])
		default:
			entries = append(entries, entry)
		}
	}
	if len(entries) == 0 && len(c.Resources) > 0 {
		c.warn(resourcesFlag, "no rule encrypts "+strings.Join(c.Resources, ", "), "give the names that the EncryptionConfiguration has")
	}
	c.separate(entries, func(rule state.BoundRule) bool { return !rule.IsExemption() })
	return entries, nil
}

func (c *changer) isEncrypted(entry string) bool {
	return !c.today.Rules[c.today.Rules.For(encconfig.ParseResource(entry), encconfig.Newest)].IsExemption()
}

func isWildcard(entry string) bool { return strings.HasPrefix(entry, "*") }

func inseparable(entry string, rule state.BoundRule) error {
	all := strings.Join(rule.Resources, ",")
	return fmt.Errorf("--resources: %s shares a kms provider with the rest of %s, and with a wildcard kube-apiserver has no way to read it under a rule of its own; "+
		"decrypt all of it with --resources '%[2]s', and then encrypt what should be", entry, all)
}

// removable reports whether a stage can remove the plugin, and says how to by hand if not.
func (c *changer) removable() bool {
	const unused = "nothing uses the plugin at the end, but "
	running := c.now.Plugin()
	sharesPod := slices.ContainsFunc(c.now.Others(), func(other *deployment.Plugin) bool { return other.Name() == running.Name() })
	switch {
	case sharesPod:
		c.warn("off", unused+"its pod runs another plugin too", "then remove its container from "+path.Base(running.Source.Path)+" on every node")
	case running.Unit != nil && current.UnitPath(running.Source) != current.OwnUnitPath(running.Source):
		c.warn("off", unused+"its unit is a package's", "then run 'systemctl disable --now "+path.Base(running.Source.Path)+"' on every node")
	default:
		return true
	}
	return false
}

package render

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/state"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/kekfile"
)

// A Delivery is a file that the plugin reads on each node. None holds a secret.
type Delivery struct{ Name, Path, Content string }

// Deliver adds one, at its usual place.
func (p *Installation) Deliver(name, content string) {
	p.Delivered[name] = Delivery{name, ConfigDir + "/" + name, content}
}

func (p *Installation) deliveries() []Delivery {
	return slices.SortedFunc(maps.Values(p.Delivered), func(a, b Delivery) int { return strings.Compare(a.Name, b.Name) })
}

func (d Delivery) stem() string { return strings.TrimSuffix(d.Name, path.Ext(d.Name)) }

// mount shows the file alone, since the EncryptionConfiguration beside it may hold keys.
func (d Delivery) mount() Mount { return Mount{d.stem(), d.Path, "File", true} }

func (d Delivery) nodeFile() NodeFile {
	return NodeFile{d.Name, d.Path, "0644", "root", "aws-encryption-provider-" + strings.TrimPrefix(d.stem(), "recovery-")}
}

// KEKText returns the content of a file of wrapped KEKs.
func KEKText(keks [][]byte) string {
	var text strings.Builder
	for _, kek := range keks {
		text.WriteString(kekfile.Line(kek) + "\n")
	}
	return text.String()
}

// deliveriesFor returns the files that a stage's plugin reads. One that the
// plugin has today keeps its place, and its very text if it says the same.
func (s *stager) deliveriesFor(plugin *state.PluginSetup) map[string]Delivery {
	old := cmp.Or(s.pluginAt(0), &state.PluginSetup{})
	delivered := map[string]Delivery{}
	add := func(name, content string, asToday bool) {
		switch held, isHeld := s.Held[name]; {
		case content == "":
		case !isHeld:
			delivered[name] = Delivery{name, ConfigDir + "/" + name, content}
		case asToday:
			delivered[name] = held
		default:
			delivered[name] = Delivery{name, held.Path, content}
		}
	}
	add(RecipientsFile, plugin.Recipients, plugin.RecipientsDigest == old.RecipientsDigest)
	add(KEKFile, KEKText(plugin.KEKs), slices.EqualFunc(plugin.KEKs, old.KEKs, slices.Equal))
	add(CABundleFile, plugin.Environment.CABundle, false)
	return delivered
}

// checkSharedFiles refuses to change or drop a file that another plugin reads, since no stage follows that one.
func (s *stager) checkSharedFiles(delivered map[string]Delivery) error {
	for _, other := range s.Today.Others() {
		for _, file := range []string{other.Config.KEKFile, other.Config.RecoveryRecipientsFile} {
			place, _, mounted := other.Mounts.Resolve(file)
			for _, name := range []string{KEKFile, RecipientsFile} {
				was, now := s.Held[name], delivered[name]
				if file != "" && mounted && was != now && place.Path == cmp.Or(was.Path, now.Path) {
					return fmt.Errorf("%s: this plugin reads %s too, which the plan would change; first give it a copy of its own", other.Pos, place.Path)
				}
			}
		}
	}
	return nil
}

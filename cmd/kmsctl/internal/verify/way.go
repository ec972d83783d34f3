package verify

import (
	"fmt"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
)

// node is a kube-apiserver with the plugins beside it.
type node struct {
	where   string // completes "a node …"
	release releases.Version
	server  *deployment.APIServer // nil if the plan does not show it
	rules   encconfig.Rules
	plugins []*plugin
}

// halfway returns a node that has a stage's plugins, and still the kube-apiserver of the stage before.
func halfway(before, next *stage) node {
	n := before.node
	n.where, n.plugins = "with only the plugin of "+next.String(), next.plugins
	return n
}

// A way is all that decides whether a stored value can be read, and whether it is stale.
type way struct {
	kind encconfig.Kind
	name string // of a kms provider or a local key

	secret string // of a local key; empty if the plan does not show it

	// foreign is the socket of a plugin that is not among the plan's files.
	foreign deployment.Place

	key      keyname.Name
	context  string
	envelope bool
	keyID    string
	tracked  bool // the key id has the mark of --track-key-material too
}

func (w way) throughOurPlugin() bool { return w.key != keyname.Name{} }

func (w way) provider() encconfig.Provider { return encconfig.Provider{Kind: w.kind, Name: w.name} }

func (w way) String() string {
	if w.kind == encconfig.Identity {
		return "as plaintext"
	}
	text := "under " + w.provider().String()
	if w.throughOurPlugin() {
		text += " and the key " + w.key.String()
	}
	if w.context != "" {
		text += fmt.Sprintf(" with the context %q", w.context)
	}
	return text
}

// dial follows a kms provider's endpoint to the host. The socket is nil if no plugin of the node's is there.
func (n node) dial(provider encconfig.Provider) (deployment.Place, *socket) {
	dialled, _ := provider.Socket() // check reports an endpoint that is none
	place := deployment.Place{Path: dialled}
	if n.server != nil && !strings.HasPrefix(dialled, "@") {
		if resolved, _, mounted := n.server.Mounts.Resolve(dialled); mounted {
			place = resolved
		}
	}
	place = place.Canonical()
	for _, p := range n.plugins {
		for _, s := range p.sockets {
			if s.place == place || n.server == nil && s.Socket == dialled {
				return place, s
			}
		}
	}
	return place, nil
}

// ways returns those that the files name for a provider. It writes with the first.
func (n node) ways(provider encconfig.Provider) []way {
	base := way{kind: provider.Kind, name: provider.Name}
	var ways []way
	for _, key := range provider.Keys {
		ways = append(ways, way{kind: key.Kind, name: key.Name, secret: strings.TrimSpace(key.Encoded.Text())})
	}
	if provider.Kind.IsKMS() {
		place, s := n.dial(provider)
		if s == nil {
			base.foreign = place
			return []way{base}
		}
		base.envelope, base.tracked = s.envelope(), s.config.TrackKeyMaterial
		for _, base.key = range s.namedKeys() {
			for _, base.context = range s.contexts() {
				base.keyID = s.keyID(base.key)
				ways = append(ways, base)
			}
		}
	}
	if len(ways) == 0 {
		return []way{base}
	}
	return ways
}

func (n node) providers(resource encconfig.Resource) []encconfig.Provider {
	return n.rules.ProvidersFor(resource, n.release)
}

func (n node) writes(resource encconfig.Resource) way { return n.ways(n.providers(resource)[0])[0] }

// mayHold returns every way in which a resource may be stored, as far as the node's files tell.
func (n node) mayHold(resource encconfig.Resource) []way {
	var ways []way
	for _, provider := range n.providers(resource) {
		ways = append(ways, n.ways(provider)...)
	}
	return ways
}

// obstacle says why the node cannot read a value of a resource, or is empty if it can.
func (n node) obstacle(resource encconfig.Resource, w way, granted grants) string {
	reason := "it lacks that provider"
	for _, provider := range n.providers(resource) {
		switch {
		case provider.Kind != w.kind:
		case w.kind == encconfig.Identity:
			return ""
		case w.kind.IsLocal():
			if slices.ContainsFunc(n.ways(provider), w.hasLocalKeyOf) {
				return ""
			}
			reason = "it lacks that key"
		case provider.Name == w.name:
			if reason = n.pluginObstacle(provider, w, granted); reason == "" {
				return ""
			}
		}
	}
	return reason
}

func (w way) hasLocalKeyOf(other way) bool {
	return w.name == other.name && (w.secret == other.secret || w.secret == "" || other.secret == "")
}

func (n node) pluginObstacle(provider encconfig.Provider, w way, granted grants) string {
	place, s := n.dial(provider)
	switch {
	case !w.throughOurPlugin() && (s != nil || place != w.foreign):
		return "that provider leads to another plugin there"
	case !w.throughOurPlugin():
		return ""
	case s == nil:
		return "none of its plugins listens on " + place.Path
	}
	asked, reached := s.asks(w.key)
	switch {
	case !reached:
		return "the flags of " + s.Socket + " do not admit that key"
	case !slices.Contains(s.contexts(), w.context):
		return "the flags of " + s.Socket + " lack that context"
	case w.envelope && s.upstream:
		return "kubernetes-sigs/aws-encryption-provider does not read the envelope format"
	}
	return granted.obstacle(s, decrypt, asked, w)
}

// findsStale reports whether the node writes a value anew when nothing in it has changed.
func (n node) findsStale(resource encconfig.Resource, w way) bool {
	current := n.writes(resource)
	if w.kind != current.kind || w.name != current.name {
		return true
	}
	switch {
	case w.kind.IsLocal():
		return !w.hasLocalKeyOf(current)
	case w.kind == encconfig.KMSv2:
		return w.keyID != current.keyID || w.tracked != current.tracked
	}
	return false // KMS v1 cannot see a change inside the plugin
}

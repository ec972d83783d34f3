package verify

import (
	"cmp"
	"fmt"
	"path"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/kekfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyid"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/recovery"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
)

// plugin is one daemon in one stage.
type plugin struct {
	id    string // the same in every stage
	files *deployment.Plugin
	// planned says that it is the one that plan.json describes, and that the IAM policies are for.
	planned  bool
	upstream bool
	program  string // an image or a binary; empty if the plan does not say
	config   config.Config
	sockets  []*socket
	// marks are those of its key ids, less that of --track-key-material.
	marks []string
}

// socket is one key of a plugin.
type socket struct {
	*plugin
	config.Key
	place deployment.Place
	// key is Name, as an ARN where the plan gives that.
	key keyname.Name
	// described says that it is the one that plan.json names.
	described bool
}

func (j *judge) readPlugins(s *stage, nodes []*deployment.Node) error {
	for _, node := range nodes {
		for _, files := range node.Plugins {
			if slices.ContainsFunc(s.plugins, func(p *plugin) bool { return p.files == files }) {
				continue
			}
			p := &plugin{id: files.Name(), files: files, config: files.Config, program: files.Program}
			if files.Pod != nil {
				p.id += ", container " + files.Container.Get("name").Text()
				p.program = files.Container.Get("image").Text()
			}
			s.plugins = append(s.plugins, p)
		}
	}
	for _, p := range s.plugins {
		described := s.described.Plugin
		p.readSockets(described)
		p.planned = slices.ContainsFunc(p.sockets, func(s *socket) bool { return s.described })
		p.upstream = p.planned && described.Upstream
		// Drop-ins and environment files are not in the folder, and may give today's service its flags.
		if p.planned && p.files.Unit != nil && j.keepsTodaysUnit(s, p) {
			if err := p.takeDescription(described); err != nil {
				return err
			}
		} else if complete := p.readMarks(s); !complete && p.planned {
			_, p.marks = keyid.Split(described.KeyID)
		}
	}
	if len(s.described.Plugin.Args) > 0 && s.plannedPlugin() == nil {
		return j.adoptUnreadService(s)
	}
	return nil
}

// keepsTodaysUnit reports whether a service's unit is the one that the nodes have today.
func (j *judge) keepsTodaysUnit(s *stage, p *plugin) bool {
	unit := s.files[path.Base(p.files.Source.Path)]
	return slices.ContainsFunc(j.plan.Stages[0].Plugin.Files, func(f plan.File) bool { return f.Matches(unit) })
}

// adoptUnreadService finds the plan's plugin where today's unit alone does not show its socket.
func (j *judge) adoptUnreadService(s *stage) error {
	for _, p := range s.plugins {
		if p.files.Unit != nil && j.keepsTodaysUnit(s, p) {
			p.planned = true
			return p.takeDescription(s.described.Plugin)
		}
	}
	return fmt.Errorf("no plugin among its files listens on %s", s.described.Plugin.Socket)
}

// takeDescription takes the flags and the key id from plan.json.
func (p *plugin) takeDescription(described plan.PluginComponent) (err error) {
	if p.config, err = config.Parse(described.Args); err != nil {
		return fmt.Errorf("the plugin's flags:\n%w", err)
	}
	p.readSockets(described)
	_, p.marks = keyid.Split(cmp.Or(described.KeyID, p.idParts().String()))
	return nil
}

func (p *plugin) readSockets(described plan.PluginComponent) {
	p.sockets = nil
	for _, key := range p.config.Keys {
		s := &socket{plugin: p, Key: key, key: key.Name, place: deployment.Place{Path: key.Socket}}
		if at := p.files.SocketAt(key); !at.Abstract() {
			s.place = at.Place.Canonical()
		}
		s.described = len(described.Args) > 0 && s.place == deployment.Place{Path: described.Socket}.Canonical()
		if arn, err := keyname.Parse(described.KeyARN); err == nil && s.described && (key.Name.IsAlias() || !key.Name.IsARN() && keyname.Same(key.Name, arn)) {
			s.key = arn
		}
		p.sockets = append(p.sockets, s)
	}
}

func (p *plugin) envelope() bool { return p.config.Format == ciphertext.Envelope }

func (p *plugin) idParts() keyid.Parts {
	return keyid.Parts{Envelope: p.envelope(), Suffix: p.config.KeyIDSuffix}
}

// readMarks works the key id out from the plugin's flags and files, and reports whether the stage shows them all.
func (p *plugin) readMarks(s *stage) (complete bool) {
	parts, complete := p.idParts(), true
	text := func(file string) string {
		place, _, _ := p.files.Mounts.Resolve(file)
		data, _ := s.delivered(place.Path)
		return string(yamlfile.Plain(data))
	}
	if file := p.config.KEKFile; file != "" && p.envelope() {
		if keks, err := kekfile.Parse(text(file)); err == nil {
			parts.KEK = kekfile.Digest(keks[0])
		} else {
			complete = false
		}
	}
	if file := p.config.RecoveryRecipientsFile; file != "" {
		if recipients, err := recovery.Parse(text(file)); err == nil {
			parts.Recovery = recipients.Digest()
		} else {
			complete = false
		}
	}
	_, p.marks = keyid.Split(parts.String())
	return complete
}

func (n node) plannedPlugin() *plugin {
	return n.findPlugin(func(p *plugin) bool { return p.planned })
}

// counterpart returns the node's version of another stage's plugin, or nil.
func (n node) counterpart(other *plugin) *plugin {
	return n.findPlugin(func(p *plugin) bool { return p.id == other.id })
}

func (n node) findPlugin(matches func(*plugin) bool) *plugin {
	if i := slices.IndexFunc(n.plugins, matches); i >= 0 {
		return n.plugins[i]
	}
	return nil
}

// region returns where the socket's key is, or "" if only the node knows.
func (s *socket) region() string { return cmp.Or(s.key.Region, s.config.Region) }

// keyID returns what the socket's Status says while it writes with a key.
func (s *socket) keyID(key keyname.Name) string {
	if key == s.key && (!s.Name.IsAlias() || s.upstream) {
		key = s.Name
	}
	return keyid.Join(key.String(), s.marks...)
}

// contexts returns each that it reads under, its own first.
func (s *socket) contexts() []string {
	contexts := []string{config.FormatContext(s.Context)}
	for _, previous := range s.config.PreviousContexts {
		contexts = append(contexts, config.FormatContext(previous))
	}
	if s.FormerContext != nil {
		contexts = append(contexts, config.FormatContext(s.FormerContext))
	}
	return contexts
}

// namedKeys returns each key that its flags name and that it can reach.
func (s *socket) namedKeys() []keyname.Name {
	keys := []keyname.Name{s.key}
	for _, key := range slices.Concat(s.config.PreviousKeys, s.config.AllowedKeys) {
		if !key.IsARN() && s.key.IsARN() {
			key.Partition, key.Region, key.Account = s.key.Partition, s.key.Region, s.key.Account
		}
		if _, reached := s.asks(key); reached && !slices.ContainsFunc(keys, isKey(key)) {
			keys = append(keys, key)
		}
	}
	return keys
}

// isKey matches the names of one key. An alias is known only by its spelling.
func isKey(key keyname.Name) func(keyname.Name) bool {
	return func(other keyname.Name) bool { return key == other || keyname.Same(key, other) }
}

// asks returns the key or replica with which the socket has KMS open data that is under a key.
func (s *socket) asks(key keyname.Name) (asked keyname.Name, ok bool) {
	if isKey(key)(s.key) {
		return s.key, true
	}
	if i := slices.IndexFunc(s.config.PreviousKeys, isKey(key)); i >= 0 {
		return s.config.PreviousKeys[i], true
	}
	// A Decrypt that names no key reaches those of its own account and region.
	differ := func(a, b string) bool { return a != "" && b != "" && a != b }
	atHome := !differ(key.Partition, s.key.Partition) && !differ(key.Account, s.key.Account) && !differ(key.Region, s.region())
	allowed := len(s.config.AllowedKeys) == 0 || slices.ContainsFunc(s.config.AllowedKeys, isKey(key))
	return key, atHome && allowed
}

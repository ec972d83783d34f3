package route

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/state"
)

// pluginChange is how one plugin runs today, and in each stage.
type pluginChange struct {
	old, read, write, final *state.PluginSetup
	// sockets says what that means for the data of each.
	sockets []socketChange
}

type socketChange struct {
	// outdated says that stored data may be wrapped in a way that is to go.
	outdated bool
	// newKeyID says that KMS v2 sees all the data as stale in the write stage.
	newKeyID bool
	// narrows says that the socket may read less at the end.
	narrows bool
}

// unchanged is the change of a plugin that runs in one way throughout.
func unchanged(plugin *state.PluginSetup) pluginChange {
	return pluginChange{plugin, plugin, plugin, plugin, make([]socketChange, len(plugin.Keys))}
}

func changePlugin(name string, today state.State, final *state.PluginSetup, wanted Wanted) (pluginChange, error) {
	old := today.Plugins[name]
	if !today.Rules.Use(name) || final.Same(old) && wanted.RewriteAll != name { // no data depends on the difference
		return unchanged(final), nil
	}
	c := pluginChange{old: old, final: final.Clone()}
	c.final.Tidy()
	if err := c.refusal(); err != nil {
		return c, err
	}
	c.write = c.final.Clone()
	if final.Upstream { // it comes last, since it cannot help with the way there
		c.write.Program, c.write.Upstream = old.Program, false
	}
	asBefore := old
	if !old.SameCaller(final) { // KMS looks for an alias or key id in the caller's account
		asBefore = old.WithKeyARNs()
	}

	for socket := range old.Keys {
		// A v2 key id names the key, the format and the KEK, but not the context.
		hidden := wanted.RewriteAll == name || old.Wrapping(socket).Context != final.Wrapping(socket).Context || len(c.final.MissingContexts(socket, old)) > 0
		id := c.write.KeyID(socket)
		keepsKeyID := id == old.KeyID(socket) || id == asBefore.KeyID(socket)
		if hidden && keepsKeyID && writesV2(wanted.Goals, today.Rules, state.Socket{Plugin: name, Position: socket}) {
			c.changeKeyID(socket)
		}
		c.sockets = append(c.sockets, socketChange{
			outdated: hidden || !old.Wrapping(socket).Same(final.Wrapping(socket)) || len(c.final.MissingKeys(socket, old)) > 0,
			narrows:  !c.final.ReadsAllOf(socket, old) || !final.SameCaller(old),
		})
	}
	for socket := range c.sockets {
		c.sockets[socket].newKeyID = old.KeyID(socket) != c.write.KeyID(socket) || old.Config.TrackKeyMaterial != final.Config.TrackKeyMaterial
	}

	c.read = c.write.WritingAs(asBefore)
	c.read.Learn(old)
	c.read.Learn(c.write)
	if old.MaybeUpstream && final.Wrapping(0).Envelope && c.read.Flags["format"] == nil {
		// The upstream plugin refuses this flag, so a node that reaches the stage is known not to run it.
		c.read.Set("format", "direct")
	}
	c.write.Learn(old)
	return c, nil
}

// changeKeyID makes what a socket has stored through KMS v2 stale. It does so for every socket.
func (c pluginChange) changeKeyID(socket int) {
	const flag = "key-id-suffix"
	suffix := fmt.Sprintf("%.4x", sha256.Sum256([]byte(c.old.KeyID(socket)+c.final.Wrapping(socket).Context)))
	c.write.Set(flag, suffix)
	if !c.final.Upstream {
		c.final.Set(flag, suffix)
	}
}

func writesV2(goals []Goal, rules state.BoundRules, socket state.Socket) bool {
	for i, goal := range goals {
		if goal = goal.of(rules[i]); goal.Socket == socket && goal.Kind == encconfig.KMSv2 {
			return true
		}
	}
	return false
}

// refusal says why there is no safe route, if there is none.
func (c pluginChange) refusal() error {
	for socket, key := range c.old.Config.Keys {
		was, now := c.old.Wrapping(socket), c.final.Wrapping(socket)
		keepsKEK := now.KEK != "" && len(c.old.KEKs) > 0 && slices.Equal(c.final.KEKs[0], c.old.KEKs[0])
		switch {
		case keepsKEK && !was.SameKeyAndContext(now):
			return errors.New("today's shared KEK is wrapped under the old key and context, so it cannot write after the move; " +
				"make one with 'kmsctl kek' and the new --key and --encryption-context, and give --kek-file with it on the first line")
		case now.KEK != "" && now.KEK != was.KEK && !now.SameKeyAndContext(c.final.Wrapping(0)):
			return errors.New("the plugin has several sockets with other keys or contexts, and its flags do not show which shared KEK each would write with; " +
				"first give each socket a plugin of its own")
		case c.old.MaybeUpstream && key.FormerContext != nil:
			return errors.New("the plugin has --encryption-context more than once, and builds of kubernetes-sigs/aws-encryption-provider differ in " +
				"what they write then; first join them with commas if yours is from before November 2024, and otherwise remove all but the first")
		}
	}
	return nil
}

// pluginChanges holds that of each plugin, by name.
type pluginChanges map[string]pluginChange

// of returns what becomes of a socket's data. Nothing becomes of the zero Socket's.
func (cs pluginChanges) of(socket state.Socket) socketChange {
	if socket.Plugin == "" {
		return socketChange{}
	}
	return cs[socket.Plugin].sockets[socket.Position]
}

// mustLearnFirst reports whether some plugin of today could not read what the write stage writes.
func (cs pluginChanges) mustLearnFirst() bool {
	for _, c := range cs {
		if !c.old.ReadsWritesOf(c.write) {
			return true
		}
	}
	return false
}

// at returns the plugins of a stage.
func (cs pluginChanges) at(purpose plan.Purpose) map[string]*state.PluginSetup {
	plugins := map[string]*state.PluginSetup{}
	for name, c := range cs {
		switch {
		case purpose == plan.Write:
			plugins[name] = c.write
		case purpose != plan.Read:
			plugins[name] = c.final
		// A new caller comes in the first stage, and old builds of the upstream plugin do not serve KMS v2.
		case c.old.ReadsWritesOf(c.write) && c.old.SameCaller(c.write) && !c.old.MaybeUpstream:
			plugins[name] = c.old // its other changes can wait, which spares a restart
		default:
			plugins[name] = c.read
		}
	}
	return plugins
}

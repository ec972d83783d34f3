package verify

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
)

// says reports whether the list of changes has one of the words, in any case.
func (j *judge) says(words ...string) bool {
	text := strings.Join(j.plan.Changes, "\n")
	return slices.ContainsFunc(words, func(word string) bool {
		return word != "" && regexp.MustCompile(`(?i)(^|[^\w-])`+regexp.QuoteMeta(word)+`(s|d|ed)?($|[^\w-])`).MatchString(text)
	})
}

// mustSay reports a change that the list lacks.
func (j *judge) mustSay(change string, words ...string) {
	if !j.says(words...) {
		j.faultf("%s, and the list of changes does not say so", change)
	}
}

// checkChanges holds the list of changes to what differs between today and the last stage.
func (j *judge) checkChanges() {
	today, last := j.today(), j.last()
	for _, resource := range j.resources {
		j.checkProviderChanges(resource)
	}
	for _, p := range last.plugins {
		if was := today.counterpart(p); was != nil {
			j.checkPluginChanges(was, p)
			j.checkOtherSockets(was, p)
			j.checkNoDetour(was, p)
		} else if p.planned || today.hasFolder() {
			j.mustSay("the plugin "+p.id+" is installed", "install")
		}
	}
	for _, was := range today.plugins {
		if was.planned && last.counterpart(was) == nil {
			j.mustSay("the plugin "+was.id+" is removed", "remove", "removal")
		}
	}
	if today.hasFolder() {
		for _, s := range j.stages[1:] {
			j.checkOtherFields(s)
		}
	}
}

// wordsFor returns what a list of changes may call a provider.
func wordsFor(provider encconfig.Provider) []string {
	if provider.IsIdentity() {
		return []string{"plaintext"}
	}
	if provider.Kind.IsLocal() {
		return []string{string(provider.Kind)}
	}
	return []string{provider.Name}
}

func (j *judge) checkProviderChanges(resource encconfig.Resource) {
	name, was, now := encconfig.Entry(resource), j.today().providers(resource), j.last().providers(resource)
	if !was[0].Same(now[0]) {
		change := name + " get a new writer, " + now[0].String()
		j.mustSay(change, wordsFor(now[0])...)
		j.mustSay(change, j.entriesFor(resource, j.today(), j.last())...)
	}
	for _, provider := range was {
		if !slices.ContainsFunc(now, provider.Same) {
			j.mustSay(name+" lose "+provider.String(), wordsFor(provider)...)
		}
	}
	for _, provider := range now {
		i := slices.IndexFunc(was, provider.Same)
		if i < 0 {
			j.mustSay(name+" gain "+provider.String(), wordsFor(provider)...)
			continue
		}
		for _, setting := range []string{"timeout", "cachesize"} {
			if was[i].Settings.Exists() && was[i].Settings.Get(setting).Text() != provider.Settings.Get(setting).Text() {
				j.mustSay("the "+setting+" of "+provider.String()+" changes", setting)
			}
		}
	}
}

// flagWords are what a list of changes may say in place of a flag's name.
var flagWords = map[string]string{"encryption-context": "context", "format": "format", "kek-file": "KEK", "recovery-recipients-file": "recipients"}

func (j *judge) checkPluginChanges(was, now *plugin) {
	newKey := ""
	if arn := j.last().described.Plugin.KeyARN; now.planned && arn != j.today().described.Plugin.KeyARN {
		newKey = arn
		j.mustSay("the key becomes "+arn, arn)
	}
	for _, flag := range was.config.Differences(now.config, config.Every) {
		withKey := newKey != "" && (flag == "key" || flag == "region")
		// A --encryption-context beyond the keys only reads, and the history judges its loss.
		onlyReads := flag == "encryption-context" && slices.EqualFunc(was.sockets, now.sockets, func(a, b *socket) bool { return maps.Equal(a.Context, b.Context) })
		if !withKey && !onlyReads {
			j.mustSay("the plugin's --"+flag+" changes", "--"+flag, flagWords[flag])
		}
	}
	for mark, word := range map[string]string{"kek=": "KEK", "recovery=": "recipients"} {
		if markOf(was, mark) != markOf(now, mark) {
			j.mustSay("the plugin's file of "+word+" changes", word)
		}
	}
	if was.program != "" && was.program != now.program {
		j.mustSay("the plugin becomes "+now.program, now.program)
	}
	both := maps.Clone(was.files.Env)
	maps.Copy(both, now.files.Env)
	for _, name := range slices.Sorted(maps.Keys(both)) {
		if j.today().hasFolder() && was.files.Env[name] != now.files.Env[name] {
			j.mustSay("the plugin's variable "+name+" changes", name, "environment")
		}
	}
}

func markOf(p *plugin, prefix string) string {
	if i := slices.IndexFunc(p.marks, func(mark string) bool { return strings.HasPrefix(mark, prefix) }); i >= 0 {
		return p.marks[i]
	}
	return ""
}

// checkOtherSockets finds what a change to one socket does to the plugin's others, with which it shares flags.
func (j *judge) checkOtherSockets(was, now *plugin) {
	newKey := j.last().described.Plugin.KeyARN != j.today().described.Plugin.KeyARN
	for _, before := range was.sockets {
		i := slices.IndexFunc(now.sockets, func(s *socket) bool { return s.place == before.place })
		if i < 0 || before.described {
			continue
		}
		after, names := now.sockets[i], []string{before.Socket, before.place.Path}
		if before.Name != after.Name || before.region() != "" && before.region() != after.region() || !maps.Equal(before.Context, after.Context) {
			j.mustSay("the socket "+before.Socket+" gets another key or context", names...)
		}
		if newKey && len(before.replicas()) > 0 && len(after.replicas()) == 0 {
			j.mustSay("the socket "+before.Socket+" loses its failover", names...)
		}
	}
}

// checkNoDetour finds a stage with a setting that is neither today's nor the
// last stage's. Only the flags that read and write have steps in between.
func (j *judge) checkNoDetour(was, last *plugin) {
	const settings = config.Caller | config.Serving | config.Tuning
	for _, s := range j.stages[1:] {
		p := s.counterpart(last)
		if p == nil {
			continue
		}
		fromLast := p.config.Differences(last.config, settings)
		for _, flag := range p.config.Differences(was.config, settings) {
			if slices.Contains(fromLast, flag) {
				j.mustSay("the plugin's --"+flag+" changes in "+s.String(), "--"+flag)
			}
		}
		if was.program != "" && p.program != was.program && p.program != last.program {
			j.mustSay("the plugin is "+p.program+" in "+s.String(), p.program)
		}
	}
}

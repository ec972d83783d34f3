package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
)

// restart is a plugin as it would start, on one socket.
type restart struct {
	path string // of the socket, here
	job  awsJob
	env  []string
}

// restarts are the command lines that must open what the sockets have opened.
type restarts struct {
	known []restart
	// incomplete says that the files leave out some of a plugin's flags.
	incomplete bool
	// standIn has doctor's own flags, for a socket whose plugin the files do not describe.
	standIn *restart
}

// reopen opens the keys that the socket at path has opened, as its plugin would after a restart.
func (rs restarts) reopen(ctx context.Context, path string, wrapped []wrappedKey, report *finding.Report) {
	if len(wrapped) == 0 {
		return
	}
	own := slices.DeleteFunc(slices.Clone(rs.known), func(r restart) bool { return r.path != path })
	if len(own) == 0 && rs.standIn != nil && (rs.incomplete || len(rs.known) == 0) {
		own = append(own, *rs.standIn)
	}
	if len(own) == 0 {
		// A socket that no file accounts for may be another kind of plugin's.
		report.Add(finding.StoredData, finding.ErrorIf(rs.incomplete), yamlfile.Pos{}, "cannot tell whether the plugin on "+path+" will open what is stored once it restarts: "+
			"this node's files do not give all its flags, and the running one may answer from its cache",
			"give doctor the flags that it starts with, from --key on, or write them out in its manifest or unit")
	}
	for _, r := range own {
		r.job.Wrapped, r.job.Socket = wrapped, cmp.Or(r.job.Socket, path)
		runTests(ctx, []test{awsTest(r.job, r.env)}, report)
	}
}

// restartsOf returns job's command line in the place of plugin, on each of its sockets.
func restartsOf(plugin *deployment.Plugin, sockets []socket, job awsJob, env []string) []restart {
	var restarts []restart
	for _, s := range sockets {
		if s.plugin == plugin {
			job.Socket = s.listen
			restarts = append(restarts, restart{s.real, job, env})
		}
	}
	return restarts
}

// readsPrevious reports whether the user's flags describe a move, which only stored data can test.
func readsPrevious(keyArgs []string) bool {
	return slices.ContainsFunc(keyArgs, func(arg string) bool { return strings.HasPrefix(arg, "--previous-") })
}

// refuseUntestedMove is for a run that has no stored data on which to try the user's flags.
func refuseUntestedMove(keyArgs []string, report *finding.Report) {
	if readsPrevious(keyArgs) {
		report.Add(finding.StoredData, finding.Error, yamlfile.Pos{}, "only stored data can test a --previous- flag, and none was read",
			"run this on a control-plane node whose plugin is up, without --skip-etcd, or leave those flags out")
	}
}

// wrappedKey is what a plugin needs of a stored value. It holds no secret.
type wrappedKey struct {
	Provider    stored.Provider
	Name, KeyID string
	Ciphertext  []byte
}

// testRestart opens wrapped keys as a plugin with these settings would once it
// has started. The one that runs may have older flags, or answer from its cache.
func testRestart(ctx context.Context, settings config.Config, job awsJob) *finding.Report {
	report := new(finding.Report)
	who := "with the flags in its files"
	if !job.IsPlugin {
		who = "with the flags that doctor was given"
	}
	key := settings.Keys[max(slices.IndexFunc(settings.Keys, func(k config.Key) bool { return k.Socket == job.Socket }), 0)]
	plugin, err := opener.Cold(settings, key)
	if err != nil {
		report.Add(finding.StoredData, finding.Error, job.Pos, "the plugin would not start "+who+": "+err.Error(), "correct that flag")
		return report
	}
	defer plugin.Close()

	var (
		mu       sync.Mutex
		failures []opener.Unreadable
		calls    errgroup.Group
	)
	calls.SetLimit(opener.Concurrency)
	for _, wrapped := range job.Wrapped {
		calls.Go(func() error {
			v := stored.Value{Provider: wrapped.Provider, Name: wrapped.Name, KeyID: wrapped.KeyID, Ciphertext: wrapped.Ciphertext}
			if _, err := plugin.Decrypt(ctx, v); err != nil {
				mu.Lock()
				defer mu.Unlock()
				failures = append(failures, opener.Unreadable{Failure: *opener.ExplainPlugin(v, err)})
			}
			return nil
		})
	}
	_ = calls.Wait() // none fails
	for _, g := range opener.Groups(failures) {
		report.Add(finding.StoredData, finding.Error, job.Pos, fmt.Sprintf("once the plugin restarts %s, it will not open %s that it opens now: %s",
			who, terminal.Plural(len(g.Keys), "wrapped key"), g.Detail()), g.Cure)
	}
	if len(failures) == 0 {
		report.Passf(finding.StoredData, "once the plugin restarts %s, KMS opens the %s that %s serves",
			who, terminal.Plural(len(job.Wrapped), "wrapped key"), job.Socket)
	}
	return report
}

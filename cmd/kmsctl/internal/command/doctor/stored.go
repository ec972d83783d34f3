package doctor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/locate"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// sampleSize is how many objects of a KMS v1 provider are opened where each costs a KMS call.
const sampleSize = 200

// storedTest answers whether this node will read everything in etcd after a restart.
type storedTest struct {
	store  *locate.Store
	reader *opener.Reader
	at     yamlfile.Pos         // of the EncryptionConfiguration
	opened map[string]*recorder // by the socket's path here
	restarts
}

// newStoredTest returns nil, and says why, if the test cannot run.
func newStoredTest(ctx context.Context, where locate.Flags, report *finding.Report) *storedTest {
	t := &storedTest{opened: map[string]*recorder{}}
	if len(where.Node.Configs) > 0 {
		t.at = where.Node.Configs[0].Pos()
	}
	if server := where.Node.APIServer; server != nil && len(where.Etcd.Endpoints) > 0 {
		if flag, _ := server.Flag("etcd-servers-overrides"); flag.Text != "" {
			report.Notef("not checked: what kube-apiserver keeps in the etcd of its --etcd-servers-overrides; leave out --etcd-endpoints to read that too")
		}
	}
	var err error
	if t.store, err = where.Open(ctx); err != nil {
		t.unknown(report, err)
		return nil
	}
	t.reader, err = where.Reader(t.store.Prefix, func(path string) (opener.Plugin, error) {
		plugin, err := opener.Socket(path)
		if t.opened[path] == nil {
			t.opened[path] = &recorder{keys: map[string]wrappedKey{}}
		}
		return recordingPlugin{plugin, t.opened[path]}, err
	})
	if err != nil {
		t.store.Close()
		t.unknown(report, err)
		return nil
	}
	return t
}

func (t *storedTest) unknown(report *finding.Report, err error) {
	report.Add(finding.StoredData, finding.Error, t.at, "cannot tell whether this node will read what is stored: "+err.Error(),
		"make etcd and kube-apiserver's files readable from here, or give the --etcd flags; to go without the answer, give --skip-etcd")
}

func (t *storedTest) run(ctx context.Context, report *finding.Report) {
	defer t.store.Close()
	defer t.reader.Close()
	survey, err := t.survey(ctx)
	if err != nil {
		t.unknown(report, err)
		return
	}
	switch err := t.store.Vouch(ctx); {
	case errors.Is(err, etcd.ErrMembersDiffer):
		report.Add(finding.StoredData, finding.Error, t.at, err.Error(), "replace the odd member; 'kmsctl repair' lists the keys on which it differs")
	case err != nil:
		t.unknown(report, err)
	}
	for _, g := range opener.Groups(survey.Unreadable) {
		report.Add(finding.StoredData, finding.Error, t.at, fmt.Sprintf("after a restart kube-apiserver will not read %s (%s): %s",
			terminal.Plural(len(g.Keys), "object"), examples(g.Keys), g.Detail()), g.Cure)
	}
	for _, m := range t.store.Unread {
		report.Add(finding.StoredData, finding.Warning, t.at, fmt.Sprintf("etcd member %s was not read, so damage on its disk would go unseen: %s", m, m.Error),
			"start that member or open this node's route to it; if it is gone for good, run 'etcdctl member remove "+m.ID+"'")
	}
	for _, path := range slices.Sorted(maps.Keys(t.opened)) {
		t.reopen(ctx, path, slices.Collect(maps.Values(t.opened[path].keys)), report)
	}
	if report.Count(finding.Error) > 0 {
		return
	}
	sample := ""
	if survey.Skipped > 0 {
		sample = fmt.Sprintf("; of KMS v1 in the direct format, a sample of %d for each provider was opened, from the oldest write to the newest, and %d were not ('kmsctl repair' opens all)",
			sampleSize, survey.Skipped)
	}
	report.Passf(finding.StoredData, "etcd's %s, %d of them encrypted, open through this node's providers%s", terminal.Plural(survey.Objects, "object"), survey.Encrypted, sample)
}

func examples(keys []string) string {
	const most = 3
	if len(keys) > most {
		return strings.Join(keys[:most], ", ") + " and more, which 'kmsctl repair' lists"
	}
	return strings.Join(keys, ", ")
}

// survey takes as long as etcd's size needs, but gives up once nothing moves.
func (t *storedTest) survey(ctx context.Context) (opener.Survey, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	idle := time.AfterFunc(testTime, func() { cancel(errors.New("etcd did not answer in time")) })
	defer idle.Stop()
	return t.reader.Sample(ctx, watchedSource{t.store, idle}, sampleSize)
}

// watchedSource runs a timer for as long as a scan waits for etcd.
type watchedSource struct {
	etcd.Source
	idle *time.Timer
}

func (s watchedSource) Scan(ctx context.Context, visit func(etcd.Record) error) error {
	s.idle.Reset(testTime)
	defer s.idle.Stop()
	return s.Source.Scan(ctx, func(r etcd.Record) error {
		s.idle.Stop()
		defer s.idle.Reset(testTime)
		return visit(r)
	})
}

// recorder holds one wrapped key for each KMS blob that a socket has opened.
type recorder struct {
	mu   sync.Mutex
	keys map[string]wrappedKey
}

type recordingPlugin struct {
	opener.Plugin
	opened *recorder
}

func (p recordingPlugin) Decrypt(ctx context.Context, v stored.Value) ([]byte, error) {
	dataKey, err := p.Plugin.Decrypt(ctx, v)
	if err == nil && v.Err == nil {
		p.opened.mu.Lock()
		defer p.opened.mu.Unlock()
		p.opened.keys[string(v.Wrapped.Blob)] = wrappedKey{v.Provider, v.Name, v.KeyID, v.Ciphertext}
	}
	return dataKey, err
}

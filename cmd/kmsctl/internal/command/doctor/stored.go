package doctor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/locate"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// storedTest answers whether this node will read everything in etcd after a restart.
type storedTest struct {
	store  *locate.Store
	reader *opener.Opener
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
	var err error
	if t.store, err = where.Open(ctx); err != nil {
		t.unknown(report, err)
		return nil
	}
	t.reader, err = where.Opener(func(path string) (opener.Plugin, error) {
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
	survey := t.reader.NewSurvey()
	if err := t.store.Scan(ctx, survey); err != nil {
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
	report.Passf(finding.StoredData, "etcd's %s, %d of them encrypted, open through this node's providers", terminal.Plural(survey.Objects, "object"), survey.Encrypted)
}

func examples(keys []string) string {
	const most = 3
	if len(keys) > most {
		return strings.Join(keys[:most], ", ") + " and more, which 'kmsctl repair' lists"
	}
	return strings.Join(keys, ", ")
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

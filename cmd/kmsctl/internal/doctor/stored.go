package doctor

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/locate"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// storedTest answers whether this node will read everything in etcd after a restart.
type storedTest struct {
	where *locate.Flags
	cold  *restarts
}

func (t *storedTest) run(ctx context.Context, report *finding.Report) {
	var at yamlfile.Pos
	if configs := t.where.Node.Configs; len(configs) > 0 {
		at = configs[0].Pos()
	}
	if err := t.openAll(ctx, at, report); err != nil {
		report.Add(finding.StoredData, finding.Error, at, "cannot tell whether this node will read what is stored: "+err.Error(),
			"make etcd and kube-apiserver's files readable from here, or give the --etcd flags; to go without the answer, give --skip-etcd")
	}
}

// openAll puts every object through the node's providers, and every wrapped key through a cold plugin too.
func (t *storedTest) openAll(ctx context.Context, at yamlfile.Pos, report *finding.Report) error {
	store, err := t.where.Open(ctx)
	if err != nil {
		return err
	}
	defer store.Close()
	var plugins []*shadowedPlugin
	providers, err := t.where.Opener(func(path string) (opener.Decrypter, error) {
		plugin, err := t.cold.shadow(ctx, path)
		plugins = append(plugins, plugin)
		return plugin, err
	})
	if err != nil {
		return err
	}
	defer providers.Close()
	survey := providers.NewSurvey()
	if err := store.Scan(ctx, survey); err != nil {
		return err
	}

	for _, g := range opener.Groups(survey.Unreadable) {
		report.Add(finding.StoredData, finding.Error, at, fmt.Sprintf("after a restart kube-apiserver will not read %s (%s): %s",
			terminal.Plural(len(g.Keys), "object"), examples(g.Keys), g.Detail()), g.Cure)
		if g.Cause != opener.Damaged {
			report.Notef("do not force the deletion of an unreadable object through the API, as Kubernetes 1.37 allows: that also destroys one that is intact")
		}
	}
	for _, plugin := range plugins {
		plugin.judge(t.cold.incomplete, report)
	}
	if err := store.Vouch(ctx); errors.Is(err, etcd.ErrMembersDiffer) {
		report.Add(finding.StoredData, finding.Error, at, err.Error(), "replace the odd member; 'kmsctl repair' lists the keys on which it differs")
	} else if err != nil {
		return err
	}
	for _, m := range store.Unread {
		report.Add(finding.StoredData, finding.Warning, at, fmt.Sprintf("etcd member %s was not read, so damage on its disk would go unseen: %s", m, m.Error),
			"start that member or open this node's route to it; if it is gone for good, run 'etcdctl member remove "+m.ID+"'")
	}
	if report.Count(finding.Error) == 0 {
		report.Passf(finding.StoredData, "etcd's %s, %d of them encrypted, open through this node's providers", terminal.Plural(survey.Objects, "object"), survey.Encrypted)
	}
	return nil
}

func examples(keys []string) string {
	const most = 3
	if len(keys) > most {
		return strings.Join(keys[:most], ", ") + " and more, which 'kmsctl repair' lists"
	}
	return strings.Join(keys, ", ")
}

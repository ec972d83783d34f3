package repair

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/locate"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/object"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/scan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
)

// job is one run.
type job struct {
	store      *locate.Store
	reader     *opener.Opener
	backup     *locate.Store // nil without --from-snapshot
	deletions  []string
	quarantine string // empty if nothing is to be changed
}

// run returns a report, an error, or both if the error ended the changes.
func (j *job) run(ctx context.Context) (*report, error) {
	r := &report{Unreadable: []opener.Unreadable{}, Changes: []change{}, Refusals: []string{}}
	err := j.store.Vouch(ctx)
	r.Members, r.NotCovered = j.store.Members, j.store.NotCovered()
	if errors.Is(err, etcd.ErrMembersDiffer) { // what a read gives would depend on which member answers it
		r.refuse("%v", err)
		return r, nil
	} else if err != nil {
		return nil, err
	}
	for _, m := range j.store.Unread {
		r.refuse("etcd member %s could not be compared with the others (%s); start it or open the route to it, and remove it only if it is gone for good", m, m.Error)
	}

	survey := j.reader.NewSurvey()
	if err := j.store.Scan(ctx, survey); err != nil {
		return nil, err
	}
	r.Objects, r.Encrypted, r.Unreadable = survey.Objects, survey.Encrypted, append(r.Unreadable, survey.Unreadable...)
	if j.quarantine != "" {
		err = j.mend(ctx, r)
	}
	r.OK = err == nil && len(r.Unreadable)+len(r.Refusals) == 0
	return r, err
}

// mend makes the changes, unless anything casts doubt on what is damaged.
func (j *job) mend(ctx context.Context, r *report) error {
	if j.backup != nil {
		if foreign, err := j.isForeignBackup(ctx); err != nil {
			return err
		} else if foreign {
			r.refuse("the backup is of another cluster, since its first Namespaces have other UIDs; give one of this cluster")
			return nil
		}
		if err := j.consultBackup(ctx, r.Unreadable); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(r.Unreadable, func(o opener.Unreadable) bool { return o.Cause != opener.Damaged }) {
		r.refuse("some objects fail for a cause that is not damage; apply their cure first")
	}
	for _, key := range j.deletions {
		if !slices.ContainsFunc(r.Unreadable, func(o opener.Unreadable) bool { return o.Key == key }) {
			r.refuse("--delete %s: no unreadable object has that etcd key; delete an object that reads with kubectl", key)
		}
	}
	if len(r.Refusals) > 0 {
		return nil
	}

	var left []opener.Unreadable
	var failure error
	for _, o := range r.Unreadable {
		var made *change
		if failure == nil {
			made, failure = j.mendObject(ctx, &o)
		}
		if made == nil {
			left = append(left, o)
		} else {
			r.Changes = append(r.Changes, *made)
		}
	}
	r.Unreadable = append(r.Unreadable[:0], left...)
	return failure
}

// isForeignBackup compares two Namespaces that no cluster can delete, unless they
// are encrypted. One that matches is enough, since the other may be damaged.
func (j *job) isForeignBackup(ctx context.Context) (foreign bool, err error) {
	for _, name := range []string{"default", "kube-system"} {
		live, err := j.store.Servers[0].Get(ctx, j.store.Prefix.Join(stored.Key{Resource: "namespaces", Name: name}))
		if err != nil {
			return false, err
		}
		namespace, err := object.Decode(live.Value)
		if err != nil {
			continue
		}
		switch err := j.backup.Holds(ctx, locate.Witness{Resource: "namespaces", Name: name, UID: namespace.UID()}); {
		case errors.Is(err, locate.ErrOtherCluster):
			foreign = true
		case !errors.Is(err, locate.ErrCannotTell):
			return false, err
		}
	}
	return foreign, nil
}

// consultBackup finds the damage that looks like something else: the backup
// holds nearly the same bytes, and those open.
func (j *job) consultBackup(ctx context.Context, objects []opener.Unreadable) error {
	for i, o := range objects {
		if o.Cause == opener.Damaged {
			continue
		}
		if o.Cause == opener.Outage {
			return nil
		}
		_, live, err := j.find(ctx, o)
		if err != nil {
			return err
		}
		saved, _, err := j.backup.Files[0].Get(o.Key)
		if err != nil {
			return err
		}
		if !opener.IsDamagedCopy(live.Value, saved.Value) || j.reader.Check(ctx, scan.Parse(j.store.Prefix, saved)) != nil {
			return nil // one such object forbids every change, so the rest need no look
		}
		objects[i].Failure = *opener.Damage("a few of its bytes differ from the backup's, which open")
	}
	return nil
}

// find returns an object as the survey saw it, and the etcd that holds it.
func (j *job) find(ctx context.Context, o opener.Unreadable) (*etcd.Server, etcd.Record, error) {
	for _, server := range j.store.Servers {
		if record, err := server.Get(ctx, o.Key); err != nil || record.ModRevision == o.ModRevision {
			return server, record, err
		}
	}
	return nil, etcd.Record{}, fmt.Errorf("%s: %w; run this again", o.Key, etcd.ErrChanged)
}

// mendObject returns no change if it leaves o as it is; o's cure then says why.
func (j *job) mendObject(ctx context.Context, o *opener.Unreadable) (*change, error) {
	deleting := slices.Contains(j.deletions, o.Key)
	if !deleting && j.backup == nil {
		return nil, nil
	}
	server, live, err := j.find(ctx, *o)
	if err != nil {
		return nil, err
	}
	made := &change{Key: o.Key, Action: deleted}
	write := func() error { return server.Delete(ctx, live) }
	if !deleting {
		saved, found, err := j.backup.Files[0].Get(o.Key)
		if err != nil {
			return nil, err
		}
		if obstacle := j.unfit(ctx, live, saved, found); obstacle != "" {
			o.Cure = obstacle + "; try another backup, or remove it with --delete"
			return nil, nil
		}
		made.Action, made.BackupRevision = restored, saved.ModRevision
		write = func() error { return server.Replace(ctx, live, saved.Value) }
	}
	if made.Quarantine, err = keep(j.quarantine, live); err != nil {
		return nil, fmt.Errorf("--quarantine: %w; %s was not changed", err, o.Key)
	}
	if err := write(); err != nil {
		return nil, fmt.Errorf("write %s: %w; run this again to see how it stands", o.Key, err)
	}
	return made, nil
}

// unfit says why the backup's record cannot stand in for the live one.
func (j *job) unfit(ctx context.Context, live, saved etcd.Record, found bool) string {
	switch {
	case !found:
		return "the backup does not have it"
	case saved.CreateRevision != live.CreateRevision:
		return "the backup has another object of that name, with another create revision"
	}
	if failure := j.reader.Check(ctx, scan.Parse(j.store.Prefix, saved)); failure != nil {
		return "the backup's value does not read either (" + failure.Detail() + ")"
	}
	return ""
}

package locate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"mvdan.cc/sh/v3/syntax"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/scan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// Kind says what a Store reads. The values are in inspect's JSON.
type Kind string

// The kinds.
const (
	Running  Kind = "etcd"
	Snapshot Kind = "snapshot"
	MemberDB Kind = "member-db"
)

// Store is all that a cluster keeps in etcd, running or in files.
type Store struct {
	Kind   Kind
	Prefix stored.Prefix
	// Servers are the main etcd, then those of --etcd-servers-overrides. Files are the same for snapshots.
	Servers []*etcd.Server
	Files   []*etcd.Snapshot
	// Overridden names a resource that each of Servers[1:] holds.
	Overridden []string
	// Missed says that the flags gave the main etcd, and that an override's could not be reached. It fails Vouch.
	Missed error
	// FoundIn is the manifest or unit that named the servers, if no flag did.
	FoundIn string
	// Members are those that Vouch has compared, and Unread those of them that it could not.
	Members, Unread etcd.Members

	certificates   etcd.ServerOptions
	knowsOverrides bool
	readAll        bool
}

// OpenFiles returns the store of a main etcd's snapshot, and of any others. An
// empty prefix is the default one.
func OpenFiles(ctx context.Context, prefix string, files ...etcd.SnapshotFile) (*Store, error) {
	s := &Store{Kind: Snapshot, Prefix: stored.NewPrefix(cmp.Or(prefix, stored.DefaultPrefix))}
	for _, file := range files {
		snapshot, err := file.Open(ctx)
		if err != nil {
			s.Close()
			return nil, err
		}
		if s.Files = append(s.Files, snapshot); !snapshot.Checksummed {
			s.Kind = MemberDB
		}
	}
	return s, nil
}

// Scan reads each object under the prefix once, and gives it to every visitor.
// It fails if there is none.
func (s *Store) Scan(ctx context.Context, visitors ...scan.Visitor) error {
	return s.scan(ctx, false, visitors)
}

// ScanAll is Scan with the keys outside the prefix too, as far as etcd allows. ReadAll then tells.
func (s *Store) ScanAll(ctx context.Context, visitors ...scan.Visitor) error {
	return s.scan(ctx, true, visitors)
}

// ReadAll reports whether the last scan has read every key, under any prefix.
func (s *Store) ReadAll() bool { return s.readAll }

func (s *Store) scan(ctx context.Context, all bool, visitors []scan.Visitor) error {
	ctx, cancel := context.WithCancel(ctx) // for the work of visitors that are not finished
	defer cancel()
	found := false
	var others []stored.Prefix
	err := s.read(ctx, all, func(record etcd.Record) error {
		object := scan.Parse(s.Prefix, record)
		found = found || object.Inside
		if prefix, ok := stored.GuessPrefix(record.Key); ok {
			others = append(others, prefix)
		}
		if all || object.Inside {
			for _, visitor := range visitors {
				visitor.Visit(ctx, object)
			}
		}
		return nil
	})
	switch {
	case err != nil:
		return err
	case !found && !all:
		return cmp.Or(s.scan(ctx, true, nil), s.Prefix.ErrEmpty(nil)) // which finds the prefix to suggest
	case !found:
		slices.Sort(others)
		return s.Prefix.ErrEmpty(others)
	}
	for _, visitor := range visitors {
		if err := visitor.Finish(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) read(ctx context.Context, all bool, visit func(etcd.Record) error) error {
	s.readAll = all
	for _, file := range s.Files {
		if err := file.Scan(ctx, visit); err != nil {
			return err
		}
	}
	for _, server := range s.Servers {
		visited := false
		err := server.Scan(ctx, s.scanned(), func(record etcd.Record) error {
			visited = true
			return visit(record)
		})
		if errors.Is(err, etcd.ErrDenied) && s.readAll && !visited {
			s.readAll = false
			err = server.Scan(ctx, s.scanned(), visit)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// scanned returns the start of all the keys that the last scan has read.
func (s *Store) scanned() string {
	if s.readAll {
		return ""
	}
	return string(s.Prefix)
}

// History calls visit with the old values that etcd still keeps of the wanted keys. It follows a scan.
func (s *Store) History(ctx context.Context, wanted func(key string) bool, visit func(etcd.Record)) error {
	var errs []error
	for _, file := range s.Files {
		errs = append(errs, file.History(ctx, wanted, visit))
	}
	for _, server := range s.Servers {
		errs = append(errs, server.History(ctx, wanted, visit))
	}
	return errors.Join(errs...)
}

// Vouch returns nil if a scan reads all that the cluster has stored, and otherwise
// says why it may not. Nothing is proven without it. A file must have a checksum,
// and the members that can be reached must agree.
func (s *Store) Vouch(ctx context.Context) error {
	for _, file := range s.Files {
		if err := file.Vouch(ctx); err != nil {
			return err
		}
	}
	if s.Missed != nil {
		return s.Missed
	}
	s.Members, s.Unread = nil, nil
	for _, server := range s.Servers {
		members, err := server.Compare(ctx, s.scanned())
		s.Members = append(s.Members, members...)
		if err = cmp.Or(err, members.Difference()); err != nil {
			return err
		}
		s.Unread = append(s.Unread, slices.DeleteFunc(members, func(m etcd.Member) bool { return m.Error == "" })...)
	}
	return nil
}

// NotCovered says what nothing that was read from s can speak for.
func (s *Store) NotCovered() []string {
	var limits []string
	if !s.knowsOverrides || s.Missed != nil {
		limits = append(limits, "any other etcd cluster, such as one of kube-apiserver's --etcd-servers-overrides")
	}
	if s.Kind != Running {
		limits = append(limits, "writes since this snapshot was taken, and damage that its member already had")
	}
	for _, m := range s.Unread {
		limits = append(limits, terminal.Printable(fmt.Sprintf("etcd member %s, which could not be compared with the others: %s", m, m.Error)))
	}
	return limits
}

// EtcdctlFlags returns the words that give etcdctl the main etcd, each after a space. A file has none.
func (s *Store) EtcdctlFlags() string {
	if s.Kind != Running {
		return ""
	}
	var words string
	for _, flag := range [][2]string{
		{"endpoints", s.Servers[0].String()}, {"cacert", s.certificates.CAFile}, {"cert", s.certificates.CertFile}, {"key", s.certificates.KeyFile},
	} {
		if word, err := syntax.Quote(flag[1], syntax.LangBash); err == nil && flag[1] != "" {
			words += " --" + flag[0] + " " + word
		}
	}
	return words
}

// Revision is the newest that a scan has read of the main etcd.
func (s *Store) Revision() int64 {
	if s.Kind != Running {
		return s.Files[0].Revision()
	}
	return s.Servers[0].Revision()
}

// Close releases the files and connections.
func (s *Store) Close() error {
	var errs []error
	for _, file := range s.Files {
		errs = append(errs, file.Close())
	}
	for _, server := range s.Servers {
		errs = append(errs, server.Close())
	}
	return errors.Join(errs...)
}

package locate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
)

// Kind says what a Store reads. The values are in inspect's JSON.
type Kind string

// The kinds.
const (
	Running  Kind = "etcd"
	Snapshot Kind = "snapshot"
	MemberDB Kind = "member-db"
)

// Store is all that a cluster keeps in etcd. It is an etcd.Source.
type Store struct {
	Kind   Kind
	Prefix stored.Prefix
	// Servers are the main etcd, then those of --etcd-servers-overrides. A file has none.
	Servers []*etcd.Server
	// FoundIn is the manifest or unit that named the servers, if no flag did.
	FoundIn string
	// Unread are the members that Vouch could not compare with the others.
	Unread etcd.Members

	sources []etcd.Source
}

// Open returns the snapshot or the running etcd. With neither flags nor a
// kube-apiserver here, the error is an ErrNoAPIServer.
func (f *Flags) Open(ctx context.Context) (*Store, error) {
	if f.Snapshot.Path != "" {
		snapshot, err := f.Snapshot.Open(ctx)
		if err != nil {
			return nil, err
		}
		s := &Store{Kind: MemberDB, Prefix: stored.NewPrefix(cmp.Or(f.Prefix, stored.DefaultPrefix)), sources: []etcd.Source{snapshot}}
		if snapshot.Checksummed {
			s.Kind = Snapshot
		}
		return s, nil
	}

	s, options, prefix := &Store{Kind: Running}, f.Etcd, f.Prefix
	clusters := [][]string{options.Endpoints}
	given := len(options.Endpoints) > 0
	if !given || !f.hasCertificates() && isTLS(options.Endpoints) {
		switch server, err := f.apiServer(); {
		case err != nil && !given:
			return nil, fmt.Errorf("%w; %s", err, f.advice())
		case err == nil:
			if !given {
				if clusters, err = etcdClusters(server); err != nil {
					return nil, err
				}
				s.FoundIn = server.Pos.File
			}
			if prefix, err = f.prefixOf(server); err != nil {
				return nil, err
			}
			if options, err = f.WithCertificates(server); err != nil {
				return nil, err
			}
		}
	}
	s.Prefix = stored.NewPrefix(cmp.Or(prefix, stored.DefaultPrefix))
	options.Endpoints = clusters[0]
	main, err := etcd.Dial(options)
	if err != nil {
		return nil, err
	}
	s.Servers, s.sources = []*etcd.Server{main}, []etcd.Source{main}
	for _, endpoints := range clusters[1:] {
		server, err := main.DialOther(endpoints...)
		if err != nil {
			s.Close()
			return nil, err
		}
		s.Servers, s.sources = append(s.Servers, server), append(s.sources, server)
	}
	return s, nil
}

func (f *Flags) advice() string {
	if f.takesSnapshot {
		return "run this as root on a control-plane node, or give one of --snapshot FILE and --etcd-endpoints URL"
	}
	return "run this as root on a control-plane node, or give --etcd-endpoints URL"
}

// prefixOf returns --etcd-prefix, or else kube-apiserver's. It is empty if neither has one.
func (f *Flags) prefixOf(server *deployment.APIServer) (string, error) {
	flag, set := server.Flag("etcd-prefix")
	switch {
	case f.Prefix != "" || !set:
		return f.Prefix, nil
	case !deployment.Known(flag.Text):
		return "", fmt.Errorf("%s: kube-apiserver's --etcd-prefix is only filled in when it starts; give --etcd-prefix", flag.Pos)
	}
	return cmp.Or(flag.Text, "/"), nil
}

func isTLS(endpoints []string) bool {
	return slices.ContainsFunc(endpoints, func(e string) bool { return strings.Contains(e, "https://") })
}

// etcdClusters returns the endpoints of the main etcd, and of each other one
// that holds some resource, as kops has for events.
func etcdClusters(server *deployment.APIServer) ([][]string, error) {
	clusters := [][]string{server.List("etcd-servers")}
	for _, override := range server.List("etcd-servers-overrides") {
		_, list, _ := strings.Cut(override, "#")
		endpoints := strings.Split(list, ";")
		if override != "" && !slices.ContainsFunc(clusters, func(known []string) bool { return slices.Contains(known, endpoints[0]) }) {
			clusters = append(clusters, endpoints)
		}
	}
	for _, endpoints := range clusters {
		if all := strings.Join(endpoints, ""); all == "" || !deployment.Known(all) {
			return nil, fmt.Errorf("%s: kube-apiserver's etcd servers are missing, or only filled in when it starts; give --etcd-endpoints URL",
				server.FlagPos("etcd-servers", ""))
		}
	}
	return clusters, nil
}

// WithCertificates fills in the files that no flag gives from kube-apiserver's.
func (f *Flags) WithCertificates(server *deployment.APIServer) (etcd.ServerOptions, error) {
	options := f.Etcd
	for _, file := range []struct {
		theirs, ours string
		path         *string
	}{
		{"etcd-cafile", "--etcd-cacert", &options.CAFile},
		{"etcd-certfile", "--etcd-cert", &options.CertFile},
		{"etcd-keyfile", "--etcd-key", &options.KeyFile},
	} {
		if flag, _ := server.Flag(file.theirs); flag.Text != "" && *file.path == "" {
			var err error
			if *file.path, err = f.hostFile(server, flag, file.ours); err != nil {
				return options, err
			}
		}
	}
	return options, nil
}

func (s *Store) each(do func(etcd.Source) error) error {
	for _, source := range s.sources {
		if err := do(source); err != nil {
			return err
		}
	}
	return nil
}

// Scan implements etcd.Source. The keys are in order within each etcd.
func (s *Store) Scan(ctx context.Context, visit func(etcd.Record) error) error {
	return s.each(func(source etcd.Source) error { return source.Scan(ctx, visit) })
}

// History implements etcd.Source.
func (s *Store) History(ctx context.Context, visit func(etcd.Record)) error {
	return s.each(func(source etcd.Source) error { return source.History(ctx, visit) })
}

// Vouch implements etcd.Source, and fills in Unread.
func (s *Store) Vouch(ctx context.Context) error {
	if s.Kind != Running {
		return s.sources[0].Vouch(ctx)
	}
	s.Unread = nil
	for _, server := range s.Servers {
		members, err := server.Compare(ctx)
		if err = cmp.Or(err, members.Difference()); err != nil {
			return err
		}
		s.Unread = append(s.Unread, slices.DeleteFunc(members, func(m etcd.Member) bool { return m.Error == "" })...)
	}
	return nil
}

// Revision implements etcd.Source. It is the main etcd's.
func (s *Store) Revision() int64 { return s.sources[0].Revision() }

// Close implements etcd.Source.
func (s *Store) Close() error {
	var errs []error
	for _, source := range s.sources {
		errs = append(errs, source.Close())
	}
	return errors.Join(errs...)
}

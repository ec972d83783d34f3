package locate

import (
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/usertext"
)

// OnHost returns the main etcd and its prefix, for a program that will run on
// the node: its files are named as the node names them, without --root. With an
// ErrNoAPIServer, it returns what the flags gave.
func (f *Flags) OnHost() (etcd.ServerOptions, string, error) {
	unrooted := Flags{Etcd: f.Etcd, Prefix: f.Prefix}
	unrooted.Etcd.Endpoints = usertext.TidyList(f.Etcd.Endpoints)
	server, err := f.apiServer()
	if err != nil {
		return unrooted.Etcd, f.Prefix, err
	}
	return unrooted.completeFrom(server)
}

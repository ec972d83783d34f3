package rig

import (
	"bytes"
	"context"
	"encoding/base64"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

// Etcd is a single etcd member without TLS.
type Etcd struct {
	*Process
	URL     string
	PeerURL string
	DataDir string
	KV      etcdserverpb.KVClient
}

// StartEtcd starts an empty etcd, with any extra flags, and waits for it.
func StartEtcd(t testing.TB, args ...string) *Etcd {
	t.Helper()
	return StartEtcdAt(t, EtcdTool(t, "etcd"), args...)
}

// StartEtcdAt is StartEtcd with the etcd at path, such as that of Etcd37.
func StartEtcdAt(t testing.TB, path string, args ...string) *Etcd {
	t.Helper()
	addr, peerURL := FreeAddr(t), "http://"+FreeAddr(t)
	e := &Etcd{URL: "http://" + addr, PeerURL: peerURL, DataDir: filepath.Join(TempDir(t), "etcd")}
	e.KV = etcdserverpb.NewKVClient(Dial(t, "passthrough:///"+addr))
	e.Process = NewProcess(t, Cmd(path, append([]string{
		"--data-dir=" + e.DataDir,
		"--listen-client-urls=" + e.URL,
		"--advertise-client-urls=" + e.URL,
		"--listen-peer-urls=" + peerURL,
		"--initial-advertise-peer-urls=" + peerURL,
		"--initial-cluster=default=" + peerURL,
		// A lone member only waits for its own election.
		"--heartbeat-interval=20",
		"--election-timeout=200",
	}, args...)...))
	e.Start()
	return e
}

// Start starts etcd on its data and waits until it serves reads.
func (e *Etcd) Start() {
	e.t.Helper()
	e.Process.Start()
	e.Await("etcd to be healthy", func() error {
		_, err := get(e.URL + "/health")
		return err
	})
}

// Get returns the stored bytes of a key, which must exist.
func (e *Etcd) Get(key string) []byte {
	e.t.Helper()
	value, ok := e.read(key, "")[key]
	if !ok {
		e.t.Fatalf("etcd has no key %s", key)
	}
	return value
}

// List returns the stored bytes of every key with the prefix.
func (e *Etcd) List(prefix string) map[string][]byte {
	e.t.Helper()
	return e.read(prefix, prefix+"\xff")
}

func (e *Etcd) read(key, end string) map[string][]byte {
	e.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	resp, err := e.KV.Range(ctx, &etcdserverpb.RangeRequest{Key: []byte(key), RangeEnd: []byte(end)})
	must.Do(e.t, err)
	values := make(map[string][]byte, len(resp.Kvs))
	for _, kv := range resp.Kvs {
		values[string(kv.Key)] = kv.Value
	}
	return values
}

// Put stores values as they are, many to a transaction.
func (e *Etcd) Put(values map[string][]byte) {
	e.t.Helper()
	const maxOps, maxBytes = 128, 512 << 10 // within etcd's default limits
	var txn []*etcdserverpb.RequestOp
	size, left := 0, len(values)
	for key, value := range values {
		put := &etcdserverpb.PutRequest{Key: []byte(key), Value: value}
		txn = append(txn, &etcdserverpb.RequestOp{Request: &etcdserverpb.RequestOp_RequestPut{RequestPut: put}})
		size += len(value)
		if left--; left == 0 || len(txn) == maxOps || size >= maxBytes {
			ctx, cancel := context.WithTimeout(context.Background(), Patience)
			_, err := e.KV.Txn(ctx, &etcdserverpb.TxnRequest{Success: txn})
			cancel()
			must.Do(e.t, err)
			txn, size = nil, 0
		}
	}
}

// Delete deletes every key with a prefix.
func (e *Etcd) Delete(prefix string) {
	e.t.Helper()
	Cmd(EtcdTool(e.t, "etcdctl"), "--endpoints="+e.URL, "--command-timeout="+Patience.String(), "del", "--prefix", prefix).Output(e.t)
}

// Snapshot saves a snapshot with etcdctl and returns its path.
func (e *Etcd) Snapshot() string {
	e.t.Helper()
	path := filepath.Join(TempDir(e.t), "snapshot.db")
	save := Cmd(EtcdTool(e.t, "etcdctl"), "--endpoints="+e.URL, "--dial-timeout="+Patience.String(), "snapshot", "save", path)
	save.Output(e.t)
	return path
}

// SecretKey returns the etcd key of a Secret named as in Secrets.
func SecretKey(name string) string {
	namespace, name := splitName(name)
	return "/registry/secrets/" + namespace + "/" + name
}

// WantEncrypted checks that each Secret is stored under prefix, such as a
// Provider's, and that its value is not to be seen there.
func (e *Etcd) WantEncrypted(prefix string, secrets Secrets) {
	e.t.Helper()
	if len(secrets) == 0 || !strings.HasPrefix(prefix, "k8s:enc:") {
		e.t.Fatalf("%d Secrets under %q would prove nothing", len(secrets), prefix)
	}
	all := e.List("/registry/secrets/")
	for name, value := range secrets {
		stored := all[SecretKey(name)]
		if !bytes.HasPrefix(stored, []byte(prefix)) {
			e.t.Fatalf("Secret %s is stored as %.40q, want the prefix %q", name, stored, prefix)
		}
		if bytes.Contains(stored, []byte(value)) || bytes.Contains(stored, base64.StdEncoding.AppendEncode(nil, []byte(value))) {
			e.t.Fatalf("the value of Secret %s can be read in etcd", name)
		}
	}
}

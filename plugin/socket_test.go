package plugin

import (
	"bytes"
	"context"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	api "k8s.io/kms/apis/v2"
)

// socketPath is shorter than one in t.TempDir, which a socket's address may not hold.
func socketPath(t *testing.T) string {
	t.Helper()
	folder, err := os.MkdirTemp("", "socket")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(folder) })
	return filepath.Join(folder, "kms.sock")
}

func wantMode(t *testing.T, path string, want fs.FileMode) {
	t.Helper()
	if info, err := os.Lstat(path); err != nil {
		t.Error(err)
	} else if info.Mode() != want {
		t.Errorf("%s has the mode %v, want %v", path, info.Mode(), want)
	}
}

func TestASocketIsPrivateBeforeItsModeIsSet(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("elsewhere the umask decides")
	}
	path := socketPath(t)
	listener, err := listenPrivately(path)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	wantMode(t, path, fs.ModeSocket|0o600)
}

func TestAReboundSocketServesAndAPanicIsAnError(t *testing.T) {
	path := socketPath(t)
	log := slog.New(slog.DiscardHandler)
	listener, err := Listen(path, SocketOptions{Mode: 0o600, GID: -1, Logger: log})
	if err != nil {
		t.Fatal(err)
	}
	wantMode(t, path, fs.ModeSocket|0o600)
	ctx, stop := context.WithCancel(t.Context())
	served := make(chan error)
	go func() { served <- Serve(ctx, listener, inState{}, Options{Logger: log, Metrics: NewMetrics(nil)}) }()

	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	conn, err := grpc.NewClient("unix://"+path, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_, err = api.NewKeyManagementServiceClient(conn).Decrypt(ctx, &api.DecryptRequest{Ciphertext: []byte("1x")}, grpc.WaitForReady(true))
	if status.Code(err) != codes.Unavailable || !strings.Contains(err.Error(), "has a bug") {
		t.Errorf("got %v, want the report of this keyring's panic", err)
	}
	stop()
	if err := <-served; err != nil {
		t.Error(err)
	}
}

func TestAClosedFolderIsNamedAndLeftAlone(t *testing.T) {
	for _, c := range []struct {
		folder, socket fs.FileMode
		closed         bool
	}{
		{0o700, 0o600, false}, {0o700, 0o660, true}, {0o710, 0o660, false},
		{0o701, 0o660, true}, {0o750, 0o666, true}, {0o711, 0o666, false},
	} {
		top := filepath.Dir(socketPath(t))
		if err := os.Chmod(top, c.folder); err != nil {
			t.Fatal(err)
		}
		var log bytes.Buffer
		listener, err := Listen(top+"/new/kms.sock", SocketOptions{Mode: c.socket, GID: -1, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		if err != nil {
			t.Fatal(err)
		}
		listener.Close()
		if strings.Contains(log.String(), filepath.Base(top)+" mode=") != c.closed {
			t.Errorf("folder %v, socket %v: the log is %q", c.folder, c.socket, &log)
		}
		wantMode(t, top, fs.ModeDir|c.folder)
	}
}

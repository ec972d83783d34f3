package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/prometheus/procfs"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	kmsv2 "k8s.io/kms/apis/v2"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
)

// installed reads what the node's manifests and units run.
func (h Host) installed() *deployment.Node {
	return nodefs.Merge(h.Tree.Load(h.Tree.ManifestsDir(""), deployment.Options{}, new(finding.Report)).Nodes)
}

// APIServer implements Machine. While an old process is still stopping, it returns that.
func (h Host) APIServer() (Process, error) {
	server := h.installed().APIServer
	if server == nil {
		return Process{}, errors.New("found no kube-apiserver among the static pods or systemd units; name only control-plane nodes, and run the script as root")
	}
	port, _ := server.Flag("secure-port")
	all, err := procfs.AllProcs()
	if err != nil {
		return Process{}, err
	}
	var oldest Process
	for _, proc := range all {
		argv, _ := proc.CmdLine() // it may have ended
		running := deployment.RunningAPIServer(argv)
		if running == nil || !onThisNetwork(proc.PID) {
			continue
		}
		if own, _ := running.Flag("secure-port"); port.Text != "" && deployment.Known(port.Text) && own.Text != port.Text {
			continue
		}
		if p, err := process(proc.PID); err == nil && (oldest.Started.IsZero() || p.Started.Before(oldest.Started)) {
			oldest = p
		}
	}
	return oldest, nil
}

// Config implements Machine.
func (h Host) Config() (*File, error) {
	running, err := h.APIServer()
	if err != nil {
		return nil, err
	}
	// The manifest may have gained the flag since the process started.
	server := deployment.RunningAPIServer(append([]string{"kube-apiserver"}, running.Args...))
	if server == nil {
		return nil, errors.New("kube-apiserver is not running")
	}
	if _, given := server.ConfigFlag(); !given {
		return nil, nil
	}
	file, found := configPath(h.installed())
	if !found {
		return nil, errors.New("kube-apiserver runs with an EncryptionConfiguration, and its manifest or unit names none on the host")
	}
	return h.Read(file)
}

// configPath returns where on the host kube-apiserver's EncryptionConfiguration is.
func configPath(installed *deployment.Node) (string, bool) {
	if installed.APIServer == nil {
		return "", false
	}
	flag, given := installed.APIServer.ConfigFlag()
	file, onHost := nodefs.OnHost(installed.APIServer.Process, flag.Text)
	return file, given && onHost
}

// onThisNetwork tells the node's kube-apiserver from those of clusters that it hosts in pods.
func onThisNetwork(pid int) bool {
	own, _ := os.Readlink("/proc/self/ns/net")
	theirs, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/net", pid))
	return err != nil || theirs == own
}

func process(pid int) (Process, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return Process{}, err
	}
	argv, err := proc.CmdLine()
	if err != nil || len(argv) == 0 {
		return Process{}, errors.New("it has ended")
	}
	stat, err := proc.Stat()
	if err != nil {
		return Process{}, err
	}
	p := Process{Args: argv[1:]}
	if p.Started, err = startTime(stat.Starttime); err != nil {
		return Process{}, err
	}
	p.ID, err = stat.StartTime()
	return p, err
}

func (h Host) socketPath(socket string) string {
	if strings.HasPrefix(socket, "@") {
		return socket
	}
	return h.Tree.Real(socket)
}

// Plugin implements Machine.
func (h Host) Plugin(ctx context.Context, socket string, mustWork bool) (Process, string, error) {
	ctx, cancel := context.WithTimeout(ctx, opener.CallTime)
	defer cancel()
	pid, err := listener(ctx, h.socketPath(socket))
	if err != nil {
		return Process{}, "", err
	}
	p, err := process(pid)
	if err != nil {
		return p, "", fmt.Errorf("its process cannot be seen from here: %w", err)
	}
	conn, err := opener.Connect(h.socketPath(socket))
	if err != nil {
		return p, "", err
	}
	defer conn.Close()
	client := kmsv2.NewKeyManagementServiceClient(conn)
	answer, err := client.Status(ctx, &kmsv2.StatusRequest{})
	if err == nil && mustWork {
		_, err = client.Encrypt(ctx, &kmsv2.EncryptRequest{Uid: "kmsctl-rollout", Plaintext: make([]byte, sampleSize)})
	}
	// Old builds of the upstream plugin serve only KMS v1.
	if err != nil && status.Code(err) != codes.Unimplemented {
		return p, "", errors.New(opener.Brief(status.Convert(err).Message()))
	}
	return p, answer.GetKeyId(), nil
}

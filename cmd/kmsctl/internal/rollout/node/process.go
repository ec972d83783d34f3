package node

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	kmsv2 "k8s.io/kms/apis/v2"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rehearse"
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
		return Process{}, errNoAPIServer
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
func (h Host) Config(server Process) (*Config, error) {
	config, err := configOf(server)
	if config != nil {
		config.Data = []byte(h.withOwnPaths(string(config.Data)))
	}
	return config, err
}

// withOwnPaths is for a node that is a folder of another machine, whose programs name each file by its whole path.
func (h Host) withOwnPaths(text string) string {
	if root := h.Tree.Real("/"); root != "/" {
		return strings.ReplaceAll(text, root, "")
	}
	return text
}

func configOf(server Process) (*Config, error) {
	flag, given := commandLine(server).ConfigFlag()
	if !given {
		return nil, nil
	}
	view := nodefs.Tree(fmt.Sprintf("/proc/%d/root", server.PID))
	if !path.IsAbs(flag.Text) {
		dir, _ := os.Readlink(fmt.Sprintf("/proc/%d/cwd", server.PID)) // reading the file gives the reason
		flag.Text = path.Join(dir, flag.Text)
	}
	file, err := Host{Tree: view}.Read(flag.Text)
	if err != nil || file == nil {
		return nil, cmp.Or(err, fmt.Errorf("kube-apiserver does not see its EncryptionConfiguration, %s", flag.Text))
	}
	return &Config{InstalledFile: *file, Hash: fmt.Sprintf("%x", sha256.Sum256(file.Data))}, nil
}

func commandLine(server Process) *deployment.APIServer {
	return deployment.RunningAPIServer(append([]string{"kube-apiserver"}, server.Args...))
}

// Reach implements Machine.
func (Host) Reach(server Process) error {
	config, err := configOf(server)
	if err != nil || config == nil {
		return err
	}
	rules, err := encconfig.Parse("kube-apiserver's EncryptionConfiguration", config.Data)
	if err != nil {
		return err
	}
	for _, provider := range rules.KMS() {
		socket, err := provider.Socket()
		if err != nil {
			return fmt.Errorf("the endpoint of %s %w", provider, err)
		}
		if isAbstract(socket) { // no user or mount bears on it
			continue
		}
		if err := rehearse.ReachFrom(server.PID, socket); err != nil {
			return err
		}
	}
	return nil
}

// Ready implements Machine. The node has no credentials, so a server that refuses
// anonymous requests shows only that it answers. The run asks it again with its own.
func (Host) Ready(ctx context.Context, server Process) error {
	flags := commandLine(server)
	address, _ := flags.Flag("bind-address")
	port, _ := flags.Flag("secure-port")
	if ip := net.ParseIP(address.Text); ip == nil || ip.IsUnspecified() {
		address.Text = "127.0.0.1"
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+net.JoinHostPort(address.Text, cmp.Or(port.Text, "6443"))+"/readyz", nil)
	if err != nil {
		return err
	}
	// Nothing secret is sent, and the certificate need not name this address.
	transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}
	response, err := (&http.Client{Transport: transport, Timeout: opener.CallTime}).Do(request)
	if err != nil {
		return fmt.Errorf("kube-apiserver does not answer: %w", err)
	}
	defer response.Body.Close()
	if response.StatusCode < http.StatusInternalServerError {
		return nil
	}
	body, _ := io.ReadAll(io.LimitReader(response.Body, 1<<16)) // as far as it came
	var failed []string
	for line := range strings.Lines(string(body)) {
		if check, isFailure := strings.CutPrefix(line, "[-]"); isFailure {
			name, _, _ := strings.Cut(check, " ")
			failed = append(failed, name)
		}
	}
	return fmt.Errorf("kube-apiserver is not ready: it fails the checks %.300s of /readyz", strings.Join(failed, ", "))
}

// Terminate implements Machine.
func (Host) Terminate(p Process) error { return syscall.Kill(p.PID, syscall.SIGTERM) }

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
	p := Process{PID: pid, Args: argv[1:]}
	if p.Started, err = startTime(stat.Starttime); err != nil {
		return Process{}, err
	}
	p.ID, err = stat.StartTime()
	return p, err
}

func isAbstract(socket string) bool { return strings.HasPrefix(socket, "@") }

// socketPath returns where to dial one of the node's sockets.
func (h Host) socketPath(socket string) string {
	if isAbstract(socket) {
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
	for i, arg := range p.Args {
		p.Args[i] = h.withOwnPaths(arg)
	}
	conn, err := opener.Connect(h.socketPath(socket))
	if err != nil {
		return p, "", err
	}
	defer conn.Close()
	client := kmsv2.NewKeyManagementServiceClient(conn)
	answer, err := client.Status(ctx, &kmsv2.StatusRequest{})
	if err == nil && mustWork {
		_, err = client.Encrypt(ctx, &kmsv2.EncryptRequest{Uid: "kmsctl-rollout", Plaintext: make([]byte, 32)})
	}
	// Old builds of the upstream plugin serve only KMS v1.
	if err != nil && status.Code(err) != codes.Unimplemented {
		return p, "", errors.New(opener.Brief(status.Convert(err).Message()))
	}
	return p, answer.GetKeyId(), nil
}

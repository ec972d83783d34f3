package rehearse

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
)

// watchPod asks the node's kubelet about a spare pod. The kubelet only explains a
// failure: that the plugin serves is seen on its socket.
func watchPod(tree nodefs.Tree, server *deployment.APIServer, name, image string) watcher {
	return func(ctx context.Context) (string, error) {
		awaited := "the kubelet to pull and start the image " + image
		pods, err := kubeletPods(ctx, tree, server)
		if err != nil {
			return fmt.Sprintf("%s; 'journalctl -u kubelet' has the reason, since the kubelet cannot be asked: %v", awaited, err), nil
		}
		i := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return pod.Namespace == spareNamespace && strings.HasPrefix(pod.Name, name) })
		if i < 0 {
			return "the kubelet to take up the manifest; 'journalctl -u kubelet' says if it refuses it", nil
		}
		return awaited, podFailure(pods[i].Status)
	}
}

// podFailure returns nil for a pod that may yet start.
func podFailure(status corev1.PodStatus) error {
	for _, c := range slices.Concat(status.InitContainerStatuses, status.ContainerStatuses) {
		if ended := cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated); ended != nil && ended.ExitCode != 0 {
			return fmt.Errorf("its container of the image %s ended with status %d (%s): %s", c.Image, ended.ExitCode, ended.Reason, lastWords(ended.Message))
		}
		switch waiting := cmp.Or(c.State.Waiting, new(corev1.ContainerStateWaiting)); waiting.Reason {
		case "", "ContainerCreating", "PodInitializing":
		case "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "RegistryUnavailable":
			return fmt.Errorf("the node cannot pull the image %s: %s; correct its name, or give the node access to it", c.Image, opener.Brief(waiting.Message))
		default:
			return fmt.Errorf("its container of the image %s does not start (%s): %s", c.Image, waiting.Reason, opener.Brief(waiting.Message))
		}
	}
	if status.Phase == corev1.PodFailed {
		return fmt.Errorf("the kubelet refuses its pod (%s): %s", status.Reason, opener.Brief(status.Message))
	}
	return nil
}

// kubeletPods lists the node's pods as kube-apiserver would, with its certificate for kubelets.
func kubeletPods(ctx context.Context, tree nodefs.Tree, server *deployment.APIServer) ([]corev1.Pod, error) {
	if server == nil {
		return nil, errors.New("this node has no kube-apiserver")
	}
	file := func(name string) string {
		flag, _ := server.Flag(name)
		onHost, _ := nodefs.OnHost(server.Process, flag.Text)
		return tree.Real(onHost)
	}
	certificate, err := tls.LoadX509KeyPair(file("kubelet-client-certificate"), file("kubelet-client-key"))
	if err != nil {
		return nil, fmt.Errorf("kube-apiserver's --kubelet-client-certificate: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+kubeletAddress(tree)+"/pods", nil)
	if err != nil {
		return nil, err
	}
	// A kubelet's certificate is usually self-signed. The address is this node's own, and nothing secret is sent.
	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{Certificates: []tls.Certificate{certificate}, InsecureSkipVerify: true}}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, errors.New(response.Status)
	}
	var list corev1.PodList
	err = json.NewDecoder(response.Body).Decode(&list)
	return list.Items, err
}

func kubeletAddress(tree nodefs.Tree) string {
	var settings yamlfile.Node
	data, _ := tree.ReadFile("/var/lib/kubelet/config.yaml") // without it, the defaults hold
	if docs, err := yamlfile.Parse("", data); err == nil && len(docs) > 0 {
		settings = docs[0]
	}
	host := "127.0.0.1"
	if ip, err := netip.ParseAddr(settings.Get("address").Text()); err == nil && !ip.IsUnspecified() {
		host = ip.String()
	}
	return net.JoinHostPort(host, cmp.Or(settings.Get("port").Text(), "10250"))
}

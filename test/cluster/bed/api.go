//go:build e2e && linux

package bed

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

// RESTConfig returns an administrator's way to the load balancer, from the test's own process.
func (c *Cluster) RESTConfig() *rest.Config {
	c.t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", c.Kubeconfig())
	must.Do(c.t, err)
	config.Dial = c.network.dialer(balancerIP)
	config.Proxy = http.ProxyURL(nil) // whatever the machine uses
	return config
}

// useKubeconfig gives a kubeconfig to the workstation and to Node.Request.
func (c *Cluster) useKubeconfig(content string) {
	must.WriteFile(c.t, c.Kubeconfig(), content)
	config := c.RESTConfig()
	config.Timeout = 15 * time.Second
	// HTTP/2 would hold on to the connection to a node that has lost its power.
	config.NextProtos = []string{"http/1.1"}
	c.client.Store(must.Get(rest.HTTPClientFor(config)))
}

// A StatusError is an answer of kube-apiserver's other than success.
type StatusError struct {
	Code int
	Body string
}

func (e *StatusError) Error() string { return fmt.Sprintf("status %d: %.1500s", e.Code, e.Body) }

// Request calls this node's kube-apiserver as an administrator, with a body of JSON or none.
func (n *Node) Request(method, path string, body []byte) ([]byte, error) {
	client := n.cluster.client.Load()
	if client == nil {
		return nil, errors.New("the cluster has no kubeconfig yet")
	}
	request, err := http.NewRequest(method, "https://"+n.IP+":6443"+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		return nil, &StatusError{response.StatusCode, string(answer)}
	}
	return answer, err
}

// Ready returns why this node's kube-apiserver is not ready, or nil.
func (n *Node) Ready() error {
	_, err := n.Request(http.MethodGet, "/readyz", nil)
	return err
}

// AwaitReady waits until this node's kube-apiserver is ready.
func (n *Node) AwaitReady() {
	n.t.Helper()
	rig.Within(n.t, 2*rig.Patience, n.Name+" to be ready", n.Ready)
}

// delete succeeds if the object is gone, whoever removed it.
func (n *Node) delete(path string) error {
	_, err := n.Request(http.MethodDelete, path, nil)
	if hasStatus(err, http.StatusNotFound) {
		return nil
	}
	return err
}

func hasStatus(err error, code int) bool {
	status, ok := errors.AsType[*StatusError](err)
	return ok && status.Code == code
}

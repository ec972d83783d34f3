//go:build e2e && linux

package bed

import (
	"context"
	"io"
	"net"
	"slices"
	"time"
)

// serveBalancer balances the control plane's endpoint and, in place of
// kube-proxy, its Service. Like AWS's network load balancer, it gives new
// connections to the nodes that are ready in turn, or to any if none is.
func (c *Cluster) serveBalancer() {
	for _, address := range []string{balancerIP + ":6443", serviceIP + ":443"} {
		listener := c.Listen(address)
		go func() {
			for turn := 0; ; turn++ {
				conn, err := listener.Accept()
				if err != nil {
					return
				}
				go c.forward(conn, turn)
			}
		}()
	}
}

func (c *Cluster) forward(client net.Conn, turn int) {
	defer client.Close()
	nodes := c.Nodes()
	targets := slices.DeleteFunc(slices.Clone(nodes), func(n *Node) bool { return !n.inService.Load() })
	if len(targets) == 0 {
		targets = nodes
	}
	for i := range targets {
		server, err := c.network.dialer(balancerIP)(c.t.Context(), "tcp", targets[(turn+i)%len(targets)].IP+":6443")
		if err != nil {
			continue
		}
		go func() {
			defer server.Close()
			_, _ = io.Copy(server, client) // Either end may leave at any time.
		}()
		_, _ = io.Copy(client, server)
		return
	}
}

// checkHealth is the balancer's check of one node.
func (n *Node) checkHealth(ctx context.Context) {
	for ; ctx.Err() == nil; time.Sleep(time.Second) {
		n.inService.Store(n.Ready() == nil)
	}
}

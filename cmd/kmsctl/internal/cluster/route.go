package cluster

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"net/url"
	"time"

	"k8s.io/client-go/rest"
)

const (
	// A control plane's own addresses are often out of a workstation's reach.
	dialTimeout   = 3 * time.Second
	scrapeTimeout = 30 * time.Second
)

// A Dialer opens a TCP connection to HOST:PORT.
type Dialer func(ctx context.Context, address string) (net.Conn, error)

// A route is one way to an API server.
type route struct {
	url string
	ip  string // one of several addresses of the URL's host, or empty
}

// routesTo returns a route for each address of a URL's host. A load balancer that
// keeps to one zone has other servers behind each.
func routesTo(ctx context.Context, address string) []route {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	ips, _ := net.DefaultResolver.LookupHost(ctx, hostOf(address)) // a proxy may know the name, and if not the dial says so
	if len(ips) < 2 {
		return []route{{url: address}}
	}
	var routes []route
	for _, ip := range ips {
		routes = append(routes, route{address, ip})
	}
	return routes
}

func hostOf(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return ""
	}
	return u.Hostname()
}

// dial connects to address, which is the route's own or that of a proxy.
func (c *Cluster) dial(ctx context.Context, r route, address string) (net.Conn, error) {
	if host, port, _ := net.SplitHostPort(address); r.ip != "" && host == hostOf(r.url) {
		address = net.JoinHostPort(r.ip, port)
	}
	if c.relay != nil && r.url != c.api.base {
		return c.relay(ctx, address)
	}
	return (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", address)
}

// Relay makes connections to individual API servers, though not to the
// kubeconfig's address, go through dial. TLS still ends at the server.
func (c *Cluster) Relay(dial Dialer) { c.relay = dial }

// readServer reads one server. Its certificate must have the name that clients
// use or, if the user gave the address, that address.
func (c *Cluster) readServer(ctx, closed context.Context, r route) (*Server, error) {
	server, err := c.readServerAs(ctx, closed, r, cmp.Or(c.config.ServerName, hostOf(c.api.base)))
	if _, otherName := errors.AsType[x509.HostnameError](err); otherName && len(c.named) > 0 {
		return c.readServerAs(ctx, closed, r, "")
	}
	return server, err
}

// readServerAs makes a connection of its own, which stays with one server even
// behind a load balancer.
func (c *Cluster) readServerAs(ctx, closed context.Context, r route, serverName string) (*Server, error) {
	config := rest.CopyConfig(c.config)
	config.Host, config.ServerName = r.url, serverName
	if c.relay != nil && r.url != c.api.base {
		config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	}
	// A dialer of its own also keeps client-go from sharing the transport.
	config.Dial = func(dialCtx context.Context, _, address string) (net.Conn, error) {
		conn, err := c.dial(dialCtx, r, address)
		if err == nil {
			context.AfterFunc(closed, func() { _ = conn.Close() })
		}
		return conn, err
	}
	client, err := newClient(config)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, scrapeTimeout)
	defer cancel()
	// Readiness comes first: it makes the server ask its plugins again, once
	// their last answer is 20 s old.
	readiness := client.readiness(ctx)
	server := &Server{Address: r.url, Ready: readiness.ready, FailedChecks: readiness.failed, Writers: []Writer{}, client: client, readiness: readiness}
	m, err := server.scrape(ctx)
	server.setMetrics(m)
	return server, err
}

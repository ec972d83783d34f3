package cluster

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/usertext"
)

// Sampling a load balancer ends after this many connections that find no new
// server: few while there may be only one, more once there are several.
const (
	fewSamples  = 3
	manySamples = 12
	maxSamples  = 50
)

// ParseServers turns the values of --servers into URLs.
func ParseServers(values []string) ([]string, error) {
	var urls []string
	for _, value := range usertext.TidyList(values) {
		address := value
		if !strings.Contains(address, "://") {
			address = "https://" + address
		}
		u, err := url.Parse(address)
		if err != nil || u.Scheme != "https" || u.Hostname() == "" || u.User != nil || strings.Trim(u.Path, "/") != "" {
			return nil, fmt.Errorf("--servers: %q is not the address of an API server; write it as https://HOST:PORT", value)
		}
		if address = "https://" + u.Host; !slices.Contains(urls, address) {
			urls = append(urls, address)
		}
	}
	return urls, nil
}

// findServers reads the servers of --servers, or else those of the kubernetes
// Service, and whichever answer at the kubeconfig's address. atLeast is how many
// are known to exist. Their connections last until closed is done.
func (c *Cluster) findServers(ctx, closed context.Context, atLeast int) *Survey {
	advertised := c.endpoints(ctx)
	hosts, stopped := c.leaseHolders(ctx)
	addresses := c.named
	// Credentials go to an address from the cluster only under a verified certificate.
	if len(addresses) == 0 && !c.config.Insecure && strings.HasPrefix(c.api.base, "https://") {
		addresses = advertised
	}
	counted := max(len(c.named), len(advertised), len(hosts))
	s := &Survey{Servers: []*Server{}, Stopped: stopped, expected: max(counted, atLeast), counted: counted > 0, keyIDs: map[string]string{}}
	s.stoppedIsUnread = c.stoppedIsUnread && len(c.named) == 0
	add := func(server *Server, err error) (isNew bool) {
		if err != nil {
			s.errs = append(s.errs, err.Error())
			return false
		}
		if isNew = s.find(server) == nil; isNew {
			server.hostname = hosts[server.metrics.serverID]
			s.Servers = append(s.Servers, server)
		}
		return isNew
	}

	// The kubeconfig's address is always read, because rewrites go there.
	if !slices.Contains(addresses, c.api.base) {
		addresses = append(slices.Clone(addresses), c.api.base)
	}
	var balancers []route
	for _, answers := range c.readAll(ctx, closed, addresses) {
		// A name may have addresses that lead nowhere, as IPv6 ones often do.
		answered := slices.ContainsFunc(answers, func(a answer) bool { return a.err == nil })
		for _, a := range answers {
			if a.err == nil || !answered {
				add(a.server, a.err)
			}
			if a.err == nil && a.url == c.api.base {
				balancers = append(balancers, a.route)
			}
		}
	}
	if len(c.named) > 0 {
		return s
	}

	// A load balancer may give each new connection to another server.
	failed := len(balancers) == 0
	for _, balancer := range balancers {
		for misses, total := 0, 0; !failed && total < maxSamples && (len(advertised) == 0 || len(s.Servers) < s.expected); total++ {
			server, err := c.readServer(ctx, closed, balancer)
			if misses++; add(server, err) {
				misses = 0
			}
			failed = err != nil
			if several := max(s.expected, len(s.Servers)) > 1; misses == manySamples || misses == fewSamples && !several {
				break
			}
		}
	}
	// An advertised address is no loss if its server was reached some other way.
	if !failed && len(s.Servers) >= s.expected {
		s.errs = nil
	}
	return s
}

// An answer is what came of reading a server by one route.
type answer struct {
	route
	server *Server
	err    error
}

// readAll reads every route to each of the URLs, all at once.
func (c *Cluster) readAll(ctx, closed context.Context, urls []string) [][]answer {
	answers := make([][]answer, len(urls))
	var wg sync.WaitGroup
	for i, address := range urls {
		routes := routesTo(ctx, address)
		answers[i] = make([]answer, len(routes))
		for j, r := range routes {
			wg.Go(func() {
				server, err := c.readServer(ctx, closed, r)
				answers[i][j] = answer{r, server, err}
			})
		}
	}
	wg.Wait()
	return answers
}

// endpoints returns the addresses that the API servers advertise, if it can.
func (c *Cluster) endpoints(ctx context.Context) []string {
	var slice discoveryv1.EndpointSlice
	err := c.api.once(ctx, get("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes", &slice))
	if err != nil || len(slice.Ports) == 0 || slice.Ports[0].Port == nil {
		return nil
	}
	var urls []string
	for _, endpoint := range slice.Endpoints {
		if len(endpoint.Addresses) > 0 {
			urls = append(urls, "https://"+net.JoinHostPort(endpoint.Addresses[0], strconv.Itoa(int(*slice.Ports[0].Port))))
		}
	}
	return urls
}

package config

import (
	"net"
	"strconv"
	"strings"
	"time"
)

const minHealthInterval = 10 * time.Millisecond

func (p *parser) readHealth() {
	p.HealthAddrIsDefault = !p.flags.Changed("health-port")
	given := p.HealthAddr
	if !strings.Contains(given, ":") {
		p.HealthAddr = ":" + given
	}
	host, port, err := net.SplitHostPort(p.HealthAddr)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil || strings.ContainsAny(host, " /<>${}") {
		p.refuse("health-port", quote(given)+" is not a port", "give :8083, or 127.0.0.1:8083 for loopback alone")
	}

	p.readPath("healthz-path", &p.HealthzPath)
	p.readPath("livez-path", &p.LivezPath)
	if p.HealthzPath == p.LivezPath {
		p.refuse("livez-path", "it is the same as --healthz-path", "give each probe a path of its own")
	}

	if p.HealthInterval < minHealthInterval {
		p.refuse("health-interval", p.HealthInterval.String()+" is shorter than "+minHealthInterval.String(), "give a time such as 30s")
	}
	if p.OutageGrace < 0 {
		p.refuse("outage-grace", p.OutageGrace.String()+" is negative", "give a time such as 1h, or 0s for none")
	}
	if p.healthVersion != "v1" && p.healthVersion != "v2" {
		p.warn("health-kms-version", quote(p.healthVersion)+" is not v1 or v2", "remove the flag: the probe covers both versions")
	}
}

func (p *parser) readPath(flag string, path *string) {
	given := *path
	if !strings.HasPrefix(given, "/") {
		*path = "/" + given
	}
	switch {
	case given == "" || strings.ContainsAny(given, " \t?#") || strings.Contains(given, "://"):
		p.refuse(flag, quote(given)+" is not a URL path", "give a path such as /healthz")
	case *path == "/metrics":
		p.refuse(flag, "/metrics serves the metrics", "give another path")
	}
}

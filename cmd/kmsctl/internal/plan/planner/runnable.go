package planner

import (
	"path"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/current"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
)

// This file sees to it that kube-apiserver and the kubelet can still use a plugin that a plan brings.

// groupOf returns a group that kube-apiserver is known to be in, or "". Without
// runAsGroup, a container's group is whatever its image says.
func groupOf(server *deployment.APIServer) string {
	if !server.User.GroupAssumed {
		return server.User.Group
	}
	return strings.Join(server.User.Groups[:min(1, len(server.User.Groups))], "")
}

func (r *reader) refuseUnknownGroup(server *deployment.APIServer) {
	r.refuse("socket-group", "kube-apiserver runs as user "+server.User.Name+", and its manifest does not say in which group",
		"first give it a runAsGroup on every node, so that the plugin can share its socket with that group")
}

// shareNewSocket shares a new plugin's socket with a kube-apiserver that is not root.
func (r *reader) shareNewSocket(server *deployment.APIServer) {
	switch {
	case server == nil || r.Target.Kops:
	case server.User.IsRoot() && r.Rootless:
		r.refuse("rootless", "kube-apiserver runs as root today, and a plan does not change its user", "leave the flag out, or first make that change by itself")
	case server.User.IsRoot():
	case r.Target.Embeds: // new machines get the group that the plan names
		r.Rootless = true
	case groupOf(server) == "":
		r.refuseUnknownGroup(server)
	default:
		r.Rootless = true
		r.flags.setDefault("socket-group", groupOf(server))
	}
}

// keepSocketOpen is for a plugin whose program may change. A kube-apiserver that is
// not root may open the upstream plugin's socket thanks to a umask, which this project's does not heed.
func (r *reader) keepSocketOpen(now *current.Cluster) {
	server, running := now.APIServer(), now.Plugin()
	if server == nil || server.User.IsRoot() || server.User.Name == running.User.Name {
		return
	}
	group, shared := groupOf(server), running.Config.SocketMode&0o022 != 0
	inGroup := running.User.Group == group || slices.Contains(running.User.Groups, group)
	switch {
	case r.options.ToUpstream && shared:
		r.refuse("to-upstream", "kube-apiserver is not root, and kubernetes-sigs/aws-encryption-provider cannot share its socket",
			"first run kube-apiserver as root, and remove --socket-mode and --socket-group")
	case r.options.ToUpstream || shared:
	case group == "":
		r.refuseUnknownGroup(server)
	case !inGroup && !running.User.Chowns:
		r.refuse("socket-group", "the plugin must share its socket with kube-apiserver's group "+group+", and is not in it", "first put the plugin in that group on every node")
	default:
		r.flags["socket-group"] = []string{group}
	}
}

// checkProbes refuses a new image for a pod whose probes or hooks it would fail.
func (r *reader) checkProbes(running *deployment.Plugin, daemon config.Config) {
	if running.Pod == nil || r.Image == current.Program(running) {
		return
	}
	for _, field := range [][]string{{"livenessProbe"}, {"readinessProbe"}, {"startupProbe"}, {"lifecycle", "postStart"}, {"lifecycle", "preStop"}} {
		probe, name := running.Container.Get(field...), field[len(field)-1]
		served, _, _ := strings.Cut(path.Join("/", probe.Get("httpGet", "path").Text()), "?")
		switch {
		case probe.Has("exec"):
			r.refuse("image", "the pod's "+name+" runs a command, and the new image holds nothing but the plugin",
				"first remove it on every node, or make it an httpGet of "+daemon.LivezPath)
		case r.options.ToUpstream && probe.Has("httpGet") && served != daemon.HealthzPath && served != daemon.LivezPath:
			r.refuse("to-upstream", "the pod's "+name+" asks for "+served+", which kubernetes-sigs/aws-encryption-provider does not serve",
				"first make it "+daemon.HealthzPath+" on every node")
		}
	}
}

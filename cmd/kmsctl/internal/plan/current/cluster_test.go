package current

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/state"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

const key = "--key=arn:aws:kms:eu-west-1:111122223333:key/aaaaaaaa-1111-2222-3333-444444444444"

// pod sees the host's /run/kms at a path.
func pod(name, mount, command string) string {
	return fmt.Sprintf("apiVersion: v1\nkind: Pod\nmetadata: {name: %s}\nspec:\n  containers:\n  - name: %[1]s\n    command: [%s]\n"+
		"    volumeMounts: [{name: run, mountPath: %s}, {name: etc, mountPath: /etc}]\n"+
		"  volumes: [{name: run, hostPath: {path: /run/kms}}, {name: etc, hostPath: {path: /etc}}]\n", name, command, mount)
}

func provider(name, socket string) string {
	return "{kms: {apiVersion: v2, name: " + name + ", endpoint: 'unix:///dial/" + socket + "'}}"
}

func node(secrets string) map[string]string {
	return map[string]string{
		"manifests/api.yaml": pod("kube-apiserver", "/dial", "kube-apiserver, --encryption-provider-config=/etc/enc.yaml"),
		"manifests/one.yaml": pod("one", "/own", "/aws-encryption-provider, "+key+", "+key+", --listen=/own/a, --listen=/own/b"),
		"manifests/two.yaml": pod("two", "/other", "/aws-encryption-provider, "+key+", --listen=/other/c"),
		"enc.yaml": "kind: EncryptionConfiguration\nresources:\n- {resources: [secrets], providers: [" + secrets + "]}\n" +
			"- {resources: [pods], providers: [" + provider("pods", "c") + ", " + provider("foreign", "z") + "]}\n",
	}
}

func read(files map[string]string) (*Cluster, error) {
	var inputs []deployment.Input
	for _, name := range slices.Sorted(maps.Keys(files)) {
		inputs = append(inputs, deployment.Input{Name: "/node/" + name, Content: strings.NewReader(files[name])})
	}
	return Read(inputs, deployment.Options{})
}

func TestEachProviderIsFollowedToItsSocket(t *testing.T) {
	c := must.Get(read(node("{identity: {}}, " + provider("new", "b") + ", " + provider("old", "a"))))
	var sockets []state.Socket
	for _, rule := range c.State().Rules {
		for _, p := range rule.Providers {
			sockets = append(sockets, p.Socket)
		}
	}
	must.Equal(t, "sockets", fmt.Sprint(sockets), "[{ 0} {pod default/one 1} {pod default/one 0} {pod default/two 0} { 0}]")
	must.Equal(t, "that of Secrets", c.Socket, sockets[1])
	must.Equal(t, "the other plugin", c.Others()[0].Name(), "pod default/two")
}

func TestADoubtAboutTodayIsRefused(t *testing.T) {
	for want, secrets := range map[string]string{
		"no plugin among the files listens": provider("new", "z"),
		"twice":                             provider("same", "a") + ", " + provider("same", "b"),
		"not one provider":                  "{}",
	} {
		_, err := read(node(secrets))
		must.Contain(t, fmt.Sprint(err), want)
	}
	unused := node("{identity: {}}")
	must.Equal(t, "without Secrets", must.Get(read(unused)).Socket.Plugin, "pod default/two")
	unused["enc.yaml"] = strings.ReplaceAll(unused["enc.yaml"], "/dial/c", "/dial/y")
	_, err := read(unused)
	must.Contain(t, fmt.Sprint(err), "no provider uses one")
	if _, err := read(nil); !errors.Is(err, ErrNoCluster) {
		t.Errorf("no files give %v", err)
	}
}
